//! The audit warns about rules that are valid but probably not what was meant.

use std::collections::HashSet;

use http::{Extensions, HeaderMap, Method};
use ipnet::IpNet;
use serde::Serialize;
use turnike::{
    Algorithm, Limit, MINUTE, Per, RequestHead, Turnike,
    config::{GLOBAL, PREFLIGHT},
    decide::AppliedLimit,
};

use crate::{commands::explain::STRANGER, settings::Setup};

/// A path whose last segment is one of these, ignoring punctuation, probably checks a secret.
const LOGIN_ENDINGS: [&str; 6] =
    ["login", "logon", "signin", "authenticate", "password", "passwordreset"];
const LOGIN_NAMES: [&str; 9] =
    ["auth", "token", "session", "sessions", "otp", "totp", "mfa", "2fa", "verifyotp"];

const HEALTH_NAMES: [&str; 10] = [
    "health",
    "healthz",
    "healthcheck",
    "healthy",
    "ready",
    "readyz",
    "readiness",
    "livez",
    "liveness",
    "ping",
];

/// A login limit counts as strict if it allows at most this many attempts a minute.
const STRICT_PER_MINUTE: u128 = 20;

#[derive(Debug, Serialize)]
pub(super) struct AuditWarning {
    pub(super) code: &'static str,
    pub(super) message: String,
    pub(super) help: &'static str,
    pub(super) line: Option<usize>,
}

struct Audit<'a> {
    setup: &'a Setup,
    findings: Vec<AuditWarning>,
}

pub(super) fn audit(setup: &Setup, turnike: &Turnike) -> Vec<AuditWarning> {
    let mut audit = Audit { setup, findings: Vec::new() };
    audit.ranges();
    audit.policies();
    audit.routes(turnike);
    audit.identity();
    audit.findings.sort_by_key(|finding| finding.line);
    audit.findings
}

impl Audit<'_> {
    fn warn(&mut self, code: &'static str, at: &[&str], message: String, help: &'static str) {
        let line = self.setup.file.as_ref().and_then(|file| file.line_of(at));
        self.findings.push(AuditWarning { code, message, help, line });
    }

    fn ranges(&mut self) {
        let clients = &self.setup.config.clients;
        let lists = [
            (
                "trusts-everyone",
                "trusted_proxies",
                &clients.trusted_proxies,
                "clients there can claim any address",
                "list only your own proxies",
            ),
            (
                "allows-everyone",
                "allow",
                &clients.allow,
                "nobody there is limited",
                "list only your own addresses",
            ),
        ];
        for (code, key, ranges, effect, help) in lists {
            for (range, extent) in ranges.iter().filter_map(|range| Some((range, extent(range)?))) {
                self.warn(
                    code,
                    &["clients", key],
                    format!("{range} in {key} covers {extent}, so {effect}"),
                    help,
                );
            }
        }
    }

    fn policies(&mut self) {
        let config = &self.setup.config;
        if !config.policies.get(GLOBAL).is_some_and(|limits| limits.iter().any(is_enforced)) {
            let message =
                "no global limit is enforced, so a request that matches no route is never limited"
                    .into();
            self.warn(
                "no-global-limit",
                &["policies", GLOBAL],
                message,
                r#"under [policies], add global = { sliding = "100/1m" }"#,
            );
        }
        let used = config.routes.iter().flat_map(|(_, route)| &route.policies).map(String::as_str);
        let used: HashSet<_> = used.chain([GLOBAL, PREFLIGHT]).collect();
        for (name, limits) in &config.policies {
            if !used.contains(name.as_str()) {
                let help = "name it in a route or remove it, unless your code uses it";
                self.warn(
                    "unused-policy",
                    &["policies", name],
                    format!("no route uses the policy {name:?}"),
                    help,
                );
            }
            let enforced = || limits.iter().filter(|limit| is_enforced(limit));
            let has_backstop =
                enforced().any(|limit| chosen_part(limit).is_none() && limit.tier.is_none());
            if let Some(part) = enforced().find_map(chosen_part).filter(|_| !has_backstop) {
                let message = format!(
                    "the policy {name:?} counts per {part}, which the client chooses: each new value is a fresh budget"
                );
                self.warn(
                    "client-chosen-key",
                    &["policies", name],
                    message,
                    r#"add a limit per "caller" or "ip" to the policy, or count per "attr:NAME""#,
                );
            }
        }
    }

    fn routes(&mut self, turnike: &Turnike) {
        for (pattern, _) in &self.setup.config.routes {
            let (method, path) =
                pattern.trim().rsplit_once(char::is_whitespace).unwrap_or(("*", pattern.trim()));
            let method = method.trim().to_ascii_uppercase();
            let fixed =
                path.split('/').filter(|segment| !segment.is_empty() && !segment.starts_with('{'));
            let names = Vec::from_iter(fixed.map(bare_name));
            let last = names.last().map_or("", String::as_str);
            let is_login = LOGIN_NAMES.contains(&last)
                || LOGIN_ENDINGS.iter().any(|ending| last.ends_with(ending));
            if is_login && ["*", "POST"].contains(&&*method) {
                self.login(pattern, &applied(turnike, &Method::POST, path));
            }
            let is_health = names.iter().rev().take(2).enumerate().any(|(place, name)| {
                if place == 0 { HEALTH_NAMES.contains(&name.as_str()) } else { name == "health" }
            });
            if is_health
                && ["*", "GET", "HEAD"].contains(&&*method)
                && !applied(turnike, &Method::GET, path).is_empty()
            {
                let message = format!(
                    "{pattern:?} looks like a health check and is limited: a refused probe takes the server out of service"
                );
                self.warn(
                    "limited-health-route",
                    &["routes", pattern],
                    message,
                    r#"make it "exempt""#,
                );
            }
        }
    }

    fn login(&mut self, pattern: &str, applied: &[AppliedLimit]) {
        let at = ["routes", pattern];
        let own = || applied.iter().filter(|it| it.policy != GLOBAL).map(|it| &it.limit);
        let is_protected = own()
            .any(|limit| is_strict(limit) && !is_shared(limit) && chosen_part(limit).is_none());
        let help = r#"give it a policy such as { fixed = "5/15m", per = "ip" }"#;
        if !is_protected && own().any(is_shared) {
            let message = format!(
                "{pattern:?} looks like a login and has one bucket for everybody: one client can lock all the others out"
            );
            self.warn("login-shared-bucket", &at, message, help);
        } else if !is_protected {
            let message = format!(
                "{pattern:?} looks like a login and has no strict policy ({STRICT_PER_MINUTE} a minute or fewer for each client)"
            );
            self.warn("login-not-strict", &at, message, help);
        }
        if own().flat_map(|limit| &limit.refund_on).any(|statuses| statuses.0.contains(&200)) {
            let message = format!(
                "{pattern:?} looks like a login and refunds 200, which many frameworks send for a wrong password"
            );
            self.warn(
                "login-refunds-200",
                &at,
                message,
                "refund only a status that a wrong password never gets, such as 302",
            );
        }
    }

    fn identity(&mut self) {
        if self
            .setup
            .serve
            .jwt
            .as_ref()
            .is_some_and(|jwt| jwt.jwks_url.is_some() && jwt.audience.is_none())
        {
            let message = "there is no audience, so a token that the issuer made for any other application identifies a caller".into();
            self.warn(
                "jwt-any-audience",
                &["serve", "jwt"],
                message,
                r#"set audience to this API's name at the issuer; for Cognito's access tokens, also audience_claim = "client_id""#,
            );
        }
    }
}

/// Returns the enforced limits that an anonymous request to a route pays.
fn applied(turnike: &Turnike, method: &Method, pattern: &str) -> Vec<AppliedLimit> {
    let segments =
        pattern.split('/').map(|segment| if segment.starts_with('{') { "0" } else { segment });
    let (path, headers, extensions) =
        (Vec::from_iter(segments).join("/"), HeaderMap::new(), Extensions::new());
    let mut limits = turnike
        .explain(&RequestHead::new(method, &path, &headers, &extensions, STRANGER.parse().ok()))
        .limits;
    limits.retain(|it| is_enforced(&it.limit));
    limits
}

/// Strips a segment's extension, case and punctuation, so that `Sign-In.php` becomes `signin`.
fn bare_name(segment: &str) -> String {
    let stem = segment.split('.').next().unwrap_or_default();
    stem.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// Describes how much a range covers, if it is larger than any single network.
fn extent(range: &str) -> Option<&'static str> {
    let (length, widest) = match range.trim().parse().ok()? {
        IpNet::V4(net) => (net.prefix_len(), 8),
        IpNet::V6(net) if net.addr().to_ipv4_mapped().is_some() => {
            (net.prefix_len().saturating_sub(96), 8)
        }
        // The range fc00::/7 holds only private addresses, so it needs no warning.
        IpNet::V6(net) => (net.prefix_len(), 7),
    };
    (length < widest).then_some(if length == 0 { "everyone" } else { "much of the internet" })
}

fn is_enforced(limit: &Limit) -> bool {
    limit.algorithm.is_some() && !limit.shadow
}

fn is_strict(limit: &Limit) -> bool {
    limit.algorithm != Some(Algorithm::Concurrency)
        && u128::from(limit.count) * MINUTE.as_millis()
            <= STRICT_PER_MINUTE * limit.period.as_millis()
        && limit.capacity.is_none_or(|capacity| capacity <= 100)
}

fn is_shared(limit: &Limit) -> bool {
    !limit.per.is_empty() && limit.per.iter().all(|part| matches!(part, Per::Everyone | Per::Route))
}

fn chosen_part(limit: &Limit) -> Option<&Per> {
    limit.per.iter().find(|part| matches!(part, Per::Header(_) | Per::Param(_)))
}
