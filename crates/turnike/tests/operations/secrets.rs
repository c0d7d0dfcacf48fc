//! Errors go to logs and terminals.

use turnike::file::{ConfigFile, Document};

use crate::support::error;

#[test]
fn no_error_shows_a_secret() {
    let url = "redis://:hunter2@cache";
    let texts = [
        format!("[store]\nredis = \"{url}"),
        format!("[store]\nredis = {url}"),
        format!("[store]\nredis = \"{url}/x\""),
        format!("[store]\nredis = [\n  \"{url}\"\n  \"{url}\",\n]"),
        format!("[store]\nredis = \"{url}\"\nredis = \"{url}\""),
        format!("[store]\nurl = \"{url}\""),
        format!("[store]\nredis_env = \"{url}\""),
        format!("[store]\ntimeout = \"{url}\""),
        format!("[store]\nmax_keys = 0 # was {url}"),
        format!("store = {{ max_keys = 0, redis = \"{url}\" }}"),
        format!("store = \"{url}\""),
        format!("[routes]\nredis = \"{url}\""),
        format!("[routes]\n\"{url}\" = \"exempt\""),
        format!("[clients]\nallow = [\"{url}\"]"),
        format!("REDIS_URL={url}"),
        "[store]\nredis = \"redis://:hunter2 #1/@cache\"".to_owned(),
        "[store]\nredis = \"redis://:hunter2\"".to_owned(),
        "[store]\nredis = \"cache:6379,password=hunter2\"".to_owned(),
        "[store]\nredis = \"unix:///s?pass=hunter2\"\nprefix = 1".to_owned(),
        "[store]\nauth = \"hunter2\"".to_owned(),
        "[store]\nsentinel_password = hunter2".to_owned(),
        "[store]\nsentinel_password = \"hunter2\\q\"".to_owned(),
        "[store]\nsentinel_password_env = \"hunter2\"\nsentinel = \"m\"\nredis = \"redis://a\""
            .to_owned(),
        "store = { sentinel_password = \"hunter2\", max_keys = 0 }".to_owned(),
        "[store]\nmax_keys = 0#hunter2".to_owned(),
        "[routes]\npassword = \"hunter2\"".to_owned(),
        "[routes]\npassword = [\"hunter2\"]".to_owned(),
        "[tiers]\nadmin_token = \"hunter2\"".to_owned(),
        "[serve]\nhunter2".to_owned(),
        "[serve]\npassword: hunter2".to_owned(),
    ];
    for text in texts {
        let error = error(&text);
        let shown = format!("{error} {:?}", error.problems());
        assert!(!shown.contains("hunter2"), "{text}\n{shown}");
    }
}

#[test]
fn a_programs_own_tables_and_checks_show_none_either() {
    #[derive(Debug, serde::Deserialize)]
    #[expect(dead_code)]
    struct Serve {
        admin_token: u8,
    }
    let text =
        "[serve]\nadmin_token = \"hunter2\"\nadmin_tkn = \"hunter2\"\nsecret_env = \"hunter2\"";
    let document = Document::parse("f", text).unwrap();
    let own = document.error_at(&["serve", "secret_env"], "the variable hunter2 is not set", None);
    let error = document.section::<Serve>("serve").unwrap_err().and(own);
    assert_eq!(error.problems().len(), 4);
    let shown = format!("{error} {document:?} {:?}", ConfigFile::parse("f", text).unwrap());
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn rules_whose_names_only_sound_secret_are_shown() {
    for line in [r#"password-reset = { fixed = "0/1m" }"#, r#"tokens = [{ fixed = "5" }]"#] {
        assert!(error(&format!("[policies]\n{line}")).to_string().contains(line));
    }
    let line = r#""POST /forgot-password" = "absent""#;
    assert!(error(&format!("[routes]\n{line}")).to_string().contains(line));
}

#[test]
fn nothing_in_a_file_can_steer_a_terminal() {
    let texts = [
        "[routes]\n\"/a\\u001b[2J/:id\" = \"\\u001b]0;x\\u0007\"",
        "[routes]\n\"/a\" = \"\u{1b}[2J\u{9b}\u{202e}\rb\"",
        "[routes]\n\"/a\u{202e}\u{9b}/:id\" = \"x\\nforged line\"",
    ];
    for text in texts {
        let shown = error(text).to_string();
        assert!(!shown.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']), "{shown:?}");
        assert!(!shown.contains("\nforged"), "{shown:?}");
    }
}
