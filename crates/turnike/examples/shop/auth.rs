//! The shop's authentication. Its accounts are fixed, and its secrets are for show.

use axum::{
    extract::Request,
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use turnike::{Caller, RequestHead};

#[derive(Clone, Copy)]
pub(crate) struct User {
    pub(crate) email: &'static str,
    pub(crate) password: &'static str,
    pub(crate) token: &'static str,
    plan: &'static str,
}

pub(crate) const USERS: [User; 2] = [
    User {
        email: "ada@example.com",
        password: "premium-password",
        token: "demo-premium-token",
        plan: "premium",
    },
    User {
        email: "bob@example.com",
        password: "plain-password",
        token: "demo-plain-token",
        plan: "user",
    },
];

/// Who authentication found a request to be from.
#[derive(Clone, Copy)]
pub(crate) enum Principal {
    User(User),
    Partner { key_id: &'static str },
}

/// A wrong token is turned away. An unknown API key is anonymous, so inventing keys gains nothing.
pub(crate) async fn authenticate(mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let principal = match headers.get(header::AUTHORIZATION) {
        Some(credential) => {
            let token = credential.as_bytes().strip_prefix(b"Bearer ");
            let Some(user) = USERS.into_iter().find(|user| Some(user.token.as_bytes()) == token)
            else {
                return (StatusCode::UNAUTHORIZED, "unknown token").into_response();
            };
            Some(Principal::User(user))
        }
        None => headers
            .get("x-api-key")
            .filter(|key| *key == "demo-api-key")
            .map(|_| Principal::Partner { key_id: "partner-1" }),
    };
    if let Some(principal) = principal {
        request.extensions_mut().insert(principal);
    }
    next.run(request).await
}

/// Tells Turnike what [`authenticate`] found.
pub(crate) fn caller<'a>(request: &RequestHead<'a>) -> Option<Caller<'a>> {
    Some(match request.extensions().get()? {
        Principal::User(user) => Caller::new(user.email).tier(user.plan),
        Principal::Partner { key_id } => Caller::api_key(*key_id),
    })
}
