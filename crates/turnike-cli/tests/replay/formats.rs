//! What each server writes, and who the client is in it.

use serde_json::{Value, json};

use crate::support::{Hit, global, has_note, hit, log, numbers, replay, results, traffic};

const RULES: &str = r#"
[policies]
once = { fixed = "1/1h" }
[routes]
"GET /slow" = "once"
"#;

const BEHIND_PROXIES: &str = "[clients]\ntrusted_proxies = [\"127.0.0.1\", \"198.51.100.0/24\"]\n";

// As written by Caddy 2.11, Traefik 3.7 and nginx, less some fields.
const CADDY: &str = r#"{"level":"info","ts":1798906711.623507,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"127.0.0.1","remote_port":"36292","client_ip":"203.0.113.9","proto":"HTTP/1.1","method":"GET","host":"127.0.0.1:38701","uri":"/slow?token=s3","headers":{"User-Agent":["curl/7.88.1"],"X-Forwarded-For":["203.0.113.9, 198.51.100.2"],"X-Tenant":["acme"]}},"bytes_read":0,"user_id":"","duration":2.002413647,"size":0,"status":200,"resp_headers":{"Via":["1.0 Caddy"]}}"#;
const CADDY_SPELLED: &str = r#"{"level":"info","ts":"2027-01-02T16:18:01.484Z","logger":"http.log.access.iso","msg":"handled request","request":{"remote_ip":"127.0.0.1","remote_port":"54988","client_ip":"127.0.0.1","proto":"HTTP/1.1","method":"GET","host":"127.0.0.1:38701","uri":"/slow?token=s3&b=<","headers":{"Authorization":["REDACTED"],"X-Forwarded-For":["203.0.113.9, 198.51.100.2"]}},"bytes_read":0,"user_id":"","duration":"2.005239832s","size":0,"status":200}"#;
const TRAEFIK: &str = r#"{"ClientAddr":"127.0.0.1:44004","ClientHost":"203.0.113.9, 198.51.100.2","ClientPort":"44004","ClientUsername":"-","DownstreamContentSize":0,"DownstreamStatus":200,"Duration":2002201681,"OriginDuration":2002107911,"OriginStatus":200,"RequestAddr":"127.0.0.1:38702","RequestMethod":"GET","RequestPath":"/slow?token=s3\u0026b=\u003c","RequestProtocol":"HTTP/1.1","RouterName":"r@file","StartLocal":"2027-01-02T16:18:31.645194555Z","StartUTC":"2027-01-02T16:18:31.645194555Z","entryPointName":"w","level":"info","msg":"","request_X-Tenant":"acme","time":"2027-01-02T16:18:33Z"}"#;
const TRAEFIK_COMMON: &str = r#"203.0.113.9, 198.51.100.2 - - [02/Jan/2027:16:18:33 +0000] "GET /slow?token=s3 HTTP/1.1" 200 0 "-" "-" 1 "r@file" "http://127.0.0.1:38700" 2005ms"#;
const NGINX: &str = r#"127.0.0.1 - ada l [02/Jan/2027:16:18:07 +0000] "GET /slow?token=s3&b=< HTTP/1.1" 200 0 "-" "a\x22b" "203.0.113.9, 198.51.100.2""#;

/// The refusal that the second of two such lines gets.
fn refusal(rules: &str, line: &str) -> Value {
    let report = replay(rules, format!("{line}\n{line}"));
    assert_eq!(numbers(&report, ["admitted", "refused"]), [1, 1], "{line}");
    assert_eq!(report["most_refused"][0]["first_refused_request"], "GET /slow");
    report["most_refused"][0].clone()
}

#[test]
fn real_lines_give_their_start_and_their_client() {
    for (line, start, as_logged) in [
        (CADDY, "16:18:29", "203.0.113.9"),
        (CADDY_SPELLED, "16:17:59", "127.0.0.1"),
        (TRAEFIK, "16:18:31", "198.51.100.2"),
        (TRAEFIK_COMMON, "16:18:33", "198.51.100.2"),
        (NGINX, "16:18:07", "127.0.0.1"),
    ] {
        let found = refusal(RULES, line);
        assert_eq!(found["first_refused_at"], format!("2027-01-02T{start}Z"), "{line}");
        assert_eq!(found["client"], as_logged, "{line}");
        let found = refusal(&format!("{BEHIND_PROXIES}{RULES}"), line);
        assert_eq!(found["client"], "203.0.113.9", "{line}");
    }
}

#[test]
fn forms_of_the_common_format() {
    let rest = r#"[10/Oct/2025:13:55:36 -0700] "GET /slow HTTP/1.0" 200 -"#;
    for (line, client) in [
        (format!("192.0.2.1 - - {rest}"), "192.0.2.1"),
        (format!("192.0.2.1 ident \"\" {rest}"), "192.0.2.1"),
        (format!("192.0.2.1 - a [b] \\\"c {rest}"), "192.0.2.1"),
        (format!("www.example.com:443 192.0.2.1 - - {rest}"), "192.0.2.1"),
        (format!("::ffff:192.0.2.1 - - {rest}"), "192.0.2.1"),
        (format!("64:ff9b::192.0.2.1 - - {rest}"), "192.0.2.1"),
        (format!("2001:db8:0:7ab::9 - - {rest}"), "2001:db8:0:700::/56"),
        (format!("Crawler-7.example.org - - {rest}"), "crawler-7.example.org"),
        (format!("192.0.2.1 - - {}", rest.replace("/slow", "http://u:p@host/slow")), "192.0.2.1"),
        (format!("192.0.2.1 - - {}", rest.replace("/slow", r"/\x73low")), "192.0.2.1"),
        (
            r#"192.0.2.1 - - [2025-10-10T22:55:36+02:00] "GET /slow" 200 5 "-" "cut"#.into(),
            "192.0.2.1",
        ),
    ] {
        let found = refusal(RULES, &line);
        assert_eq!(found["client"], client, "{line}");
        assert_eq!(found["first_refused_at"], "2025-10-10T20:55:36Z", "{line}");
    }
}

#[test]
fn the_formats_agree_and_can_be_mixed() {
    let (rules, hits) = (global(r#"sliding = "10/1m""#), traffic(1, 100, 400));
    let expected = results(replay(&rules, log(&hits, Hit::combined)));
    assert_ne!(expected["refused"], 0);
    assert_eq!(results(replay(&rules, log(&hits, Hit::caddy))), expected);
    assert_eq!(results(replay(&rules, log(&hits, Hit::traefik))), expected);
    let mut writers = [Hit::combined, Hit::caddy, Hit::traefik].into_iter().cycle();
    let mixed = replay(&rules, log(&hits, |hit| writers.next().unwrap()(hit)));
    assert_eq!(mixed["logs"][0]["formats"], json!(["common", "caddy", "traefik"]));
    assert_eq!(results(mixed), expected);
}

#[test]
fn ipv6_clients_are_counted_by_prefix() {
    let hits = ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"].map(|client| hit(client, 0));
    for (prefix, clients, refused) in [(64, 2, 1), (128, 3, 0), (48, 1, 2)] {
        let rules = format!("[clients]\nipv6_prefix = {prefix}\n{}", global(r#"fixed = "1/1m""#));
        let report = replay(&rules, log(&hits, Hit::combined));
        assert_eq!(numbers(&report, ["clients", "refused"]), [clients, refused]);
    }
}

#[test]
fn a_logged_header_is_a_key_and_a_missing_one_is_noted() {
    let rules = global(r#"fixed = "1/1h", per = "header:X-Tenant""#);
    let shared = replay(&rules, format!("{CADDY}\n{TRAEFIK}"));
    assert_eq!(numbers(&shared, ["clients", "refused"]), [2, 1]);
    assert!(!has_note(&shared, "x-tenant") && !shared.to_string().contains("acme"));

    let unseen = replay(&rules, format!("{NGINX}\n{TRAEFIK_COMMON}"));
    assert!(unseen["refused"] == 0 && has_note(&unseen, "do not show header:x-tenant"));

    let hidden = json!({ "Authorization": ["REDACTED"] });
    let hits = [hit("192.0.2.1", 0), hit("192.0.2.2", 0)];
    let rules = global(r#"fixed = "1/1h", per = "header:authorization""#);
    assert_eq!(replay(&rules, log(&hits, |hit| hit.caddy_with(&hidden)))["refused"], 0);
    let rules = global(r#"fixed = "1/1h", per = "header:user-agent""#);
    assert_eq!(replay(&rules, log(&hits, Hit::combined))["refused"], 1);
}

#[test]
fn preflights_are_told_by_their_headers() {
    let hits = vec![Hit { method: "OPTIONS", ..hit("192.0.2.1", 0) }; 3];
    let cors = json!({ "Origin": ["https://a.example"], "Access-Control-Request-Method": ["PUT"] });
    let rules = global(r#"fixed = "1/1m""#);
    let told = replay(&rules, log(&hits, |hit| hit.caddy_with(&cors)));
    assert!(told["refused"] == 0 && told["policies"][0]["name"] == "preflight");
    let untold = replay(&rules, log(&hits, Hit::combined));
    assert!(untold["refused"] == 2 && has_note(&untold, "3 OPTIONS requests"));
}

#[test]
fn an_error_entry_of_caddy_is_not_a_second_request() {
    let error = CADDY.replace("http.log.access", "http.log.error");
    let report = replay(RULES, format!("{error}\n{CADDY}"));
    assert_eq!(numbers(&report, ["requests", "skipped_lines"]), [1, 1]);
}
