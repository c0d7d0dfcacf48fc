//! Nothing that a client sends panics the layer or escapes a limit.

use http::Uri;
use turnike::{Headers, Limit, MINUTE, Per, Turnike};

use crate::support::app;

fn junk(rng: &mut fastrand::Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..12)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

#[test]
fn random_requests_from_one_address_get_exactly_the_limit() {
    const PATH: &[&str] = &[
        "/", "/", "//", "/..", "/.", "%2e", "%2F", "%5c", ";", "%", "%ff", "%00", "%C4%B0", "a",
        "A", "files", "é", "?", "{", "*",
    ];
    const VALUE: &[&str] = &[
        ",", ";", "\"", "\\", "for=", "[", "]", ":", "::", "%", " ", "1.2.3.4", "10.0.0.1", "é",
        "=",
    ];
    let mut rng = fastrand::Rng::with_seed(7);
    for header in ["x-forwarded-for", "forwarded"] {
        let by_values = Limit::fixed(1_000_000, MINUTE).per([
            Per::param("a"),
            Per::param("rest"),
            Per::header(header),
            Per::Route,
        ]);
        let app = app(Turnike::builder()
            .global(Limit::sliding(5000, MINUTE))
            .policy("values", by_values)
            .route("/{a}/{*rest}", "values")
            .route("GET /files/{a}", "values")
            .trusted_proxies(["192.0.2.1"])
            .allow(["10.0.0.1"])
            .forwarded_header(header)
            .headers([Headers::XRateLimit, Headers::Ietf]));
        let mut admitted = 0;
        for _ in 0..10_000 {
            let path = format!("/{}", junk(&mut rng, PATH));
            let path = if path.parse::<Uri>().is_ok() { &path } else { "*" };
            let appended = if header == "forwarded" { "for=203.0.113.7" } else { "203.0.113.7" };
            let request =
                app.request(rng.choice(["GET", "get", "HEAD", "OPTIONS", "X-1"]).unwrap(), path);
            let request = request
                .header(header, junk(&mut rng, VALUE))
                .header(header, format!("{}, {appended}", junk(&mut rng, VALUE)));
            admitted += usize::from(request.status() == 200);
        }
        assert_eq!(admitted, 5000);
    }
}

#[test]
fn the_largest_requests_are_limited_like_any_other() {
    let app = app(Turnike::builder()
        .policy("p", Limit::fixed(1, MINUTE).per(Per::header("k")))
        .route("/{*rest}", "p"));
    let (path, key) = ("/a/..;x//%2F%5c".repeat(4000), "k".repeat(400_000));
    assert_eq!([(); 2].map(|()| app.get(&path).header("k", &key).status().as_u16()), [200, 429]);
}
