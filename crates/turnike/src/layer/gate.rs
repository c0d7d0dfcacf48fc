//! What a layer does before and after the service inside it, whichever framework it is in.

use std::{
    mem,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use http::{Extensions, HeaderMap, Request, Response, StatusCode, header};

use super::upgrade;
use crate::{
    Rejection, RequestHead, Turnike,
    decide::{
        Admission, Hold, Input, LayerRoutes, Ledger, Scope, Verdict, WaitResult, Waiting,
        no_peer_response,
    },
    request::Address,
};

/// A lone layer is made once and put around one service. After any further use, a request may pass
/// two layers, which must then keep a [`Ledger`] in it. That allocates, so a lone layer does not.
/// An axum router always clones its layers.
const USES_OF_A_LONE_LAYER: usize = 2;

#[derive(Clone, Debug)]
pub(super) struct Gate {
    pub(super) turnike: Turnike,
    pub(super) policy: Option<Arc<str>>,
    pub(super) routes: Option<Arc<LayerRoutes>>,
    pub(super) peer: Option<Address>,
}

/// What the layer does next with a request.
pub(super) enum NextStep {
    Call(Pass),
    Respond(Box<Response<Bytes>>),
    Wait(Waiting),
}

/// A request that the layer has let through.
pub(super) struct Pass {
    admission: Admission,
    gives_back: bool,
    /// A copy of the request's head, if `on_rejected` may have to see a handler's rejection.
    head: Option<Box<(Gate, Request<()>)>>,
}

/// Marks a refusal, whose quota headers are final, for the layers outside.
#[derive(Clone)]
pub(super) enum Refused {
    /// A layer refused the request, so it never ran.
    ByLayer,
    /// A handler refused the request. The rejection stays here until `on_rejected` has seen it.
    ByHandler(Option<Rejection>),
}

impl Gate {
    /// Notes that the layer was made, cloned or put around a service.
    pub(super) fn note_use(&self) {
        if !self.may_be_stacked() {
            self.turnike.0.uses.layer_uses.fetch_add(1, Relaxed);
        }
    }

    #[inline]
    fn may_be_stacked(&self) -> bool {
        self.turnike.0.uses.layer_uses.load(Relaxed) > USES_OF_A_LONE_LAYER
    }

    #[inline]
    fn head<'a, B>(&self, request: &'a Request<B>) -> RequestHead<'a> {
        RequestHead::from_peer(request, self.peer.or_else(|| peer(request.extensions())))
    }

    /// Decides a request, for the first time or after it has `waited`.
    #[inline]
    pub(super) fn step<B>(
        &self,
        request: &mut Request<B>,
        has_body: bool,
        waited: Option<WaitResult>,
    ) -> NextStep {
        let (instance, may_be_stacked) = (&*self.turnike.0, self.may_be_stacked());
        // A policy layer keeps its charges when an inner layer refuses. What it guards, such as
        // authentication, has run, and free tries would let a client guess keys.
        let gives_back = self.policy.is_none() && instance.uses.layers.load(Relaxed) > 1;
        let scope =
            Scope { policy: self.policy.as_deref(), routes: self.routes.as_deref(), gives_back };
        let outer = may_be_stacked.then(|| request.extensions_mut().get_mut().map(mem::take));
        let mut ledger: Ledger = outer.flatten().unwrap_or_default();
        let head = self.head(request).with_body(has_body);
        let input = Input::Request(&head, scope);
        let verdict = match waited {
            None => instance.pipeline.decide(&input, &mut ledger, None),
            Some(waited) => instance.pipeline.resume(&input, &mut ledger, waited),
        };
        let mut response = match verdict {
            Verdict::Admit(admission) => {
                let shapes_handlers = instance.pipeline.hooks.on_rejected.is_some()
                    && instance.uses.has_limiter.load(Relaxed);
                let head = shapes_handlers.then(|| Box::new((self.clone(), copy_head(request))));
                let extensions = request.extensions_mut();
                if may_be_stacked {
                    *extensions.get_or_insert_default() = ledger;
                }
                if let Some(decision) = admission.decision() {
                    extensions.insert(decision.clone());
                }
                if let Some(hold) = admission.hold() {
                    upgrade::attach(extensions, hold);
                }
                return NextStep::Call(Pass { admission, gives_back, head });
            }
            Verdict::Wait(waiting) => {
                if may_be_stacked {
                    request.extensions_mut().insert(ledger);
                }
                return NextStep::Wait(waiting);
            }
            Verdict::Refuse(rejection) => self.turnike.respond(&head, &rejection),
            Verdict::NoPeer => no_peer_response(),
        };
        response.extensions_mut().insert(Refused::ByLayer);
        NextStep::Respond(Box::new(response))
    }
}

impl Pass {
    #[cfg(feature = "actix")]
    pub(super) fn decision(&self) -> Option<&crate::Decision> {
        self.admission.decision()
    }

    /// Finishes the request with the inner service's response, which may be one of our refusals.
    #[inline]
    pub(super) fn finish(
        &mut self,
        refused: Option<&Refused>,
        status: StatusCode,
        headers: &mut HeaderMap,
    ) -> Option<Hold> {
        match refused {
            None => self.admission.finish_in_place(status, headers),
            Some(Refused::ByHandler(_)) => {
                self.admission.finish_in_place(status, &mut HeaderMap::new())
            }
            Some(Refused::ByLayer) => {
                self.admission.abandon(self.gives_back);
                None
            }
        }
    }

    /// Releases the permits of a request whose service failed.
    pub(super) fn fail(&mut self) {
        self.admission.abandon(false);
    }

    /// Shows a handler's refusal to `on_rejected`, unless that has seen it or the handler has made
    /// another kind of response from it. Returns the new body, if the hook has changed the body.
    pub(super) fn reshape(
        &mut self,
        refused: &Refused,
        response: &mut http::response::Parts,
    ) -> Option<Bytes> {
        let (Refused::ByHandler(Some(rejection)), (gate, request)) = (refused, *self.head.take()?)
        else {
            return None;
        };
        let (usual, body) = rejection.response().into_parts();
        let is_usual =
            response.headers.get(header::CONTENT_TYPE) == usual.headers.get(header::CONTENT_TYPE);
        let hook = gate.turnike.0.pipeline.hooks.on_rejected.as_ref().filter(|_| is_usual)?;
        let was_compressed = response.headers.contains_key(header::CONTENT_ENCODING);
        let shown = Response::from_parts(mem::replace(response, usual), body.clone());
        let (head, reshaped) = hook(&gate.head(&request), rejection, shown).into_parts();
        *response = head;
        response.extensions.insert(Refused::ByHandler(None));
        (reshaped != body).then(|| {
            // These headers described the body that is replaced.
            response.headers.remove(header::CONTENT_LENGTH);
            was_compressed.then(|| response.headers.remove(header::CONTENT_ENCODING));
            reshaped
        })
    }
}

/// The response to a rejection that a handler returns.
#[cfg(any(feature = "axum", feature = "actix"))]
pub(super) fn handler_response(rejection: Rejection) -> Response<Bytes> {
    let mut response = rejection.response();
    response.extensions_mut().insert(Refused::ByHandler(Some(rejection)));
    response
}

fn copy_head<B>(request: &Request<B>) -> Request<()> {
    let mut copy = Request::new(());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    (*copy.headers_mut(), *copy.extensions_mut()) =
        (request.headers().clone(), request.extensions().clone());
    copy
}

#[inline]
fn peer(extensions: &Extensions) -> Option<Address> {
    let address = |socket: &SocketAddr| socket.ip().into();
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<::axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(address(&info.0));
    }
    #[cfg(feature = "tonic")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr().as_ref().map(address);
    }
    #[cfg(feature = "axum")]
    if let Some(info) =
        extensions.get::<::axum::extract::connect_info::MockConnectInfo<SocketAddr>>()
    {
        return Some(address(&info.0));
    }
    extensions.get().map(address)
}
