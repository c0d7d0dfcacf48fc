//! What `explain` says of a request that servers read in several ways.

use crate::support::*;

const RULES: &str = r#"[policies]
global = { sliding = "100/1m" }
strict = { fixed = "5/15m" }
[routes]
"DELETE /items/{id}" = "strict"
"POST /login" = "strict"
"#;

#[test]
fn each_reading_is_shown_with_its_route() {
    let site = Site::with(RULES);
    let deletion = r#"route for DELETE /items/1 is "DELETE /items/{id}" (line 5)."#;
    for (args, expected) in [
        (&["/items/1", "-H", "X-HTTP-Method-Override: DELETE"][..], deletion),
        (&["https://api.test/items/1?_method=delete"], deletion),
        (&["/index.php/login"], r#"route for /login is "POST /login" (line 6)."#),
        (&["/login.json"], r#"route for /login is "POST /login" (line 6), and only adds"#),
    ] {
        let out = site.run(&[&["explain", "POST"], args].concat()).out;
        for part in ["different ways", "No route matches /", expected, "5/15m", "100/1m"] {
            assert_has(&out, part);
        }
    }
}

#[test]
fn a_requests_text_stays_text_in_a_terminal() {
    let site = Site::with(RULES);
    let explain = ["explain", "GET", "/\x1b[2J\u{9b}\u{202e}/%1b%c2%9b", "--caller", "\u{9b}\x7f"];
    let (text, json) = (site.run(&explain), site.run(&[&explain[..], &["--json"]].concat()));
    for out in [&text.out, &json.out] {
        assert_has(out, "[2J");
        assert!(!out.contains(['\x1b', '\x7f', '\u{9b}', '\u{202e}']), "{out:?}");
    }
    assert_eq!(json.json()["caller"], "user:\u{9b}\x7f");
}

#[test]
fn a_path_that_the_server_would_not_read_is_an_error() {
    let ran = Site::with(RULES).run(&["explain", "GET", &"/a".repeat(20_000)]);
    assert_has(&ran.err, "40000 bytes, and [serve] max_header_bytes allows a request 32768");
}
