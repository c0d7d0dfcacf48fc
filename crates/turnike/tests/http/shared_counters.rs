//! Tiers that share a count.

use std::time::Duration;

use turnike::{
    Builder, Caller, HOUR, Limit, MINUTE, ManualClock, Turnike,
    store::MemoryStore,
    testing::{TestApp, TestRequest},
};

use crate::support::{app, at_once, budget, quota, total};

type Rate = fn(u64, Duration) -> Limit;

fn plans(free: Limit, pro: Limit) -> Builder {
    Turnike::builder().global([free.tier("*").counter("plan"), pro.tier("pro").counter("plan")])
}

fn as_tier<'a>(app: &'a TestApp, tier: &'static str) -> TestRequest<'a> {
    app.get("/").caller(Caller::new("ada").tier(tier))
}

#[test]
fn a_caller_who_changes_tier_keeps_its_usage() {
    for rate in [Limit::fixed as Rate, Limit::sliding, Limit::bucket] {
        let limits = || plans(rate(3, HOUR), rate(10, HOUR));
        for app in [limits(), limits().store(MemoryStore::with_clock(ManualClock::new()))].map(app)
        {
            assert_eq!(budget(|| as_tier(&app, "free")), 3);
            assert_eq!(quota(&as_tier(&app, "pro").response()), Some((10, 6)));
            assert_eq!(as_tier(&app, "free").status(), 429);
            assert_eq!(total(app.turnike(), |stats| stats.admitted), 4);

            let ada = "user:ada".parse().unwrap();
            let usage = at_once(app.turnike().reset(&ada)).unwrap();
            let left = Vec::from_iter(usage.iter().map(|it| (it.usage.limit, it.usage.remaining)));
            assert_eq!(left, [(3, 0), (10, 6)]);
            assert_eq!(budget(|| as_tier(&app, "pro")), 10);
        }
    }
}

#[test]
fn a_handler_shares_the_count_too() {
    let app = app(plans(Limit::fixed(3, HOUR), Limit::fixed(10, HOUR)));
    let free = app.turnike().limiter("global").unwrap();
    at_once(free.try_acquire_n("job", 3)).unwrap();
    assert_eq!(
        at_once(free.tier("pro").try_acquire("job")).unwrap().quota().unwrap().remaining(),
        6
    );
}

#[test]
fn a_reload_keeps_the_count() {
    let limits = |pro| plans(Limit::fixed(1, MINUTE), Limit::fixed(pro, MINUTE));
    let app = app(limits(2));
    assert_eq!(budget(|| as_tier(&app, "pro")), 2);
    app.turnike().reload(limits(5).into_config()).unwrap();
    assert_eq!(budget(|| as_tier(&app, "pro")), 3);
}

#[test]
fn a_request_that_pays_two_tiers_of_a_counter_pays_the_smaller_once() {
    let app = app(plans(Limit::fixed(3, HOUR), Limit::fixed(10, HOUR)).tier("pro", ["192.0.2.1"]));
    assert_eq!(budget(|| app.get("/").header("x-forwarded-for", "203.0.113.7")), 3);
    assert_eq!(budget(|| app.get("/")), 7);
}

#[test]
fn limits_that_cannot_share_a_count_are_an_error() {
    let error = |builder: Builder| builder.build().unwrap_err().to_string();
    let free = || Limit::fixed(3, HOUR);
    for other in [Limit::fixed(9, MINUTE), Limit::sliding(9, HOUR), free().local(), free().shadow()]
    {
        assert!(
            error(plans(free(), other))
                .contains("global[1].counter: limits on one counter may differ only")
        );
    }
    assert!(error(plans(free().queue(1), free().queue(1))).contains("a limit without a queue"));
    let fast_but_small = Limit::bucket(3600, HOUR).capacity(5);
    assert!(error(plans(fast_but_small, Limit::bucket(10, HOUR))).contains("the smaller capacity"));
    for limit in [free(), free().tier("PRO")] {
        assert!(
            error(plans(free(), free()).global(limit.counter("plan")))
                .contains("a tier of its own")
        );
    }
    assert!(
        error(plans(free(), Limit::unlimited()))
            .contains("counter applies only to a limit that counts")
    );
}

#[cfg(feature = "file")]
#[test]
fn the_file_names_a_counter() {
    let text = r#"policies.global = [
        { fixed = "3/1h", tier = "*", counter = "plan" },
        { fixed = "10/1h", tier = "pro", counter = "plan" },
    ]"#;
    let file = turnike::file::ConfigFile::parse("turnike.toml", text).unwrap();
    assert_eq!(*file.config(), plans(Limit::fixed(3, HOUR), Limit::fixed(10, HOUR)).into_config());
}
