//! The engine's fast path never changes an answer.

use std::time::Duration;

use turnike::{
    Builder, Caller, DAY, Limit, MINUTE, Per, Route, SECOND, Turnike,
    testing::{TestApp, TestRequest},
};

use super::support::{app, quota};

fn rules() -> Builder {
    Turnike::builder()
        .global([
            Limit::sliding(6, 10 * SECOND).tier("anonymous"),
            Limit::bucket(12, 10 * SECOND).tier("gold"),
            Limit::fixed(9, 10 * SECOND).tier("*"),
            Limit::unlimited().tier("staff"),
        ])
        .policy("preflight", Limit::fixed(2, 10 * SECOND))
        .policy("tokens", Limit::bucket(20, 10 * SECOND).weighted())
        .policy("site", Limit::fixed(15, 10 * SECOND).per(Per::Everyone))
        .policy("address", Limit::sliding(4, 10 * SECOND).per(Per::Ip).tier("*"))
        .policy("address", Limit::sliding(2, 10 * SECOND).per(Per::Ip).tier("tin"))
        .policy("each", Limit::fixed(3, 10 * SECOND).per(Per::Route))
        .policy("trial", Limit::fixed(1, MINUTE).shadow())
        .route("/cheap", Route::from("tokens").cost(2))
        .route("/dear", Route::from("tokens").cost(7))
        .route("/free-of-global", Route::from("tokens").cost(2).without_global())
        .route("POST /site/{*rest}", "site")
        .route("/address/{*rest}", "address")
        .route("/address/tried", "trial")
        .route("/tried", "trial")
        .route("/each/a", "each")
        .route("/each/b", "each")
        .exempt("/health")
        .allow(["192.0.2.9"])
        .tier("gold", ["192.0.2.8"])
}

fn any_request(app: &TestApp, seed: u64) -> TestRequest<'_> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let paths = "/ /cheap /dear /dear?3 /free-of-global /site/x /address/x /address/tried /tried \
        /each/a /each/b /health /Health /health/../dear /%64ear";
    let mut pick =
        |options: &'static str| rng.choice(options.split_whitespace().collect::<Vec<_>>()).unwrap();
    let mut request = app
        .request(pick("GET GET POST OPTIONS"), pick(paths))
        .from(pick("192.0.2.1 192.0.2.2 192.0.2.8 192.0.2.9 2001:db8::1"));
    if pick("usual usual cors") == "cors" {
        request = request
            .header("origin", "https://shop.example")
            .header("access-control-request-method", "GET");
    }
    let user = Caller::new(pick("u1 u2"));
    match pick("- - user key gold staff tin both") {
        "-" => request,
        "user" => request.caller(user),
        "key" => request.caller(Caller::api_key("u1")),
        "both" => request.caller(user.tier("tin").tier("gold")),
        tier => request.caller(user.tier(tier)),
    }
}

#[test]
fn answers_and_counts_are_those_of_the_general_routine() {
    let with_closure = || rules().cost(|req| req.query()?.parse().ok());
    for (seed, rules) in (0..).zip([rules, with_closure, rules, with_closure]) {
        // A shadow limit changes no answer, and takes a request off the fast path.
        let with_shadows = ["global", "preflight", "tokens"]
            .into_iter()
            .fold(rules(), |rules, name| rules.policy(name, Limit::fixed(1, DAY).shadow()));
        let apps = [app(rules()), app(with_shadows)];
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut refused = 0;
        for _ in 0..3000 {
            let (request, pause) = (rng.u64(..), Duration::from_millis(rng.u64(..150)));
            let [usual, general] = apps.each_ref().map(|app| {
                app.advance(pause);
                let (head, _) = any_request(app, request).response().into_inner().into_parts();
                (head.status, head.headers)
            });
            assert_eq!(usual, general, "seed {seed}, request {request}");
            refused += usize::from(usual.0 == 429);
        }
        assert!((300..2000).contains(&refused), "{refused}");
        let [usual, general] = apps.map(|app| {
            let mut statistics = app.turnike().statistics();
            statistics.limits.retain(|it| it.limit.period != DAY);
            // When an idle key is dropped depends on its hash.
            statistics.limits.iter_mut().for_each(|limit| limit.stats.tracked_keys = 0);
            statistics
        });
        assert_eq!((usual.policies, usual.limits), (general.policies, general.limits));
    }
}

#[test]
fn tiers_stay_apart_among_hundreds_of_tiers_and_routes() {
    let tiers = (1..=300).map(|count| Limit::fixed(count, MINUTE).tier(format!("t{count}")));
    let builder = Turnike::builder()
        .global(tiers.chain([Limit::fixed(1, MINUTE).tier("*")]))
        .policy("tokens", Limit::fixed(100_000, MINUTE).weighted());
    let app = app((1..=300).fold(builder, |builder, cost| {
        builder.route(format!("/{cost}"), Route::from("tokens").cost(cost))
    }));
    for route in 1..=2 {
        for count in 1..=300 {
            let caller = Caller::new(format!("{route}-{count}")).tier(format!("t{count}"));
            let response = app.get(&format!("/{route}")).caller(caller).response();
            assert_eq!(quota(&response), Some((count, count - 1)));
        }
    }
}
