//! The IETF fields, as an independent parser of RFC 9651 reads them.

use sfv::{List, ListEntry, Parser};
use turnike::testing::TestResponse;

use crate::support::app;

/// Each item's name, and those of `keys` that it has as integers.
fn items(response: &TestResponse, field: &str, keys: &[&str]) -> Vec<(String, Vec<i64>)> {
    let list: List = Parser::new(response.header(field).unwrap()).parse().unwrap();
    let read = |entry: &ListEntry| {
        let ListEntry::Item(item) = entry else { panic!("an inner list") };
        let number = |key: &&str| {
            let (_, value) = item.params.iter().find(|(name, _)| name.as_str() == *key)?;
            Some(i64::from(value.as_integer().unwrap()))
        };
        let name = item.bare_item.as_string().unwrap().as_str().to_owned();
        (name, keys.iter().filter_map(number).collect())
    };
    list.iter().map(read).collect()
}

#[test]
fn both_fields_parse_for_every_algorithm_any_name_and_the_largest_numbers() {
    let app = app(r#"
        response.headers = ["ietf"]
        [policies]
        global = [{ sliding = "1/1m" }, { concurrency = 3 }]
        'ş "x",\' = { bucket = "10/10s", capacity = 50 }
        huge = { fixed = "1_000_000_000_000/1ms" }
        [routes]
        "/" = ['ş "x",\', "huge"]
    "#);
    let (odd, most) = ("%C5%9F%20%22x%22%2C%5C", 999_999_999_999);
    let expect = |items: &[(&str, &[i64])]| -> Vec<_> {
        items.iter().map(|(name, numbers)| (name.to_string(), numbers.to_vec())).collect()
    };
    let admitted = app.get("/").response();
    assert_eq!(
        items(&admitted, "ratelimit-policy", &["q", "w"]),
        expect(&[
            ("global.1", &[1, 60]),
            (odd, &[50, 50]),
            ("huge", &[999_999_999_999_999, 1]),
            ("global.2", &[3])
        ])
    );
    let status = expect(&[
        ("global.1", &[0, 60]),
        (odd, &[49, 1]),
        ("huge", &[most, 1]),
        ("global.2", &[2]),
    ]);
    assert_eq!(items(&admitted, "ratelimit", &["a", "w"]), status);
    assert_eq!(items(&admitted, "ratelimit", &["r", "t"]), status);
    let refused = app.get("/").response();
    assert_eq!(refused.header("retry-after"), Some("60"));
    assert_eq!(items(&refused, "ratelimit", &["a", "w"]), status[..1]);
    assert_eq!(items(&refused, "ratelimit-policy", &["q"]), expect(&[("global.1", &[1])]));
}
