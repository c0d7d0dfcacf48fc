//! Files as they really are, and lines that are not fit to be shown.

use crate::support::{Folder, Hit, global, gzip, hit, log, numbers, replay, results, traffic};

fn rules() -> String {
    global(r#"sliding = "10/1m""#)
}

fn not_utf8(text: &str) -> Vec<u8> {
    text.bytes().map(|byte| if byte == b'~' { 0xff } else { byte }).collect()
}

#[test]
fn how_a_file_was_saved_changes_no_result() {
    let hits = traffic(2, 100, 300);
    let clean = log(&hits, Hit::combined);
    let expected = results(replay(&rules(), &clean));
    assert_ne!(expected["refused"], 0);

    let (head, tail) = hits.split_at(hits.len() / 2);
    let [head, tail] = [head, tail].map(|hits| log(hits, Hit::combined));
    let mut zones = [0, 330, -480, 765].into_iter().cycle();
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [(&str, Vec<u8>); 13] = [
        ("CR", clean.replace('\n', "\r").into()),
        ("CRLF", clean.replace('\n', "\r\n").into()),
        ("BOMs", format!("\u{feff}{head}\u{feff}{tail}").into()),
        ("UTF-16", utf16),
        ("blank lines", format!("\n{}", clean.replace('\n', "\n \t\n\r\n")).into()),
        ("no last newline", clean.trim_end().into()),
        ("zones", log(&hits, |hit| hit.combined_in_zone(zones.next().unwrap())).into()),
        ("Apache's quotes", clean.replace(" HTTP", r#"?q=\" 404 \\\" HTTP"#).into()),
        ("nginx's quotes", clean.replace(" HTTP", r"?q=\x22\xFF HTTP").into()),
        ("not UTF-8", not_utf8(&clean.replace(" HTTP", "?~ HTTP").replace("- [", "~ ["))),
        ("JSON, not UTF-8", not_utf8(&log(&hits, Hit::caddy).replace(r#""/""#, r#""/?~""#))),
        ("gzip", gzip(&clean)),
        ("joined gzips", [gzip(&head), gzip(&tail)].concat()),
    ];
    for (name, content) in variants {
        let report = replay(&rules(), content);
        assert_eq!(report["skipped_lines"], 0, "{name}");
        assert_eq!(results(report), expected, "{name}");
    }
}

#[test]
fn a_path_that_is_not_utf8_is_matched_and_shown_encoded() {
    let rules = "[policies]\nfiles = { fixed = \"1/1m\" }\n[routes]\n\"/f/{name}\" = \"files\"";
    let line = |path| Hit { path, ..hit("192.0.2.1", 0) }.combined();
    let report = replay(rules, not_utf8(&(line(r"/f/\xff") + &line("/f/a~"))));
    assert_eq!(report["most_refused"][0]["first_refused_request"], "GET /f/a%FF");
}

#[test]
fn unreadable_lines_are_counted_and_the_first_are_shown() {
    let good = hit("192.0.2.1", 0).combined();
    let bad = [
        "logfile turned over\n".to_owned(),
        good.replace("GET / HTTP/1.1", r"\x16\x03\x01"),
        good.replace("01/Mar", "31/Feb"),
        good.replace("192.0.2.1", "0.2.1"),
        good.replace(" 200 ", " ok "),
        good.replace("2026", "9026"),
        "{\"ts\":\n".to_owned(),
    ];
    let folder = Folder::new(&rules()).with("a.log", format!("{good}\n{}{good}", bad.concat()));
    let report = folder.json("a.log");
    assert_eq!(numbers(&report, ["requests", "skipped_lines"]), [2, 7]);
    assert_eq!(report["first_skipped"].as_array().unwrap().len(), 5);
    let text = folder.text("a.log");
    for shown in [
        "Skipped 7 unreadable lines",
        "a.log, line 3: not in a known format: logfile turned over\n",
        "a.log, line 4: no method and path: 192.0.2.1 - - [01/Mar/2026:00:00:00 +0000]",
        "a.log, line 5: no time",
        "a.log, line 6: no client address",
        "a.log, line 7: no status",
    ] {
        assert!(text.contains(shown), "{shown} is not in {text}");
    }
}

#[test]
fn lines_over_64_kib_are_skipped() {
    let line = hit("192.0.2.1", 0).combined();
    let of_length =
        |length: usize| line.replace("/1\"", &("a".repeat(length + 3 - line.len()) + "\""));
    let [fits, over, huge] = [65_536, 65_537, 3_000_000].map(of_length);
    assert_eq!(fits.trim_end().len(), 65_536);
    let content =
        [&fits, &fits.replace('\n', "\r\n"), &over, &huge, &line, huge.trim_end()].concat();
    let report = replay(&rules(), content);
    assert_eq!(numbers(&report, ["requests", "skipped_lines"]), [3, 3]);
    assert_eq!(report["first_skipped"][1]["line"], 4);
    assert_eq!(report["first_skipped"][1]["reason"], "longer than 64 KiB");
}

#[test]
fn a_file_without_a_readable_line_is_an_error_that_names_the_formats() {
    let folder = Folder::new(&rules()).with("good", hit("192.0.2.1", 0).combined());
    let folder = folder.with("prose", "not a log\n").with("empty", "");
    for (args, culprit) in [("prose", "prose"), ("good prose", "prose"), ("empty", "empty")] {
        let message = folder.error(1, args);
        for word in [culprit, "nginx", "Apache", "combined", "Caddy", "Traefik"] {
            assert!(message.contains(word), "{message}");
        }
    }
    assert!(folder.text("good empty").contains("empty is empty"));
}

#[test]
fn a_cut_gzip_file_is_an_error() {
    let whole = gzip(&log(&traffic(3, 100, 300), Hit::combined));
    let folder = Folder::new(&rules()).with("cut.gz", &whole[..whole.len() / 2]);
    assert!(folder.error(1, "cut.gz").contains("cannot read cut.gz"));
}

/// All that a run writes, in each of its forms.
fn every_report(content: &str) -> [String; 3] {
    let folder = Folder::new(&global(r#"fixed = "1/1m""#)).with("a.log", content);
    [folder.text("a.log"), folder.text("a.log --json --html out.html"), folder.read("out.html")]
}

#[test]
fn no_report_shows_a_secret() {
    let line = |path| Hit { path, ..hit("192.0.2.1", 0) }.combined().replace("- [", "hunter [");
    for bad in [
        r#"192.0.2.1 - - [x] "GET /?token=hunter HTTP/1.1" 200"#,
        r#"ken=hunter HTTP/1.1" 200 5"#,
        r#"hunter&page=2 HTTP/1.1" 200 5"#,
        "Authorization: Bearer hunter",
        r#"{"password":"hunter""#,
        "redis://:hunter@cache",
        "key sk_live_hunter hunter2 HUNTER",
        "GET /a;hunter",
    ] {
        for path in ["/a?token=hunter", "/a;session=hunter", "http://ada:hunter@host/a"] {
            for report in every_report(&format!("{0}{0}{bad}\n", line(path))) {
                assert!(report.contains("GET /a"));
                assert!(!report.to_lowercase().contains("hunter"), "{bad} and {path}");
            }
        }
    }
}

#[test]
fn escapes_and_markup_stay_text() {
    let path = "/</script><img/src=x>\x1b[2J\u{9b}\u{202e}";
    let hit = Hit { path, ..hit("192.0.2.1", 0) };
    let as_nginx_escapes = hit.combined().replace('\x1b', r"\x1B").replace('\u{9b}', r"\xC2\x9B");
    for line in [hit.combined(), as_nginx_escapes, hit.caddy(), hit.traefik()] {
        // The client's own text also stands in for its address, which makes the line unreadable.
        let nameless = line.replace("192.0.2.1", "\u{9b}\u{202e}");
        let reports = every_report(&format!("{line}{line}{nameless}\x1b[31m<b>\x07\n"));
        for report in &reports {
            assert!(!report.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{line}");
        }
        let [text, _, page] = reports;
        assert!(text.contains(r"GET /</script><img/src=x>\u{1b}[2J\u{9b}\u{202e}"), "{text}");
        assert!(!page.contains("<img") && !page.contains("<b>"));
    }
}
