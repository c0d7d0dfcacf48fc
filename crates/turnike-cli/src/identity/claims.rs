//! The claims of a token with a valid signature are checked here, and turned into a caller.

use std::{borrow::Cow, slice};

use serde_json::Value;
use turnike::Caller;

use super::AuthError;
use crate::settings::{Jwt, NameList};

/// An error quotes at most this many characters of a claim.
const MAX_QUOTED: usize = 200;

pub(super) fn caller(claims: &Value, settings: &Jwt) -> Result<Caller<'static>, AuthError> {
    check_parties(claims, settings)?;
    let Jwt { id_claim, tier_claim, attrs, .. } = settings;
    let id = text(claim(claims, id_claim)).ok_or_else(|| AuthError::NoId(id_claim.clone()))?;
    let tiers = tier_claim.iter().flat_map(|name| tiers(claim(claims, name)));
    let caller = tiers.fold(Caller::new(id.into_owned()), Caller::tier);
    let attrs = attrs.iter().flat_map(|(attr, name)| {
        values(claims, name).into_iter().map(|value| (attr.clone(), value.into_owned()))
    });
    Ok(attrs.fold(caller, |caller, (attr, value)| caller.attr(attr, value)))
}

/// Checks the token's issuer and audience.
fn check_parties(claims: &Value, settings: &Jwt) -> Result<(), AuthError> {
    let has_any = |name: &str, wanted: &NameList| {
        values(claims, name).iter().any(|found| wanted.iter().any(|it| it == found))
    };
    if let Some(wanted) = &settings.issuer
        && !has_any("iss", wanted)
    {
        return Err(AuthError::Issuer {
            found: quoted(&claims["iss"]),
            wanted: listed(wanted.iter()),
        });
    }
    let names = &settings.audience_claim;
    if let Some(wanted) = &settings.audience
        && !names.iter().any(|name| has_any(name, wanted))
    {
        let found = Vec::from_iter(names.iter().map(|name| quoted(claim(claims, name))));
        let (claim, found) = (names.join(" or "), found.join(" or "));
        return Err(AuthError::Audience { claim, found, wanted: listed(wanted.iter()) });
    }
    Ok(())
}

/// Finds a claim by its name, or by a path such as `realm_access.roles`. A name may itself contain
/// dots, as a URL does, so each dot is tried both ways.
fn claim<'a>(claims: &'a Value, path: &str) -> &'a Value {
    let below = |(dot, _)| Some(claim(claims.get(&path[..dot])?, &path[dot + 1..]));
    let mut found = claims.get(path).into_iter().chain(path.rmatch_indices('.').filter_map(below));
    found.find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// Returns a claim's values. Only OAuth scopes are split at spaces, or the organisation "not acme"
/// would match "acme".
fn values<'a>(claims: &'a Value, path: &str) -> Vec<Cow<'a, str>> {
    match claim(claims, path) {
        Value::String(all) if matches!(path, "scope" | "scp") => {
            all.split_whitespace().map(Cow::from).collect()
        }
        value => texts(value).collect(),
    }
}

fn tiers(value: &Value) -> Vec<String> {
    match value {
        // OAuth's `scope` is a list in one string, which may also be one name with spaces.
        Value::String(all) if all.contains(' ') => {
            [all.as_str()].into_iter().chain(all.split_whitespace()).map(str::to_owned).collect()
        }
        // Some issuers give each role as a member's name, with its details as the value.
        Value::Object(roles) => {
            let held = roles.iter().filter(|(_, details)| details.is_object());
            held.map(|(role, _)| role.clone()).collect()
        }
        _ => texts(value).map(Cow::into_owned).collect(),
    }
}

/// Returns the items of a list, or a single value, as text.
fn texts(value: &Value) -> impl Iterator<Item = Cow<'_, str>> {
    let items = value.as_array().map_or(slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(|item| text(item).or_else(|| Some(item.as_bool()?.to_string().into())))
}

fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

fn quoted(value: &Value) -> String {
    let shown = listed(texts(value));
    if shown.is_empty() { "missing".into() } else { shown.chars().take(MAX_QUOTED).collect() }
}

fn listed(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(texts.into_iter().map(|text| format!("{:?}", text.as_ref()))).join(", ")
}
