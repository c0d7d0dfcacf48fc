//! Large files, and large errors.

use std::{collections::BTreeMap, fs::File, path::Path};

use turnike::{
    ConfigError, Turnike,
    file::{Document, MAX_BYTES, TimeSpan},
};

use crate::support::{OnDisk, app, error, per_minute, places};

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
fn dots_and_brackets_count_together_towards_the_limit_on_nesting() {
    let nested = |dots: usize, tables: usize| {
        format!("{}b = 1{}", ("a.".repeat(dots) + "a = { ").repeat(tables), " }".repeat(tables))
    };
    for (dots, tables) in [(0, 16), (3, 4), (15, 1)] {
        assert!(Document::parse("f", &nested(dots, tables)).is_ok(), "{dots} {tables}");
    }
    for (dots, tables) in [(0, 17), (3, 5), (16, 1), (70, 70)] {
        let error = Document::parse("f", &nested(dots, tables)).unwrap_err().to_string();
        assert!(error.starts_with("f:1:") && error.contains("limit of 16 levels"), "{error}");
    }
    let wide =
        format!("a = [{}]\n{}", "{ b.c = 1.5 },".repeat(99), lines(99, |n| format!("d.e{n} = 1")));
    assert!(Document::parse("f", &wide).is_ok());
}

/// The parser goes on after a mistake, and may nest what only looks closed.
#[test]
fn no_broken_nesting_overflows_the_stack() {
    let marks = ["=", "{", "[", "]", "}", ",", "\n", " ", "#\n", "1", "={", "=[{"];
    let (mut random, key) = (fastrand::Rng::with_seed(7), ["a"; 14].join("."));
    for _ in 0..1500 {
        let noise =
            String::from_iter((0..random.usize(1..6)).map(|_| random.choice(marks).unwrap()));
        let text = format!("a = {{{}", format!("{key}{noise}").repeat(80));
        assert!(Document::parse("f", &text).is_err() || noise.contains('}'), "{noise:?}");
    }
}

#[derive(Debug, serde::Deserialize)]
struct Items {
    items: Vec<Item>,
}

#[derive(Debug, serde::Deserialize)]
struct Item {
    n: usize,
    #[serde(rename = "note")]
    _note: Option<String>,
    #[serde(rename = "more", default)]
    _more: Vec<BTreeMap<String, String>>,
}

/// Each piece's numbers.
fn in_pieces(text: &str) -> Result<Vec<Vec<usize>>, ConfigError> {
    let numbers = |Items { items }| items.iter().map(|item| item.n).collect();
    let pieces = Document::pieces(Path::new("f"), text.into())?;
    pieces.map(|piece| piece?.deserialize().map(numbers)).collect()
}

/// A list in several spellings, with the number of lines that an entry takes.
fn long_lists(count: usize) -> [(String, usize); 4] {
    let decoy = "note = '''\n[[items]]\n'''";
    [
        (lines(count, |n| format!("[[items]]\nn = {n}")), 2),
        (lines(count, |n| format!(" [[ 'items' ]] # ş\r\nn = {n}\r\n{decoy}\n[items.more]")), 6),
        (
            format!(
                "items = [\n{}]",
                lines(count, |n| format!("{{ n = {n}, more = [{{}}, {{}}] }},"))
            ),
            1,
        ),
        (
            format!("\nitems=[{}]", String::from_iter((0..count).map(|n| format!("{{n = {n}}},")))),
            0,
        ),
    ]
}

#[test]
fn a_long_list_is_read_in_pieces_however_it_is_written() {
    for (text, _) in long_lists(8000) {
        let pieces = in_pieces(&text).unwrap();
        assert!(pieces.len() > 2);
        assert_eq!(pieces.concat(), Vec::from_iter(0..8000));
    }
    let comments = lines(MAX_BYTES / 8, |_| "# retired".into());
    let text = format!("{comments}[[items]]\nn = 1\n{comments}[[items]]\nn = 2\n{comments}");
    assert_eq!(in_pieces(&text).unwrap().concat(), [1, 2]);
}

#[test]
fn a_mistake_in_a_piece_has_its_place_in_the_whole_file() {
    for (text, lines_per_entry) in long_lists(8000) {
        let line = 2 + 7000 * lines_per_entry;
        let broken = text.replace("n = 7000", "n = true");
        let error = in_pieces(&broken).unwrap_err();
        assert_eq!(places(&error), [format!("{line} items[7000].n")]);
        let whole = Document::parse("f", &broken).unwrap().deserialize::<Items>().unwrap_err();
        assert_eq!(error, whole);
        let error = in_pieces(&text.replace("n = 7000", "n = ?")).unwrap_err();
        assert_eq!(places(&error), [format!("{line} ")]);
    }
}

#[test]
fn one_entry_may_hold_one_mib_and_no_more() {
    let text = format!("[[items]]\nn = 1\nmore = [{}]", "1,".repeat(MAX_BYTES / 2));
    assert!(in_pieces(&text).unwrap_err().to_string().contains("over the limit of 1 MiB"));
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
