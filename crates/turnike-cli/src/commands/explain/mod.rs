//! `turnike explain` shows which rules win for a request, and why.

mod args;
mod caller;

use std::{collections::HashSet, net::IpAddr};

use http::{Extensions, HeaderMap, Method};
use serde::Serialize;
use turnike::{
    Builder, Config, RequestHead, Turnike,
    config::{GLOBAL, PREFLIGHT, describe},
    decide::Explanation,
};

pub(crate) use self::args::{ExplainArgs, STRANGER};
use crate::{
    error::{Error, Result, ResultExt},
    settings::Setup,
    terminal::{print_json, print_lines, table},
};

#[derive(Debug, Serialize)]
struct ExplainReport {
    method: String,
    address: Option<IpAddr>,
    caller: Option<String>,
    tier: String,
    allowed: bool,
    preflight: bool,
    readings: Vec<ExplainedPath>,
    /// These less specific routes also match. The most specific comes first.
    replaced: Vec<String>,
    limits: Vec<ExplainedLimit>,
    /// The notes say what could not be found out about the caller.
    notes: Vec<String>,
}

#[derive(Debug, Serialize)]
struct ExplainedPath {
    method: String,
    path: String,
    route: Option<String>,
    line: Option<usize>,
    exempt: bool,
    global: bool,
    /// A supplementary reading of the path only adds its route's policies.
    supplementary: bool,
}

#[derive(Debug, Serialize)]
struct ExplainedLimit {
    policy: String,
    description: String,
    cost: u64,
    line: Option<usize>,
}

pub(crate) async fn run(args: &ExplainArgs) -> Result {
    let setup = Setup::read(&args.config.path)?;
    let turnike = setup.builder().in_memory().build()?;
    let method = args
        .method
        .to_ascii_uppercase()
        .parse::<Method>()
        .context(|| format!("cannot read {:?}", args.method))?;
    let (target, headers) = (args.target()?, HeaderMap::from_iter(args.header.clone()));
    let most = setup.serve.max_header_bytes;
    if target.len() > most {
        return Err(Error::Failed(format!(
            "the path has {} bytes, and [serve] max_header_bytes allows a request {most}",
            target.len()
        )));
    }
    let (mut extensions, mut notes) = (Extensions::new(), Vec::new());
    let caller = match caller::described(args, &setup.serve, &mut notes) {
        None => caller::verified(&headers, &setup.serve, &mut notes).await,
        described => described,
    };
    if let Some(caller) = caller {
        extensions.insert(caller);
    }
    let head = RequestHead::new(&method, target, &headers, &extensions, Some(args.ip));
    let report = ExplainReport::new(&setup, &turnike, &head, notes);
    if args.json { print_json(&report) } else { print_lines(&report.lines(head.path())) }
}

impl ExplainReport {
    fn new(setup: &Setup, turnike: &Turnike, head: &RequestHead<'_>, notes: Vec<String>) -> Self {
        let Explanation {
            address, caller, tier, is_allowed, is_preflight, readings, limits, ..
        } = turnike.explain(head);
        let line = |section, key: &str| setup.file.as_ref()?.line_of(&[section, key]);
        let mut readings: Vec<_> = readings
            .into_iter()
            .map(|reading| {
                let route = reading.route.and_then(|index| setup.config.routes.get(index));
                ExplainedPath {
                    method: reading.method.to_string(),
                    path: reading.path,
                    supplementary: reading.is_supplementary,
                    route: route.map(|(pattern, _)| pattern.clone()),
                    line: route.and_then(|(pattern, _)| line("routes", pattern)),
                    exempt: route.is_some_and(|(_, route)| route.is_exempt()),
                    global: !reading.is_supplementary
                        && route.is_none_or(|(_, route)| route.global && !route.is_exempt()),
                }
            })
            .collect();
        // An exemption that only a supplementary reading matches changes nothing.
        readings.retain(|it| !(it.supplementary && it.exempt));
        let mut seen = HashSet::new();
        readings.retain(|it| seen.insert((it.route.clone(), it.supplementary)));
        let limits = limits.into_iter().map(|it| ExplainedLimit {
            line: line("policies", &it.policy),
            policy: it.policy,
            description: describe(&it.limit),
            cost: it.cost,
        });
        let mut replaced = matching_routes(&setup.config, head);
        replaced.retain(|pattern| {
            !is_allowed && readings.iter().all(|it| it.route.as_ref() != Some(pattern))
        });
        Self {
            method: head.method().to_string(),
            address,
            caller: caller.map(|caller| caller.to_string()),
            tier,
            allowed: is_allowed,
            preflight: is_preflight,
            readings,
            replaced,
            limits: limits.collect(),
            notes,
        }
    }

    fn lines(&self, path: &str) -> Vec<String> {
        let address = self.address.map(|address| address.to_string()).unwrap_or_default();
        let caller = self.caller.as_ref().map(|caller| format!(" as {caller}")).unwrap_or_default();
        let tier = if self.tier == "*" {
            "a tier that no rule names".into()
        } else {
            format!("tier {}", self.tier)
        };
        let mut lines = vec![format!("{} {path} from {address}{caller}, in {tier}", self.method)];
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines.push(String::new());
        if self.allowed {
            lines.push(format!("No limit applies: {address} is in [clients] allow."));
            return lines;
        }
        let at =
            |line: Option<usize>| line.map(|line| format!("(line {line})")).unwrap_or_default();
        if self.readings.len() > 1 {
            lines.push(
                "Servers read this request in different ways, so the rules of each reading apply."
                    .into(),
            );
        }
        for reading in &self.readings {
            let effect = match (reading.exempt, reading.global) {
                _ if reading.supplementary => ", and only adds its own policies",
                (true, _) => ", and is exempt",
                (false, false) => ", and leaves out the global policy",
                (false, true) => "",
            };
            let request = match &reading.method {
                method if *method == self.method => reading.path.clone(),
                method => format!("{method} {}", reading.path),
            };
            lines.push(match &reading.route {
                Some(route) => format!(
                    "The most specific route for {request} is \"{route}\" {}{effect}.",
                    at(reading.line)
                ),
                None => format!("No route matches {request}."),
            });
        }
        lines.extend(
            self.replaced
                .iter()
                .map(|route| format!("It replaces \"{route}\", which also matches.")),
        );
        if self.preflight {
            lines.push(format!(
                "It is a CORS preflight, which pays the policy {PREFLIGHT} in place of the rate limits of {GLOBAL}."
            ));
        }
        lines.push(String::new());
        lines.push(
            if self.limits.is_empty() {
                "No limit applies."
            } else {
                "It is charged to all of these, or to none:"
            }
            .into(),
        );
        lines.extend(table(self.limits.iter().map(|it| {
            let cost = if it.cost == 1 { String::new() } else { format!("cost {}", it.cost) };
            [it.policy.clone(), it.description.clone(), cost, at(it.line)]
        })));
        lines
    }
}

/// Lists all matching routes, by repeating the lookup each time without the last winner.
fn matching_routes(config: &Config, head: &RequestHead<'_>) -> Vec<String> {
    let mut bare = Config::default();
    bare.routes =
        config.routes.iter().map(|(pattern, _)| (pattern.clone(), "exempt".into())).collect();
    let next = || {
        let explanation = Builder::from(bare.clone()).build().ok()?.explain(head);
        let mut readings = explanation.readings.iter().filter(|it| !it.is_supplementary);
        let winner = readings.find_map(|reading| reading.route)?;
        Some(bare.routes.remove(winner).0)
    };
    std::iter::from_fn(next).take(16).collect()
}
