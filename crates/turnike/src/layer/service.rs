//! The tower layer and its service.

use std::{
    mem,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use http::{Method, Request, Response, Version};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::{
    ResponseBody, ResponseFuture,
    gate::{Gate, NextStep},
};
use crate::{ConfigError, Turnike, config::EXEMPT, decide::LayerRoutes};

/// Limits the requests to the services that it wraps. Made by [`Turnike::layer`] and
/// [`Turnike::policy_layer`]; all of those services share one set of counts.
///
/// # The peer address
///
/// | server | what to do |
/// |---|---|
/// | axum | serve `app.into_make_service_with_connect_info::<SocketAddr>()` |
/// | tonic | turn on the `tonic` feature |
/// | hyper | wrap each connection's service with [`with_peer`](Self::with_peer) |
/// | any | put a [`SocketAddr`] in each request's extensions |
///
/// Without one, a request that a limit counts by address gets a 500.
#[derive(Debug)]
pub struct TurnikeLayer(pub(super) Gate);

/// A service behind a [`TurnikeLayer`]. A refusal is a response, never an error, and `poll_ready`
/// is the inner service's.
#[derive(Clone, Debug)]
pub struct TurnikeService<S> {
    gate: Gate,
    inner: S,
}

impl Turnike {
    /// The tower layer that applies the global policy and the route table.
    ///
    /// To cover several routers, call this for each. Layers that a request passes in turn charge
    /// each policy once and send one set of headers.
    pub fn layer(&self) -> TurnikeLayer {
        TurnikeLayer::new(self.clone(), None)
    }

    /// A tower layer that applies one policy to all that it wraps, such as one route or the
    /// authentication layer. Allowed clients and exempt routes pass it too.
    ///
    /// It takes `route` and `param:` keys from the route table, or else from the route that axum or
    /// actix-web has matched.
    pub fn policy_layer(&self, policy: &str) -> Result<TurnikeLayer, ConfigError> {
        Ok(TurnikeLayer::new(self.clone(), Some(self.pin(policy)?)))
    }
}

impl TurnikeLayer {
    fn new(turnike: Turnike, policy: Option<Arc<str>>) -> Self {
        turnike.0.uses.layers.fetch_add(1, Relaxed);
        let gate = Gate { turnike, policy, routes: None, peer: None };
        gate.note_use();
        Self(gate)
    }

    /// The same layer for one connection, whose requests all come from `peer`.
    #[must_use]
    pub fn with_peer(&self, peer: SocketAddr) -> Self {
        Self(Gate { peer: Some(peer.ip().into()), ..self.clone().0 })
    }

    /// Makes this layer apply `policy` to the requests that match `pattern`, in place of what it
    /// applies to the others. The pattern is a whole path, as in
    /// [`Builder::route`](crate::Builder::route).
    ///
    /// ```
    /// # use axum::{Router, routing::get};
    /// # use turnike::{Limit, MINUTE, Turnike};
    /// # let turnike = Turnike::builder().policy("api", Limit::fixed(9, MINUTE)).policy("search", Limit::fixed(3, MINUTE)).build()?;
    /// let limits = turnike.policy_layer("api")?.route("/api/search", "search")?.exempt("/api/status")?;
    /// let api: Router = Router::new()
    ///     .route("/api/orders", get("orders"))
    ///     .route("/api/search", get("results"))
    ///     .route("/api/status", get("up"))
    ///     .layer(limits);
    /// # Ok::<(), turnike::ConfigError>(())
    /// ```
    pub fn route(mut self, pattern: &str, policy: &str) -> Result<Self, ConfigError> {
        let is_exempt = policy.eq_ignore_ascii_case(EXEMPT);
        let policy = if is_exempt { None } else { Some(self.0.turnike.pin(policy)?) };
        let mut routes = self.0.routes.map(|known| known.routes.clone()).unwrap_or_default();
        self.0.turnike.0.uses.layers.fetch_add(1, Relaxed);
        routes.push((pattern.to_owned(), policy));
        self.0.routes = Some(Arc::new(LayerRoutes::new(routes)?));
        Ok(self)
    }

    /// Makes this layer pass the requests that match `pattern` without a charge. Other layers still
    /// limit them; [`Builder::exempt`](crate::Builder::exempt) frees a route of all.
    pub fn exempt(self, pattern: &str) -> Result<Self, ConfigError> {
        self.route(pattern, EXEMPT)
    }
}

impl Clone for TurnikeLayer {
    fn clone(&self) -> Self {
        self.0.note_use();
        Self(self.0.clone())
    }
}

/// Whether a body follows an `OPTIONS` request, which is the only kind where that matters.
#[inline]
fn has_body<B: Body>(request: &Request<B>) -> bool {
    // HTTP/1 announces a body in its headers. Those are surer than a body that another layer has
    // wrapped, which may not know that it is empty.
    let (body, is_unannounced) = (request.body(), request.version() >= Version::HTTP_2);
    request.method() == Method::OPTIONS
        && (body.size_hint().lower() > 0 || (is_unannounced && !body.is_end_stream()))
}

impl<S> Layer<S> for TurnikeLayer {
    type Service = TurnikeService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.0.note_use();
        TurnikeService { gate: self.0.clone(), inner }
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for TurnikeService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    ReqBody: Body,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, ReqBody>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let has_body = has_body(&request);
        match self.gate.step(&mut request, has_body, None) {
            NextStep::Call(pass) => ResponseFuture::called(self.inner.call(request), pass),
            step => {
                // `poll_ready` may have reserved capacity in the inner service, as a `Buffer` does.
                // This request does not use it now, so a fresh clone replaces the service.
                let fresh = self.inner.clone();
                drop(mem::replace(&mut self.inner, fresh));
                match step {
                    NextStep::Respond(response) => ResponseFuture::responded(response),
                    step => ResponseFuture::delayed(
                        self.gate.clone(),
                        self.inner.clone(),
                        request,
                        has_body,
                        step,
                    ),
                }
            }
        }
    }
}
