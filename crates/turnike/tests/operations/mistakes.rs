//! A mistake in the file gets its line and its fix.

use turnike::{Limit, MINUTE, Turnike, file::ConfigFile};

use crate::support::{EXAMPLE, OnDisk, error, file, places, rules};

#[test]
fn an_error_shows_the_file_the_line_and_the_fix() {
    let expected = r#"turnike.toml:2:26: policies.giriş.qeue: unknown key
  2 | "giriş" = { fixed="5/m", qeue = 2 }
    |                          ^
  help: did you mean "queue"?"#;
    let text = "\u{feff}[policies]\r\n\"giriş\" = { fixed=\"5/m\", qeue = 2 } # note\r\n";
    assert_eq!(error(text).to_string(), expected);
}

#[test]
fn near_misses_get_the_right_spelling() {
    let limit = |keys: &str| format!("[policies]\napi = {{ {keys} }}");
    let option = |key: &str| limit(&format!(r#"fixed = "5/1m", {key}"#));
    let route = |line: &str| format!("{}\n[routes]\n{line}", option("weighted = true"));
    let cases = [
        (limit(r#"fixed = "100""#), r#""100/1m""#),
        (limit("fixed = 100"), r#""100/1m""#),
        (limit(r#"fixed = "100/60""#), r#""100/60s""#),
        (limit(r#"fixed = "100/1M""#), r#""100/1m" for minutes"#),
        (limit(r#"fixed = "100/month""#), r#""100/30d""#),
        (limit(r#"fixed = "100/year""#), r#""100/365d""#),
        (limit(r#"fixed = "5/1,000s""#), "whole numbers"),
        (limit(r#"fixed = "5/1m ago""#), "whole numbers"),
        (limit(r#"fixed = "5/18446744073709551615s 1000ms""#), r#""5/15m""#),
        (option(r#"max_wait = "18446744073709551615s 1000000000ns""#), r#""15m""#),
        (limit(r#"fixed = "1.000/h""#), r#""1_000/1h""#),
        (limit(r#"fixed = "1,000/h""#), r#""1_000/1h""#),
        (limit(r#"fixed = "5/dakika""#), r#""5/15m""#),
        (limit(r#"slidng = "5/1m""#), r#""sliding""#),
        (limit(r#"Fixed = "5/1m""#), r#""fixed""#),
        (limit(r#"token_bucket = "5/1m""#), "bucket"),
        (limit(r#"per = "ip""#), r#"sliding = "100/1m""#),
        (limit(r#"concurrency = "3""#), "without quotes"),
        (option("concurrency = 3"), "write a list"),
        (option("max_wait = 30"), r#""30s""#),
        (option(r#"max-wait = "30s""#), r#""max_wait""#),
        (option(r#"shadow = "yes""#), "true or false"),
        (option(r#"per = "user""#), r#""caller""#),
        (option(r#"per = "ip+route""#), r#"["ip", "route"]"#),
        (option(r#"per = "header""#), r#""header:NAME""#),
        (option(r#"per = "key:tenant""#), "register it"),
        (option(r#"order = "oldest""#), r#""oldest-first""#),
        (option(r#"refund_on = ["500-599"]"#), r#""5xx""#),
        ("[policies]\napi = \"100/1m\"".to_owned(), r#"{ sliding = "100/1m" }"#),
        (route(r#""/users/:id" = "api""#), r#""/users/{id}""#),
        (route(r#""/api/*" = "api""#), r#""/api/{*rest}""#),
        (route(r#""/a" = "apl""#), r#""api""#),
        (route(r#""/a" = { policies = ["api"] }"#), r#""policy""#),
        (route(r#""/a" = { policy = "api", cost = 6 }"#), "could never pass"),
        (route(r#""/a" = { fixed = "5/1m" }"#), "policy, cost, global"),
        (route(r#"GET /a = "api""#), "put a route in quotes"),
        (route("\"/a\" = “api”"), "straight quotes"),
        (route("\"/a\" =\u{a0}\"api\""), "invisible character"),
        ("[policies]\r[routes]\r".to_owned(), "LF or CRLF"),
        ("```toml".to_owned(), "Markdown fence"),
        ("[policy]\n".to_owned(), r#""policies""#),
        ("[clients]\nallow = [\"10.0.0.1/8\"]".to_owned(), r#""10.0.0.0/8""#),
        ("[response]\nheaders = [\"itef\"]".to_owned(), r#""ietf""#),
    ];
    let misses = cases.into_iter().filter_map(|(text, fix)| {
        let error = error(&text);
        let [problem] = error.problems() else { return Some(error) };
        let words = format!("{} {:?}", problem.message(), problem.help()).replace('\\', "");
        let is_on_last_line = problem.location().unwrap().line == text.lines().count();
        (!words.contains(fix) || !is_on_last_line).then_some(error)
    });
    let misses: Vec<_> = misses.collect();
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn mistakes_of_form_and_of_meaning_come_in_one_pass_and_cause_no_others() {
    let text = r#"[routes]
"/a/:id" = "broken"
"/b" = { policy = "costly", cost = 2 }
"/c" = "absent"
"/d" = 7
[policies]
broken = "5/1m"
costly = { fixed = "5/1m", weigthed = true }
tiered = [
  { tier = "gold", fixed = "0/1m", per = "key:tenant" },
  { tier = "*", fixed = "5", per = "key:tenant" },
]
[clients]
allow = ["10.0.0.1",
         "10.0.0.256"]
ipv6_prefix = 300
"#;
    let expected = [
        r#"2 routes."/a/:id""#,
        r#"4 routes."/c""#,
        r#"5 routes."/d""#,
        "7 policies.broken",
        "8 policies.costly.weigthed",
        "10 policies.tiered[0].fixed",
        "11 policies.tiered[1].fixed",
        "15 clients.allow[1]",
        "16 clients.ipv6_prefix",
    ];
    assert_eq!(places(&error(text)), expected);
}

#[test]
fn each_line_of_bad_toml_is_reported_once() {
    let error = error("[routes]\n\"/a\" = api\n\"/b\" = \"x\"\n\"/b\" = \"y\"\n");
    assert_eq!(places(&error), ["2 ", "4 "], "{error}");
}

#[test]
fn an_open_quote_is_not_blamed_on_the_lines_after_it() {
    let error = error("[policies]\na = { fixed = \"5/1m }\n[routes]\n\"/a\" = \"a\"\n");
    assert_eq!(places(&error), ["2 "], "{error}");
}

#[test]
fn a_mistake_in_code_is_not_blamed_on_the_file() {
    let builder = file(EXAMPLE).builder().route("/x", "absent").allow(["nowhere"]);
    let error = builder.policy("search", Limit::fixed(0, MINUTE)).build().unwrap_err();
    assert_eq!(error.problems().len(), 3);
    assert!(error.problems().iter().all(|problem| problem.location().is_none()), "{error}");
}

#[test]
fn a_file_that_says_nothing_is_an_error() {
    for text in ["", "\n \n", "\u{feff}", "# The limits\n"] {
        assert!(error(text).to_string().starts_with("turnike.toml is empty"));
    }
    assert!(rules("[policies]").policies.is_empty());
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    let failure = |bytes: &[u8]| Turnike::from_file(&OnDisk::new(bytes).path).unwrap_err();
    let utf16: Vec<_> = "\u{feff}[policies]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(failure(&utf16).to_string().contains("save it as UTF-8"));
    assert!(failure(b"[response]\ntitle = \"\xc7ok\"").to_string().contains("from line 2"));
    let missing = Turnike::from_file("no/such.toml").unwrap_err().to_string();
    assert!(missing.starts_with("no/such.toml cannot be read"), "{missing}");
}

#[test]
fn no_damage_to_a_file_causes_a_panic_or_an_unprintable_error() {
    let pieces = ["\"", "[", "]", "{", "}", "=", ",", "\n", "\r", "ş", "\u{1b}", "#", ".", "9", ""];
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let mut text = EXAMPLE.to_owned();
        for _ in 0..rng.usize(1..4) {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..12));
            text.replace_range(start..end, pieces[rng.usize(..pieces.len())]);
        }
        let built = ConfigFile::parse("f", &text).and_then(|file| file.builder().build());
        if let Err(error) = built {
            let shown = error.to_string();
            assert!(shown.starts_with("f:"), "{shown}");
            assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
        }
    }
}

#[cfg(not(feature = "redis"))]
#[test]
fn redis_without_its_feature_says_to_turn_it_on() {
    let error = error("[store]\nredis_env = \"URL\"\nprefix = \"shop\"");
    assert_eq!(places(&error), ["2 store.redis_env"]);
    assert!(error.to_string().contains(r#"features = ["redis"]"#));
}
