//! The reverse proxy. A request is screened, identified, decided by the layer, and forwarded.

mod body;
mod headers;
mod pool;
mod tunnel;
mod upstream;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body::Body;
use http_body_util::{BodyExt, Either, Full};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use parking_lot::Mutex;
use tower::{Layer, Service, service_fn};
use turnike::{TurnikeLayer, layer::ResponseBody};

pub(crate) use self::upstream::Upstream;
use self::{
    body::{Download, Patience, Turn, Upload},
    headers::{Peer, Wishes},
    upstream::{Answer, Failure},
};
use crate::{
    cors::AllowedOrigin,
    endpoint::Protocol,
    problem::Problem,
    serve::{Instance, Live},
    server::{Activity, Handler},
    settings::{Timeouts, UpstreamProtocol},
};

/// The proxy for one connection.
pub(crate) struct Proxy {
    instance: Arc<Instance>,
    layer: TurnikeLayer,
    peer: Peer,
    worker: usize,
}

/// What became of a request. Its body stays here, since the layer drops a request that it refuses.
struct Passage {
    /// Until it is forwarded.
    body: Option<Incoming>,
    /// From then on.
    turn: Option<Arc<Mutex<Turn>>>,
    is_answered_by_upstream: bool,
}

/// The largest refused body that is read to keep its connection.
const MAX_DISCARDED: u64 = 64 * 1024;

type OrOwn<B> = Either<B, Full<Bytes>>;

impl Handler for Proxy {
    type Body = OrOwn<ResponseBody<OrOwn<Download>>>;

    async fn handle(
        &self,
        request: Request<Incoming>,
        activity: &Arc<Activity>,
    ) -> Response<Self::Body> {
        let live = &*self.instance.live.load_full();
        let origin = AllowedOrigin::of(request.headers(), &live.serve.cors_origins);
        let (head, body) = request.into_parts();
        let body = Some(body).filter(|body| !body.is_end_stream());
        let has_http1_body = body.is_some() && head.version != Version::HTTP_2;
        let awaits_consent = has_http1_body && head.headers.contains_key(header::EXPECT);
        let passage = Mutex::new(Passage { body, turn: None, is_answered_by_upstream: false });

        let limited = self.limit(Request::from_parts(head, ()), &passage, live, activity).await;
        let passage = passage.into_inner();
        let mut response = limited.map_or_else(
            |problem| problem.response().map(Either::Right),
            |it| it.map(Either::Left),
        );

        match origin {
            Some(_) if passage.is_answered_by_upstream => {
                AllowedOrigin::expose_quota(response.headers_mut())
            }
            Some(origin) => origin.allow(response.headers_mut()),
            None => {}
        }
        // hyper closes a connection whose request was left unread, without saying so. A load
        // balancer would then send somebody else's request into it.
        if has_http1_body && !passage.will_be_read(awaits_consent, &live.serve.timeouts, activity) {
            response
                .headers_mut()
                .entry(header::CONNECTION)
                .or_insert(HeaderValue::from_static("close"));
        }
        response
    }
}

impl Passage {
    /// Whether the body has been read to its end, or is small and is now read and dropped.
    fn will_be_read(
        self,
        awaits_consent: bool,
        timeouts: &Timeouts,
        activity: &Arc<Activity>,
    ) -> bool {
        let Some(body) = self.body else {
            return self
                .turn
                .is_some_and(|turn| matches!(*turn.lock(), Turn::Upstream { has_all: true, .. }));
        };
        if awaits_consent || body.size_hint().exact().is_none_or(|size| size > MAX_DISCARDED) {
            return false;
        }
        let mut body = Upload::new(body, Patience::for_pace(*timeouts.client), activity.begin());
        tokio::spawn(async move { while let Some(Ok(_)) = body.frame().await {} });
        true
    }
}

impl Proxy {
    pub(crate) fn new(
        instance: &Arc<Instance>,
        layer: &TurnikeLayer,
        peer: SocketAddr,
        is_tls: bool,
        worker: usize,
    ) -> Self {
        Self {
            instance: Arc::clone(instance),
            layer: layer.with_peer(peer),
            peer: Peer::new(peer.ip(), is_tls),
            worker,
        }
    }

    async fn limit(
        &self,
        mut request: Request<()>,
        passage: &Mutex<Passage>,
        live: &Live,
        activity: &Arc<Activity>,
    ) -> Result<Response<ResponseBody<OrOwn<Download>>>, Problem> {
        let wishes = headers::screen(&mut request, &live.deciding)?;
        if let Some(caller) = live.identity.verify(request.headers()).await {
            request.extensions_mut().insert(caller);
        }
        // Boxed, so that a refused request does not carry its size.
        let forward = service_fn(move |request| {
            Box::pin(async move {
                Ok::<_, Infallible>(
                    match self.forward(request, passage, wishes, live, activity).await {
                        Ok(response) => response.map(Either::Left),
                        Err(problem) => problem.response().map(Either::Right),
                    },
                )
            })
        });
        let Ok(response) = self.layer.layer(forward).call(request).await;
        Ok(response)
    }

    async fn forward(
        &self,
        request: Request<()>,
        passage: &Mutex<Passage>,
        wishes: Wishes,
        live: &Live,
        activity: &Arc<Activity>,
    ) -> Result<Response<Download>, Problem> {
        let upstream = live
            .upstream
            .as_ref()
            .ok_or_else(|| Problem::new(StatusCode::BAD_GATEWAY, "There is no upstream."))?;
        let timeouts = &live.serve.timeouts;
        let (mut head, ()) = request.into_parts();
        let body = passage.lock().body.take();
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| wishes.websocket);
        let is_http2 = std::mem::take(&mut head.version) == Version::HTTP_2;
        let is_grpc = is_http2 && headers::has_content_type(&head.headers, "application/grpc");
        let protocol = match live.serve.upstream_protocol {
            UpstreamProtocol::Auto if is_grpc => Protocol::Http2,
            UpstreamProtocol::Http2 if upgrade.is_none() => Protocol::Http2,
            _ => Protocol::Http1,
        };

        let fields = &mut head.headers;
        let is_trusted = self.instance.turnike.trusts(self.peer.address);
        headers::add_forwarded(fields, &self.peer, is_trusted, &live.deciding);
        if !upstream.preserves_host || !fields.contains_key(header::HOST) {
            fields.insert(header::HOST, upstream.host.clone());
        }
        if wishes.trailers {
            fields.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        if upgrade.is_some() {
            headers::ask_for_websocket(fields);
        }
        if protocol == Protocol::Http1 {
            if is_http2 {
                headers::join_cookies(fields);
            }
            // Without this, hyper would drop the body of a GET.
            if body.as_ref().is_some_and(|body| body.size_hint().exact().is_none()) {
                fields.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        let patience = match is_grpc && protocol == Protocol::Http2 {
            true => Patience::for_silence(*timeouts.stream),
            false => Patience::for_pace(*timeouts.client),
        };
        let body =
            body.map(|body| Upload::new(body, patience, activity.begin())).unwrap_or_default();
        passage.lock().turn = body.turn();

        let sent = upstream.send(self.worker, protocol, Request::from_parts(head, body)).await;
        let Answer { mut response, stream } = sent.map_err(|failure| upstream.report(failure))?;
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let upgrade = upgrade.filter(|_| is_switching && headers::is_websocket(response.headers()));
        *response.version_mut() = Version::HTTP_11;
        headers::remove_hop_by_hop(response.headers_mut(), |_| false);
        if let Some(client) = upgrade {
            headers::ask_for_websocket(response.headers_mut());
            let server = hyper::upgrade::on(&mut response);
            tokio::spawn(tunnel::carry(client, server, Arc::clone(activity), *timeouts));
        } else if is_switching {
            return Err(upstream.report(Failure::Broken(
                "it switched to a protocol that was not asked for".into(),
            )));
        }
        passage.lock().is_answered_by_upstream = true;
        let is_stream =
            is_grpc || headers::has_content_type(response.headers(), "text/event-stream");
        let patience =
            Patience::for_silence(if is_stream { *timeouts.stream } else { *timeouts.upstream });
        Ok(response.map(|body| Download { body, patience, _stream: stream }))
    }
}
