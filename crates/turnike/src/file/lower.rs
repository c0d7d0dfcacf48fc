//! Converting the file's keys to a [`Config`].

use turnike_core::{Limit, Order, Per};

use super::{spec, store};
use crate::{
    Builder, Config, ConfigError, Headers, Route, config,
    document::{Document, de, text::about, tree::Node},
    error::{Problem, SettingPath, Step},
};

pub(super) fn config(document: &Document) -> Result<Config, ConfigError> {
    let root = document.root();
    if root.entries().is_empty() {
        let help = "to run without limits, write [policies] and nothing under it".to_owned();
        return Err(about(document.path(), "is empty").with_help(help).into());
    }
    let mut problems = Vec::new();
    let Some(file) = de::read(root, &SettingPath::default(), &mut problems) else {
        return Err(document.error(problems));
    };
    let config = lower(file, document, &mut problems);
    if problems.is_empty() {
        return Ok(config);
    }
    problems.extend(further_problems(config, &problems));
    Err(document.error(problems))
}

/// Checks the rules that could be read, so that one run shows all of a file's mistakes.
fn further_problems(config: Config, known: &[Problem]) -> Vec<Problem> {
    let keys = config.policies.values().flatten().flat_map(|limit| &limit.per);
    let keys: Vec<_> = keys.filter(|per| matches!(per, Per::Key(_))).cloned().collect();
    // Only the program knows its key closures, so each one gets a stand-in.
    let builder = keys.into_iter().fold(Builder::from(config).in_memory(), |builder, per| {
        if let Per::Key(name) = per { builder.key(name, |_| None) } else { builder }
    });
    let is_about =
        |step: Option<&Step>, key: &str| matches!(step, Some(Step::Key(it)) if it == key);
    let follows_from = |problem: &Problem, cause: &Problem| {
        let (at, cause) = (&problem.at.0, &cause.at.0);
        at.starts_with(cause)
            || cause.starts_with(at)
            || (is_about(at.last(), "cost") && is_about(cause.first(), "policies"))
    };
    let mut problems = builder.build().err().map(|error| error.problems).unwrap_or_default();
    problems.retain(|problem| !known.iter().any(|cause| follows_from(problem, cause)));
    problems
}

/// Converts the file to a config. What could not be read gets a harmless stand-in, so that it
/// causes no second mistake.
fn lower(mut file: spec::File, document: &Document, problems: &mut Vec<Problem>) -> Config {
    let names = |section| {
        document.root().get(section).map(Node::entries).into_iter().flatten().map(|(name, _)| name)
    };
    let unread: Vec<_> = problems.iter().map(|problem| problem.at.clone()).collect();
    let mut policy = |name: &str| {
        let Some(spec::List(limits)) = file.policies.remove(name) else {
            return vec![Limit::unlimited()];
        };
        let is_list = limits.len() > 1;
        let limits = limits.into_iter().enumerate().map(|(index, spec)| {
            limit(spec).unwrap_or_else(|(message, help)| {
                let at = SettingPath::section("policies").key(name);
                let at = if is_list { at.index(index) } else { at };
                if !unread.iter().any(|it| it.0.starts_with(&at.0)) {
                    problems.push(Problem::new(at, message).with_help(help.to_owned()));
                }
                Limit::unlimited()
            })
        });
        limits.collect()
    };
    let mut route = |pattern| file.routes.remove(pattern).map(route).unwrap_or_default();
    let policies = names("policies").map(|name| (name.to_owned(), policy(name))).collect();
    Config {
        clients: clients(file.clients),
        policies,
        routes: names("routes").map(|pattern| (pattern.to_owned(), route(pattern))).collect(),
        tiers: file.tiers.into_iter().map(|(name, members)| (name, members.0)).collect(),
        response: response(file.response),
        store: store::lower(file.store, document, problems),
    }
}

fn limit(spec: spec::Limit) -> Result<Limit, (&'static str, &'static str)> {
    let algorithms = [
        spec.fixed.map(|rate| Limit::fixed(rate.count, rate.period)),
        spec.sliding.map(|rate| Limit::sliding(rate.count, rate.period)),
        spec.bucket.map(|rate| Limit::bucket(rate.count, rate.period)),
        spec.concurrency.map(Limit::concurrency),
        spec.unlimited.then(Limit::unlimited),
    ];
    let mut algorithms = algorithms.into_iter().flatten();
    let mut limit = algorithms.next().ok_or((
        "a limit needs one of fixed, sliding, bucket, concurrency and unlimited = true",
        r#"write, for example, sliding = "100/1m""#,
    ))?;
    if algorithms.next().is_some() {
        return Err((
            "a limit has only one of fixed, sliding, bucket, concurrency and unlimited",
            r#"to apply several, write a list: [{ fixed = "5/1s" }, { concurrency = 3 }]"#,
        ));
    }
    limit.segments = spec.segments;
    limit.capacity = spec.capacity;
    limit.tier = spec.tier;
    limit.counter = spec.counter;
    limit.queue = spec.queue;
    limit.order = match spec.order {
        None => limit.order,
        Some(spec::Order::OldestFirst) => Order::OldestFirst,
        Some(spec::Order::NewestFirst) => Order::NewestFirst,
    };
    limit.max_wait = spec.max_wait.map_or(limit.max_wait, Into::into);
    limit.shadow = spec.shadow;
    limit.weighted = spec.weighted;
    limit.local = spec.local;
    Ok(limit
        .per(spec.per.0.into_iter().map(|part| part.0))
        .refund_on(spec.refund_on.0.into_iter().map(|status| status.0)))
}

fn route(spec: spec::Route) -> Route {
    match spec {
        spec::Route::Policies(names) => Route::new(names.0),
        spec::Route::Table(spec::RouteOptions { policy, cost, global }) => {
            Route { policies: policy.0, cost, global: global.unwrap_or(true) }
        }
    }
}

fn clients(spec: spec::Clients) -> config::Clients {
    let default = config::Clients::default();
    config::Clients {
        trusted_proxies: spec.trusted_proxies.0,
        allow: spec.allow.0,
        forwarded_header: spec.forwarded_header.unwrap_or(default.forwarded_header),
        ipv6_prefix: spec.ipv6_prefix.unwrap_or(default.ipv6_prefix),
    }
}

fn response(spec: spec::Response) -> config::Response {
    let default = config::Response::default();
    let style = |style| match style {
        spec::Headers::XRatelimit => Headers::XRateLimit,
        spec::Headers::Ietf => Headers::Ietf,
    };
    config::Response {
        headers: spec.headers.map_or(default.headers, |it| it.0.into_iter().map(style).collect()),
        status: spec.status.unwrap_or(default.status),
        title: spec.title,
        detail: spec.detail,
    }
}
