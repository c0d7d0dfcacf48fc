//! The tower layer beside tower_governor: the time that each adds to a request.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    hint::black_box,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::ConnectInfo,
    http::{HeaderName, HeaderValue, Request, Response, Uri, header},
};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};
use turnike::{Builder, Caller, HOUR, Headers, Limit, MINUTE, Per, Turnike};
use turnike_bench::{Contestant, Expect, Report, Result, Round, keys};

const ROUNDS: usize = 31;
const CALLS: usize = 20_000;

/// More than any cell sends.
const AMPLE: u32 = 1_000_000_000;

const TENANT: HeaderName = HeaderName::from_static("x-tenant");

/// The requests of one cell, which every contestant gets in the same order.
struct Traffic {
    clients: Vec<IpAddr>,
    paths: Vec<Uri>,
    /// The values of `x-tenant`, if the requests have that header.
    tenants: Vec<HeaderValue>,
}

#[derive(Clone, Copy)]
struct User {
    id: &'static str,
    plan: &'static str,
}

impl Traffic {
    fn new(clients: usize, paths: impl IntoIterator<Item = String>) -> Self {
        // Static text, as cheap to clone as a server's slice of its read buffer.
        let paths = paths.into_iter().map(|path| Uri::from_static(path.leak())).collect();
        Self { clients: keys::addresses(clients), paths, tenants: Vec::new() }
    }

    fn request(&self, call: usize) -> Request<Body> {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = self.paths[call % self.paths.len()].clone();
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("api.example"));
        if let Some(index) = call.checked_rem(self.tenants.len()) {
            request.headers_mut().insert(TENANT, self.tenants[index].clone());
        }
        let peer = SocketAddr::new(self.clients[call % self.clients.len()], 443);
        request.extensions_mut().insert(ConnectInfo(peer));
        if call.is_multiple_of(4) {
            request.extensions_mut().insert(User { id: "user-4f2a9c1e77b0", plan: "premium" });
        }
        request
    }

    fn round<S, B>(&self, service: &mut S) -> Round
    where
        S: Service<Request<Body>, Response = Response<B>, Error = Infallible>,
    {
        let mut cx = Context::from_waker(Waker::noop());
        Round::of(CALLS, |call| {
            match pin!(service.call(black_box(self.request(call)))).poll(&mut cx) {
                Poll::Ready(Ok(response)) => black_box(&response).status() == 200,
                Poll::Pending => panic!("no request of this suite waits"),
            }
        })
    }

    /// Times `limited`, less the time of the same requests to `bare`.
    fn overhead<'a, S, B>(
        &'a self,
        name: &str,
        mut bare: impl App + 'a,
        mut limited: S,
    ) -> Contestant<'a>
    where
        S: Service<Request<Body>, Response = Response<B>, Error = Infallible> + 'a,
    {
        Contestant::new(name, move || {
            let (without, with) = (self.round(&mut bare), self.round(&mut limited));
            Round { time: with.time.saturating_sub(without.time), ..with }
        })
    }

    /// The least that any such layer does: it reads the peer's address and adds three headers.
    fn floor(&self) -> Contestant<'_> {
        const NAMES: [HeaderName; 3] = [
            HeaderName::from_static("x-ratelimit-limit"),
            HeaderName::from_static("x-ratelimit-remaining"),
            HeaderName::from_static("x-ratelimit-reset"),
        ];
        let no_limiter = app()
            .map_request(|request: Request<Body>| {
                black_box(request.extensions().get::<ConnectInfo<SocketAddr>>().copied());
                request
            })
            .map_response(|mut response: Response<Body>| {
                for name in NAMES {
                    response.headers_mut().insert(name, HeaderValue::from_static("1"));
                }
                response
            });
        self.overhead("headers alone", app(), no_limiter)
    }

    fn turnike(&self, name: &str, builder: Builder) -> Result<Contestant<'_>> {
        Ok(self.overhead(name, app(), builder.build()?.layer().layer(app())))
    }
}

trait App: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone {}

impl<S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone> App for S {}

fn app() -> impl App<Future = Ready<std::result::Result<Response<Body>, Infallible>>> + Send + Sync
{
    service_fn(|request: Request<Body>| {
        black_box(&request);
        let mut response = Response::new(Body::empty());
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        ready(Ok(response))
    })
}

fn global(limit: Limit) -> Builder {
    Turnike::builder().global(limit)
}

pub fn run(report: &mut Report) -> Result {
    beside_tower_governor(report)?;
    everyday_options(report)?;
    beside_one_limit(report)
}

fn beside_tower_governor(report: &mut Report) -> Result {
    for (clients, name) in [(1, "one client"), (10_000, "10k clients")] {
        let traffic = Traffic::new(clients, ["/api/products/42".to_owned()]);
        // A limit of 9,000 is ample for 10,000 clients, and has headers of the usual length.
        let ample = if clients == 1 { AMPLE } else { 9000 };
        for (verb, expect, burst) in
            [("admit", Expect::Admitted, ample), ("refuse", Expect::Refused, 1)]
        {
            let governor = || -> Result<_> {
                let period = (HOUR / burst).max(Duration::from_nanos(1));
                let config = GovernorConfigBuilder::default()
                    .period(period)
                    .burst_size(burst)
                    .use_headers()
                    .finish();
                Ok(GovernorLayer::<_, _, Body>::new(
                    config.ok_or("tower_governor refused its settings")?,
                ))
            };
            for limit in [Limit::bucket(burst.into(), HOUR), Limit::sliding(burst.into(), HOUR)] {
                let cell =
                    format!("layer {verb}, {}, {name}", limit.algorithm.ok_or("no algorithm")?);
                let theirs = traffic.overhead("tower_governor", app(), governor()?.layer(app()));
                report.race(
                    &cell,
                    expect,
                    ROUNDS,
                    [traffic.turnike("turnike", global(limit))?, theirs]
                        .into_iter()
                        .chain((expect == Expect::Admitted).then(|| traffic.floor())),
                )?;
            }
            let router = Router::new().route_service("/api/products/{id}", app());
            let ours =
                router.clone().layer(global(Limit::bucket(burst.into(), HOUR)).build()?.layer());
            let theirs = router.clone().layer(governor()?);
            let contestants = [("turnike", ours), ("tower_governor", theirs)]
                .map(|(name, it)| traffic.overhead(name, router.clone(), it));
            report.race(
                &format!("layer {verb}, in an axum router, {name}"),
                expect,
                ROUNDS,
                contestants,
            )?;
        }
    }
    Ok(())
}

/// Each option alone, beside the same limit without it.
fn everyday_options(report: &mut Report) -> Result {
    let mut traffic = Traffic::new(10_000, ["/api/products/42".to_owned()]);
    let tenant = |name: String| HeaderValue::from_static(name.leak());
    traffic.tenants = keys::strings(10_000).into_iter().map(tenant).collect();
    let limit = || Limit::bucket(9000, HOUR);
    let mut race = |option: &str, ours| {
        let contestants = [ours, traffic.turnike("one limit", global(limit()))?];
        report.race(&format!("layer with {option}"), Expect::Admitted, ROUNDS, contestants)
    };
    for (option, builder) in [
        ("refund_on", global(limit().refund_on([500..=599]))),
        ("a queue", global(limit().queue(10))),
        ("a header key", global(limit().per(Per::header(TENANT.as_str())))),
        ("IETF headers", global(limit()).headers([Headers::Ietf])),
        ("expose_decision", global(limit()).expose_decision()),
        ("a second limit", global(limit()).global(Limit::bucket(9000, MINUTE))),
        ("a concurrency limit", global(limit()).global(Limit::concurrency(10))),
        ("a shadow limit", global(limit()).global(Limit::bucket(9000, MINUTE).shadow())),
    ] {
        race(option, traffic.turnike("turnike", builder)?)?;
    }
    let turnike = global(limit()).policy("front", limit().per(Per::Ip)).build()?;
    let stacked = turnike.policy_layer("front")?.layer(turnike.layer().layer(app()));
    race("a second layer", traffic.overhead("turnike", app(), stacked))
}

fn beside_one_limit(report: &mut Report) -> Result {
    let one_limit = || global(Limit::sliding(AMPLE.into(), MINUTE));
    let mut race = |cell, traffic: Traffic, builder| {
        let contestants =
            [traffic.turnike("turnike", builder)?, traffic.turnike("one limit", one_limit())?];
        report.race(cell, Expect::Admitted, ROUNDS, contestants)
    };

    let paths = [
        "/api/products/42",
        "/api/search?q=tea",
        "/api/account",
        "/api/products",
        "/api/products/7/reviews",
    ];
    race(
        "layer with the reference setup",
        Traffic::new(10_000, paths.map(str::to_owned)),
        reference_setup()?,
    )?;

    let path = |index: u32| format!("/v{}/service-{}/resource-{index}", index % 3, index % 97);
    let range =
        |index: u32| format!("{}/31", Ipv4Addr::from_bits(index.wrapping_mul(0x85EB_CA6B) & !1));
    let large = one_limit()
        .policy("route", Limit::sliding(AMPLE.into(), MINUTE))
        .allow((1..=10_000).map(range));
    let large = (0..10_000).fold(large, |builder, index| {
        builder.route(format!("GET {}/{{id}}", path(index)), "route")
    });
    let mut rng = fastrand::Rng::with_seed(5);
    let paths = (0..10_007).map(|_| format!("{}/{}", path(rng.u32(..10_000)), rng.u32(..)));
    race("layer with 10,000 routes and 10,000 ranges", Traffic::new(10_000, paths), large)
}

/// The example's rules, with every count raised so that nothing is refused.
fn reference_setup() -> Result<Builder> {
    let file =
        Turnike::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/turnike.toml"))?;
    let mut config = file.into_config();
    for limit in config.policies.values_mut().flatten() {
        (limit.count, limit.capacity) = (AMPLE.into(), None);
    }
    Ok(Builder::from(config).identify(|req| {
        req.extensions().get::<User>().map(|user| Caller::new(user.id).tier(user.plan))
    }))
}
