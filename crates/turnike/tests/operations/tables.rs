//! A program's own tables, read with the file's diagnostics.

use std::path::Path;

use serde::Deserialize;
use turnike::{
    SECOND,
    file::{ConfigFile, Document, TimeSpan},
};

use crate::support::{EXAMPLE, file, places};

#[derive(Debug, PartialEq, Deserialize)]
struct Serve {
    timeout: TimeSpan,
    #[serde(default)]
    keys: Vec<Key>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Key {
    id: String,
}

#[test]
fn a_table_is_read_into_the_programs_types() {
    let serve = file("[serve]\ntimeout = \"2 s\"\n[[serve.keys]]\nid = \"a\"").section("serve");
    let keys = vec![Key { id: "a".to_owned() }];
    assert_eq!(serve.unwrap(), Some(Serve { timeout: TimeSpan(2 * SECOND), keys }));
    assert_eq!(file(EXAMPLE).section::<Serve>("serve").unwrap(), None);
}

#[test]
fn a_bad_value_is_not_also_reported_as_missing() {
    let text = "[serve]\ntimeout = 2\nwhat = 1\n[[serve.keys]]\nid = \"a\"\n[[serve.keys]]\n";
    let error = file(text).section::<Serve>("serve").unwrap_err();
    assert_eq!(places(&error), ["2 serve.timeout", "3 serve.what", "6 serve.keys[1]"]);
}

#[test]
fn keys_have_lines_and_errors_can_point_at_them() {
    let document = Document::parse("f", "[a]\nb = [\n 1,\n 2,\n]\n7 = 1").unwrap();
    let lines = [&["a", "b", "1"][..], &["a", "7"], &["a", "c"]].map(|it| document.line_of(it));
    assert_eq!(lines, [Some(4), Some(6), None]);
    assert_eq!(places(&document.error_at(&["a", "c"], "it is needed", None)), ["1 a.c"]);
}

#[test]
fn paths_are_relative_to_the_file() {
    assert_eq!(file(EXAMPLE).directory(), Path::new("."));
    assert_eq!(ConfigFile::parse("etc/t.toml", EXAMPLE).unwrap().directory(), Path::new("etc"));
}
