//! These functions find an explained request's caller, and add to `notes` what they cannot tell.

use http::{HeaderMap, header};
use turnike::Caller;

use super::ExplainArgs;
use crate::{
    error::Error,
    identity::{Authenticator, api_keys::ApiKeyEntry, api_keys::ApiKeyTable, token},
    settings::Serve,
};

/// Returns the caller that the options describe. An API key takes the tier and the attributes of
/// its entry, unless the options override them.
pub(super) fn described(
    args: &ExplainArgs,
    serve: &Serve,
    notes: &mut Vec<String>,
) -> Option<Caller<'static>> {
    let has_tier = args.tier.iter().any(|tier| !tier.eq_ignore_ascii_case("anonymous"));
    let id = args.caller.as_deref().or((has_tier || !args.attr.is_empty()).then_some("someone"))?;
    let (caller, entry) = match id.split_once(':') {
        Some(("api-key", id)) => (Caller::api_key(id.to_owned()), entry(id, serve, notes)),
        Some(("user" | "caller", id)) => (Caller::new(id.to_owned()), None),
        _ => (Caller::new(id.to_owned()), None),
    };
    let (tier, mut attrs) = entry.map(|it| (it.tier, it.attrs)).unwrap_or_default();
    attrs.extend(args.attr.iter().cloned());
    let tiers = args.tier.iter().cloned().chain(tier.filter(|_| args.tier.is_empty()));
    let caller = tiers.fold(caller, Caller::tier);
    Some(attrs.into_iter().fold(caller, |caller, (name, value)| caller.attr(name, value)))
}

fn entry(id: &str, serve: &Serve, notes: &mut Vec<String>) -> Option<ApiKeyEntry> {
    let path = &serve.api_keys.as_ref()?.file;
    let entries =
        ApiKeyTable::entries_of(path, id).map_err(|error| notes.push(unread(&error))).ok()?;
    let (mut entries, path) = (entries.into_iter(), path.display());
    let Some(first) = entries.next() else {
        notes.push(format!("{path} has no key with the id {id:?}"));
        return None;
    };
    if entries.any(|other| other.tier != first.tier || other.attrs != first.attrs) {
        notes.push(format!("the entries for {id:?} in {path} differ, and this is the first"));
    }
    Some(first)
}

/// Returns the caller that `serve` would find in `headers`, and notes why a credential fails.
pub(super) async fn verified(
    headers: &HeaderMap,
    serve: &Serve,
    notes: &mut Vec<String>,
) -> Option<Caller<'static>> {
    let key_header = serve.api_keys.as_ref().map_or("x-api-key", |keys| keys.header.0.as_str());
    if !headers.contains_key(key_header) && !headers.contains_key(header::AUTHORIZATION) {
        return None;
    }
    let mut identity = Authenticator::default();
    let loads = [
        identity.load_keys(serve.api_keys.as_ref(), None),
        identity.load_tokens(serve.jwt.as_ref().filter(|_| token(headers).is_some())),
    ];
    let earlier = notes.len();
    notes.extend(loads.iter().filter_map(|load| load.as_ref().err()).map(unread));
    let failed = |failure| notes.push(format!("the credential identified nobody: {failure}"));
    let caller = identity.identify(headers, failed).await;
    notes.extend(identity.fetch_error().map(|error| format!("cannot fetch jwks_url: {error}")));
    if caller.is_none() && notes.len() == earlier {
        let why =
            "neither [serve.jwt] nor [serve.api_keys] reads it; describe a caller with --caller";
        notes.push(format!("the credential identified nobody: {why}"));
    }
    caller
}

fn unread(error: &Error) -> String {
    let error = error.to_string();
    format!(
        "callers may not be identified as they are live: {}",
        error.lines().next().unwrap_or_default()
    )
}
