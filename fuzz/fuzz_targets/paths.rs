//! No path is exempt unless it is so as sent, and none that a server would resolve to a limited
//! route escapes its limit.

#![no_main]

use std::sync::LazyLock;

use http::{Extensions, HeaderMap, Method};
use libfuzzer_sys::fuzz_target;
use turnike::{Limit, MINUTE, Per, RequestHead, Turnike};

static TURNIKE: LazyLock<Turnike> = LazyLock::new(|| {
    Turnike::builder()
        .global(Limit::fixed(1, MINUTE))
        .policy("login", Limit::fixed(1, MINUTE))
        .policy("files", Limit::fixed(1, MINUTE).per([Per::param("user"), Per::param("rest")]))
        .route("/a/b", "login")
        .route("/f/{user}/{*rest}", "files")
        .policy("verb", Limit::fixed(1, MINUTE).per(Per::param("model")))
        .route("GET /m/a{model}:b", "verb")
        .route("DELETE /d", "verb")
        .exempt("/p/{*rest}")
        .build()
        .unwrap()
});

/// What nginx makes of a path: decoded, with slashes merged and dot segments resolved.
fn resolved(path: &str) -> Vec<String> {
    let decoded = [("%2f", "/"), ("%2e", "."), ("%61", "a")]
        .iter()
        .fold(path.to_ascii_lowercase(), |path, (from, to)| path.replace(from, to));
    let mut segments = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment.to_owned()),
        }
    }
    segments
}

fuzz_target!(|rest: &str| {
    let (target, headers, extensions) = (format!("/{rest}"), HeaderMap::new(), Extensions::new());
    let head =
        RequestHead::new(&Method::GET, &target, &headers, &extensions, Some([192, 0, 2, 1].into()));
    let limits = TURNIKE.explain(&head).limits;
    let pays = |policy| limits.iter().any(|limit| limit.policy == policy);
    let segments = resolved(head.path());
    let is_public =
        head.path().split('/').nth(1) == Some("p") && segments.first().is_some_and(|it| it == "p");
    assert!(pays("global") || is_public);
    let routed = segments.strip_prefix(&["index.php".to_owned()]).unwrap_or(&segments);
    assert!(pays("login") || (routed != ["a", "b"] && routed != ["a", "b.json"]));
    assert!(pays("verb") || routed != ["m", "aa:b"]);
    let is_deleted = head.query().is_some_and(|it| it.split('&').any(|it| it == "_method=delete"));
    assert!(pays("verb") || !is_deleted || routed != ["d"]);
});
