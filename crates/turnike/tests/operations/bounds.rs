//! Large files, and large errors.

use std::fs::File;

use turnike::{
    Turnike,
    file::{MAX_BYTES, TimeSpan},
};

use crate::support::{OnDisk, app, error, per_minute};

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

#[test]
fn a_file_may_hold_one_mib_and_no_more() {
    let mut text = per_minute(1);
    text += &"#".repeat(MAX_BYTES - text.len());
    let file = OnDisk::new(&text);
    assert!(Turnike::from_file(&file.path).is_ok());
    // A sparse tail that would not fit in memory.
    for length in [MAX_BYTES as u64 + 1, 1 << 37] {
        File::options().write(true).open(&file.path).unwrap().set_len(length).unwrap();
        let error = Turnike::from_file(&file.path).unwrap_err().to_string();
        assert!(error.ends_with("is over the limit of 1 MiB"), "{error}");
    }
}

#[test]
fn ten_thousand_routes_each_keep_their_own_policy() {
    let policies = lines(1000, |n| format!("p{n} = {{ fixed = \"{}/1m\" }}", n + 1));
    let routes = lines(10_000, |n| format!("\"GET /r{n}/{{id}}\" = \"p{}\"", n % 1000));
    let app = app(&format!("[policies]\n{policies}[routes]\n{routes}"));
    for n in (0..10_000).step_by(97) {
        let response = app.get(&format!("/r{n}/7")).response();
        assert_eq!(response.header("x-ratelimit-limit"), Some(&*(n % 1000 + 1).to_string()));
    }
}

#[test]
fn an_error_is_short_however_much_is_wrong() {
    let texts = [
        format!("[routes]\n{}", lines(5000, |n| format!("\"/r{n}\" = \"absent\""))),
        format!("[routes]\n{}", lines(5000, |n| format!("\"/r{n}\" = 1"))),
        format!("[routes]\n{}", lines(5000, |n| format!("/r{n} = 1"))),
        format!("[clients]\nallow = [{}]", "\"x\",".repeat(5000)),
        format!("[routes]\n\"{0}\" = \"{0}\"", "x".repeat(100_000)),
        format!("a = {}", "[".repeat(100_000)),
        format!("{} = 1", ["a"; 50_000].join(".")),
    ];
    for text in &texts {
        assert!(error(text).to_string().len() < 16_000);
    }
    assert!(error(&texts[0]).to_string().ends_with("and at least 180 more"));
}

#[test]
fn no_length_of_time_panics() {
    let numbers = [0, 1000, 1_000_000_000, 7_304_484, 631_107_417_600, i64::MAX as u64, u64::MAX];
    let units = ["w", "d", "h", ".999999999h", "m", "s", ".999999999s", "ms", "ns"];
    let terms = numbers.map(|number| units.map(|unit| format!("{number}{unit}"))).concat();
    for (first, second) in terms.iter().flat_map(|one| terms.iter().map(move |it| (one, it))) {
        _ = format!("{first} {second}").parse::<TimeSpan>();
    }
}
