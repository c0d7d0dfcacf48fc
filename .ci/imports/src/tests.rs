use std::fs;

/// Checks a crate made of `files`, and returns the errors with paths relative to `src`.
fn errors(files: &[(&str, &str)]) -> String {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("src/");
    for (name, text) in files {
        let file = source.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    super::check(directory.path()).join("\n").replace(source.to_str().unwrap(), "")
}

/// Checks a crate in which `low`, with the given text, is one layer below `high`.
fn errors_of_low(low: &str) -> String {
    let root = "mod low;\n\nmod high;\npub use high::{High as Renamed, inner::*};";
    let high = "pub struct High; pub fn run() {} pub mod inner { pub struct Inner; }";
    errors(&[("lib.rs", root), ("low.rs", low), ("high.rs", high)])
}

#[test]
fn imports_may_run_down_and_within_a_group() {
    let errors = errors(&[
        ("main.rs", "mod a;\n\n// Upper.\nmod b;\n#[cfg(unix)]\nmod c;\nfn main() { b::run() }"),
        ("a.rs", "use std::fmt::{self, Debug}; pub struct A;"),
        ("b.rs", "use crate::{a::A, c}; pub fn run() { c::C::new(A) }"),
        ("c.rs", "pub struct C(super::a::A);"),
    ]);
    assert_eq!(errors, "");
}

#[test]
fn a_circle_is_named_with_the_line_of_each_edge() {
    let errors = errors(&[
        ("lib.rs", "mod a;\nmod b;\nmod c;"),
        ("a.rs", "use crate::b::B; pub struct A;"),
        ("b.rs", "\npub struct B(super::c::C);"),
        ("c/mod.rs", "use crate::{\n\n a::A}; pub struct C;"),
    ]);
    let expected = "circle in crate: a -> b -> c -> a
    a.rs:1: a -> b, by `crate::b::B`
    b.rs:2: b -> c, by `super::c::C`
    c/mod.rs:3: c -> a, by `crate::a::A`";
    assert_eq!(errors, expected);
}

#[test]
fn a_circle_is_found_inside_a_folder() {
    let errors = errors(&[
        ("lib.rs", "mod f;"),
        ("f.rs", "mod a; mod b;"),
        ("f/a.rs", "use super::b::B; pub struct A;"),
        ("f/b.rs", "use super::a::A; pub struct B;"),
    ]);
    assert!(errors.starts_with("circle in crate::f: a -> b -> a\n"), "{errors}");
}

#[test]
fn a_parents_own_items_are_a_sibling() {
    let check = |parent| {
        let child = "use super::Parent; pub struct A; pub fn a() {}";
        errors(&[("lib.rs", "mod f;"), ("f/mod.rs", parent), ("f/a.rs", child)])
    };
    assert_eq!(check("mod a; pub(crate) use a::A; struct Parent;"), "");
    for parent in [
        "mod a; struct Parent(a::A);",
        "mod a; struct Parent(self::a::A);",
        "mod a; pub use a::A; struct Parent(A);",
        "mod a; pub use a::a; struct Parent; fn f() { a() }",
    ] {
        let errors = check(parent);
        assert!(
            errors.starts_with("circle in crate::f: (own items) -> a ->"),
            "{parent}: {errors}"
        );
    }
}

#[test]
fn an_upward_import_is_named_with_its_line() {
    let expected = "upward import: low imports high, which is in a later group
    low.rs:2: low -> high, by `crate::high::High`";
    assert_eq!(errors_of_low("\nuse crate::high::High;\nstruct Low(High);"), expected);
}

#[test]
fn every_way_to_name_an_item_is_an_import() {
    for low in [
        "use crate::high;",
        "use crate::high::*;",
        "use crate::{high::{self as h}};",
        "use crate::Renamed;",
        "use crate::Inner;",
        "use super::*; struct Low(Renamed);",
        "use crate as root; struct Low(root::Renamed);",
        "fn f() { use crate::high::run; }",
        "fn f() -> Vec<super::high::High> {}",
        "impl crate::Renamed {}",
        "fn f() { assert!(matches!(0..crate::high::run::<u8>(), _)) }",
        "macro_rules! m { () => { $crate::high::run() } }",
        "#[arg(value_parser = crate::high::run)] struct Low;",
        "#[serde(default = \"crate::high::run\")] struct Low;",
        "#[cfg(not(test))] mod inner { use crate::high::High; }",
        "#[cfg(any(test, unix))] use crate::high::High;",
    ] {
        let errors = errors_of_low(low);
        assert!(errors.starts_with("upward import: low imports high"), "{low}: {errors}");
    }
}

#[test]
fn tests_docs_and_reexports_are_no_imports() {
    for low in [
        "#[cfg(test)] mod tests { use crate::high::High; }",
        "#[cfg(all(test, unix))] mod tests;",
        "/// See [`crate::high::High`].\nstruct Low;",
        "pub use crate::high::High;",
        "pub(crate) use crate::high::High;",
        "pub(in crate::low) fn f(high: u8) { println!(\"crate::high::High\", high) }",
    ] {
        assert_eq!(errors_of_low(low), "", "{low}");
    }
}

#[test]
fn an_item_that_a_macro_defines_belongs_to_the_calling_module() {
    let errors = errors(&[
        ("lib.rs", "mod a;\n\nmod b;"),
        ("a.rs", "use crate::b::COUNT;"),
        ("b.rs", "thread_local!(pub static COUNT: u8 = 0);"),
    ]);
    assert!(errors.starts_with("upward import: a imports b"), "{errors}");
}

#[test]
fn the_file_of_every_platform_is_read() {
    let errors = errors(&[
        ("lib.rs", "#[cfg_attr(windows, path = \"other.rs\")]\nmod a;\n\nmod b {}"),
        ("a.rs", ""),
        ("other.rs", "use crate::b;"),
    ]);
    assert!(errors.contains("other.rs:1: a -> b"), "{errors}");
}

#[test]
fn what_cannot_be_read_or_resolved_is_an_error() {
    for (low, expected) in [
        ("use crate::missing::Item;", "low.rs:1: cannot resolve `crate::missing::Item`"),
        ("pub use crate::high::Missing;", "cannot resolve"),
        ("use super::super::Item;", "cannot resolve"),
        ("mod a {} fn f() { a::missing() }", "cannot resolve `a::missing`"),
        ("macro_rules! m { ($m:ident) => { crate::$m::run() } }", "cannot resolve"),
        (
            "pub use self::a::*; mod a { pub use super::*; } use self::Missing as M;",
            "cannot resolve",
        ),
        ("mod missing;", "cannot read low/missing/mod.rs"),
        ("fn {", "cannot read low.rs"),
        ("include!(\"more.rs\");", "cannot read the code"),
        ("m! { mod hidden; }", "cannot read the code"),
        ("extern crate self as this;", "cannot follow"),
    ] {
        let errors = errors_of_low(low);
        assert!(errors.contains(expected), "{low}: {errors}");
    }
    assert!(errors(&[]).contains("has no src/lib.rs"));
}
