//! The route that a framework's own router has matched, if it has run yet.

use http::Extensions;

/// What an adapter leaves in a request's extensions for a router other than axum's.
#[derive(Clone)]
pub(crate) struct RouterMatch {
    pub(crate) pattern: String,
    /// Each parameter's name and decoded value.
    pub(crate) params: Vec<(String, String)>,
}

pub(crate) fn pattern(extensions: &Extensions) -> Option<&str> {
    #[cfg(feature = "axum")]
    if let Some(matched) = extensions.get::<axum::extract::MatchedPath>() {
        return Some(matched.as_str());
    }
    Some(&extensions.get::<RouterMatch>()?.pattern)
}

/// A parameter's decoded value.
pub(crate) fn param(extensions: &Extensions, name: &str) -> Option<String> {
    if let Some(RouterMatch { params, .. }) = extensions.get() {
        return params.iter().find(|(other, _)| other == name).map(|(_, value)| value.clone());
    }
    #[cfg(feature = "axum")]
    {
        use axum::extract::{FromRequestParts, RawPathParams};
        use futures_util::FutureExt;

        // Only an extractor can read axum's parameters. This one never waits.
        let mut parts = http::Request::new(()).into_parts().0;
        parts.extensions = extensions.clone();
        let params = RawPathParams::from_request_parts(&mut parts, &()).now_or_never()?.ok()?;
        params.iter().find(|(other, _)| *other == name).map(|(_, value)| value.to_owned())
    }
    #[cfg(not(feature = "axum"))]
    None
}
