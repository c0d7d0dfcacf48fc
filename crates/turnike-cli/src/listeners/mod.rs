//! Each kind of listener is a `Handler`, which `turnike serve` runs on a `Server`.

pub(crate) mod admin;
pub(crate) mod forward_auth;
pub(crate) mod proxy;
