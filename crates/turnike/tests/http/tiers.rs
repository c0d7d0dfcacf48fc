//! Which tier's limits apply.

use turnike::{Builder, Caller, Limit, MINUTE, Per, Turnike};

use super::support::{VerifiedKey, app, budget, quota};

fn tiered() -> Builder {
    let limit = |tier, count| Limit::fixed(count, MINUTE).tier(tier);
    Turnike::builder().global([
        limit("Premium", 50),
        limit("api-key", 30),
        limit("anonymous", 10),
        limit("*", 20),
        Limit::unlimited().tier("staff"),
    ])
}

#[test]
fn each_caller_gets_the_limit_of_its_tier() {
    let app = app(tiered());
    assert_eq!(budget(|| app.get("/")), 10);
    let cases = [
        (Caller::new("1").tier("premium"), 50),
        (Caller::new("2").tier("PREMIUM"), 50),
        (Caller::new("3"), 20),
        (Caller::new("4").tier("gold"), 20),
        (Caller::new("5").tier("reader").tier("premium").tier("staff"), 50),
        (Caller::new("6").tier("staff"), 2000),
        (Caller::api_key("1"), 30),
        (Caller::api_key("2").tier("premium"), 50),
    ];
    for (caller, expected) in cases {
        assert_eq!(budget(|| app.get("/").caller(caller.clone())), expected, "{caller:?}");
    }
}

#[test]
fn an_upgraded_user_is_not_left_throttled() {
    let app = app(tiered());
    assert_eq!(budget(|| app.get("/").caller(Caller::new("1"))), 20);
    assert_eq!(app.get("/").caller(Caller::new("1").tier("premium")).status(), 200);
}

#[test]
fn identify_reads_what_authentication_left_and_an_invented_key_is_anonymous() {
    let app = app(tiered()
        .identify(|req| req.extensions().get::<VerifiedKey>().map(|key| Caller::api_key(&key.0))));
    let invented: Vec<_> =
        (0..11).map(|n| app.get("/").header("x-api-key", format!("key-{n}")).status()).collect();
    assert_eq!(invented.iter().position(|status| *status == 429), Some(10));
    assert_eq!(budget(|| app.get("/").extension(VerifiedKey("k".into()))), 30);
}

#[test]
fn assignments_win_over_a_callers_own_tier_the_most_personal_first() {
    let app = app(tiered()
        .tier("premium", ["org:123", "10.0.0.0/8", "2001:db8::/32"])
        .tier("API-KEY", ["caller:42", "10.9.0.0/16"])
        .tier("basic", ["caller:7"]));
    let limit = |caller: Option<Caller<'static>>, address| {
        quota(
            &caller
                .into_iter()
                .fold(app.get("/").from(address), |request, it| request.caller(it))
                .response(),
        )
        .unwrap()
        .0
    };
    assert_eq!(limit(Some(Caller::new("1").tier("staff").attr("org", "123")), "192.0.2.1"), 50);
    assert_eq!(limit(Some(Caller::new("42").attr("org", "123")), "10.0.0.1"), 30);
    assert_eq!(limit(Some(Caller::new("1").attr("org", "123")), "10.9.0.1"), 50);
    assert_eq!(limit(Some(Caller::new("1").attr("team", "123")), "192.0.2.1"), 20);
    assert_eq!(limit(Some(Caller::new("7").tier("premium")), "192.0.2.1"), 20);
    assert_eq!(
        ["10.0.0.1", "10.9.0.1", "10.10.0.1", "2001:db8::1", "11.0.0.0"].map(|it| limit(None, it)),
        [50, 30, 50, 50, 10]
    );
}

#[test]
fn the_star_covers_the_tiers_not_named_for_the_same_per() {
    let app = app(Turnike::builder().global([
        Limit::fixed(50, MINUTE).tier("premium"),
        Limit::fixed(5, MINUTE).tier("*"),
        Limit::fixed(30, MINUTE).tier("*").per(Per::Ip),
    ]));
    assert_eq!(budget(|| app.get("/").caller(Caller::new("1").tier("premium"))), 30);
}

#[test]
fn a_shadow_limit_for_a_tier_loosens_nothing() {
    let app = app(tiered().global([
        Limit::fixed(100, MINUTE).tier("gold").shadow(),
        Limit::fixed(1, MINUTE).tier("premium").shadow(),
    ]));
    assert_eq!(budget(|| app.get("/").caller(Caller::new("1").tier("gold"))), 20);
    assert_eq!(budget(|| app.get("/").caller(Caller::new("2").tier("premium"))), 50);
    // Nor does it change which of a caller's roles counts.
    assert_eq!(budget(|| app.get("/").caller(Caller::new("3").tier("gold").tier("premium"))), 50);
}

#[test]
fn a_forwarded_header_does_not_escape_a_strict_tier() {
    let app =
        app(tiered().global(Limit::fixed(1, MINUTE).tier("slow")).tier("slow", ["192.0.2.0/24"]));
    assert_eq!(budget(|| app.get("/").header("x-forwarded-for", "203.0.113.7")), 1);
}

#[test]
fn each_policy_picks_among_a_callers_roles() {
    let app = app(tiered()
        .policy("other", [Limit::unlimited().tier("support"), Limit::fixed(1, MINUTE).tier("*")])
        .route("/", "other"));
    assert_eq!(
        budget(|| app.get("/").caller(Caller::new("1").tier("support").tier("premium"))),
        50
    );
}
