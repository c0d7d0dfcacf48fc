//! The tower layer, and the types in its signature.

#[cfg(feature = "actix")]
mod actix;
mod body;
mod future;
mod stack;
mod upgrade;

use std::{
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Extensions, Method, Request, Response, Version};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

#[cfg(feature = "actix")]
pub use self::actix::{ActixBody, ActixMiddleware, ActixService};
use self::stack::{Mark, Position};
pub use self::{body::ResponseBody, future::ResponseFuture};
use crate::{
    RequestHead, Turnike,
    client::Address,
    decide::{Admission, Scope, Turn, Verdict, Waiting, no_peer_response},
    response::Refused,
};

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
#[derive(Clone, Debug)]
pub struct TurnikeLayer {
    turnike: Turnike,
    policy: Option<Arc<str>>,
    peer: Option<Address>,
}

/// A service behind a [`TurnikeLayer`]. A refusal is a response, never an error, and `poll_ready`
/// is the inner service's.
#[derive(Clone, Debug)]
pub struct TurnikeService<S> {
    layer: TurnikeLayer,
    inner: S,
}

/// What the layer does next with a request.
enum Step {
    Call(Admission, Option<Mark>),
    Respond(Box<Response<Bytes>>),
    Wait(Waiting),
}

impl TurnikeLayer {
    pub(crate) fn new(turnike: Turnike, policy: Option<Arc<str>>) -> Self {
        Self { turnike, policy, peer: None }
    }

    /// The same layer for one connection, whose requests all come from `peer`.
    #[must_use]
    pub fn with_peer(&self, peer: SocketAddr) -> Self {
        Self { peer: Some(peer.ip().into()), ..self.clone() }
    }

    #[inline(always)]
    fn head<'a, B>(&self, request: &'a Request<B>) -> RequestHead<'a> {
        RequestHead::from_peer(request, self.peer.or_else(|| peer(request.extensions())))
    }

    #[inline(always)]
    fn scope<'a>(&'a self, charged: Option<&'a [Arc<str>]>) -> Scope<'a> {
        Scope { policy: self.policy.as_deref(), charged }
    }

    /// Decides a request, for the first time or after its `turn`.
    fn step<B>(&self, request: &mut Request<B>, has_body: bool, turn: Option<Turn>) -> Step {
        let shared = &*self.turnike.0;
        let head = self.head(request).with_body(has_body);
        let (mark, charged) = match stack::position(shared, &head) {
            Position::Alone(mark) => (Some(mark), None),
            Position::Stacked(charged) => (None, Some(charged)),
            Position::Repeated => return Step::Call(Admission::FREE, None),
        };
        let verdict = match turn {
            None => shared.decide(&shared.rules.load(), &head, self.scope(charged)),
            Some(turn) => shared.resume(&head, self.scope(charged), turn),
        };
        self.follow(verdict, mark, request)
    }

    /// Leaves in the request what handlers and inner layers need, or makes the refusal.
    fn follow<B>(&self, verdict: Verdict, mark: Option<Mark>, request: &mut Request<B>) -> Step {
        let shared = &*self.turnike.0;
        let mut response = match verdict {
            Verdict::Admit(mut admission) => {
                let extensions = request.extensions_mut();
                if mark.is_none() {
                    stack::record(shared, extensions, admission.take_charged());
                }
                if let Some(decision) = admission.decision() {
                    extensions.insert(decision.clone());
                }
                if let Some(hold) = admission.hold() {
                    upgrade::attach(extensions, hold);
                }
                return Step::Call(admission, mark);
            }
            Verdict::Wait(waiting) => return Step::Wait(waiting),
            Verdict::Refuse(rejection) => self.turnike.respond(&self.head(request), &rejection),
            Verdict::NoPeer => no_peer_response(),
        };
        if mark.is_none() {
            response.extensions_mut().insert(Refused::ByLayer);
        }
        Step::Respond(Box::new(response))
    }
}

/// Whether a body follows an `OPTIONS` request, which is the only kind where that matters.
#[inline(always)]
fn has_body<B: Body>(request: &Request<B>) -> bool {
    // HTTP/1 announces a body in its headers. Those are surer than a body that another layer has
    // wrapped, which may not know that it is empty.
    let (body, is_unannounced) = (request.body(), request.version() >= Version::HTTP_2);
    request.method() == Method::OPTIONS
        && (body.size_hint().lower() > 0 || (is_unannounced && !body.is_end_stream()))
}

#[inline(always)]
fn peer(extensions: &Extensions) -> Option<Address> {
    let address = |socket: &SocketAddr| socket.ip().into();
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(address(&info.0));
    }
    #[cfg(feature = "tonic")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr().as_ref().map(address);
    }
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<axum::extract::connect_info::MockConnectInfo<SocketAddr>>()
    {
        return Some(address(&info.0));
    }
    extensions.get().map(address)
}

impl<S> Layer<S> for TurnikeLayer {
    type Service = TurnikeService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        TurnikeService { layer: self.clone(), inner }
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
        let Self { layer, inner } = self;
        let has_body = has_body(&request);
        let (shared, head) = (&*layer.turnike.0, layer.head(&request).with_body(has_body));
        // What `step` does for a lone layer, without moving the usual admission through a `Step`.
        let step = if let Some(mark) = stack::alone(shared, &head) {
            let rules = shared.rules.load();
            let verdict = shared.decide(&rules, &head, layer.scope(None));
            if let Verdict::Admit(admission) = &verdict
                && admission.is_plain()
            {
                return ResponseFuture::call_plain(inner, request, admission, mark);
            }
            layer.follow(verdict, Some(mark), &mut request)
        } else {
            layer.step(&mut request, has_body, None)
        };
        match step {
            Step::Call(admission, mark) => ResponseFuture::call(inner, request, admission, mark),
            Step::Respond(response) => ResponseFuture::answered(response),
            // A fresh clone, so that a waiter holds none of the inner service's capacity.
            Step::Wait(waiting) => {
                ResponseFuture::waiting(layer.clone(), inner.clone(), request, has_body, waiting)
            }
        }
    }
}
