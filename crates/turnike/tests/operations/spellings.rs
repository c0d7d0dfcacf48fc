//! Files as people save and type them.

use turnike::{Limit, MINUTE, Per, Route, SECOND, Turnike};

use crate::support::{EXAMPLE, rules};

#[test]
fn the_example_is_the_same_as_its_set_up_in_code() {
    let in_code = Turnike::builder()
        .trusted_proxies(["10.1.0.0/16"])
        .allow(["10.0.0.1", "10.0.0.5", "192.168.1.0/24"])
        .global([
            Limit::sliding(1000, MINUTE).tier("premium"),
            Limit::fixed(500, MINUTE).tier("api-key"),
            Limit::fixed(20, MINUTE).tier("anonymous"),
            Limit::sliding(100, MINUTE).tier("*"),
        ])
        .policy("auth-strict", Limit::fixed(5, 15 * MINUTE).per(Per::Ip))
        .policy("api-standard", Limit::sliding(60, MINUTE).segments(6).queue(5))
        .policy("reports", Limit::concurrency(3).per(Per::Everyone).queue(2))
        .policy("webhook", Limit::bucket(10, 10 * SECOND).capacity(50))
        .policy("search", [Limit::fixed(5, SECOND), Limit::fixed(100, MINUTE)])
        .policy("per-address", Limit::sliding(2000, MINUTE).per(Per::Ip))
        .route("POST /api/auth/login", "auth-strict")
        .route("POST /api/auth/forgot-password", "auth-strict")
        .route("/api/products/{*rest}", "api-standard")
        .route("GET /api/products/export", "reports")
        .exempt("GET /api/products/health")
        .route("POST /api/webhooks/{source}", Route::from("webhook").without_global())
        .route("GET /api/search", "search");
    assert_eq!(rules(EXAMPLE), in_code.into_config());
}
