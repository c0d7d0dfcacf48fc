//! The reverse proxy. A request is screened, identified, decided and forwarded.

mod body;
mod exchange;
mod headers;
mod link;
mod pool;
mod tunnel;
mod upstream;

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body::Body;
use http_body_util::{BodyExt, Either, Full};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use parking_lot::Mutex;
use tokio::time::Instant;
use turnike::{RequestHead, decide::Hold};

pub(crate) use self::upstream::Upstream;
use self::{
    body::{Download, Patience, Progress, Turn, Upload},
    exchange::Failure,
    headers::{Peer, Wishes},
    upstream::{Answer, Manner},
};
use crate::{
    cors::AllowedOrigin,
    problem::Problem,
    serve::{Instance, Live, Outcome},
    server::{Activity, Handler},
    settings::{Timeouts, UpstreamProtocol},
};

/// The proxy for one connection.
pub(crate) struct Proxy {
    instance: Arc<Instance>,
    peer: Peer,
    worker: usize,
}

/// What became of a request's body.
struct Passage {
    /// Until it is forwarded.
    body: Option<Incoming>,
    /// From then on.
    progress: Option<Arc<Mutex<Progress>>>,
}

/// The largest refused body that is read to keep its connection.
const MAX_DISCARDED: u64 = 64 * 1024;

/// The upstream's body, or the binary's own.
type Content = Either<Download, Full<Bytes>>;

impl Handler for Proxy {
    type Body = Content;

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
        let mut passage = Passage { body, progress: None };

        let limited = self.limit(Request::from_parts(head, ()), &mut passage, live, activity).await;
        let mut response = limited.unwrap_or_else(|problem| own(problem.whole()));

        match origin {
            Some(_) if matches!(response.body(), Either::Left(_)) => {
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
                .progress
                .is_some_and(|it| it.lock().turn == Turn::Upstream { has_all: true });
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
        peer: SocketAddr,
        is_tls: bool,
        worker: usize,
    ) -> Self {
        Self { instance: Arc::clone(instance), peer: Peer::new(peer.ip(), is_tls), worker }
    }

    async fn limit(
        &self,
        mut request: Request<()>,
        passage: &mut Passage,
        live: &Live,
        activity: &Arc<Activity>,
    ) -> Result<Response<Content>, Problem> {
        let wishes = headers::screen(&mut request, &live.deciding)?;
        if let Some(caller) = live.identity.verify(request.headers()).await {
            request.extensions_mut().insert(caller);
        }
        let head =
            RequestHead::of(&request, Some(self.peer.address)).with_body(passage.body.is_some());
        let admission = match self.instance.decide(&head, activity).await {
            Outcome::Admitted(admission) => admission,
            Outcome::Refused(rejection) => {
                return Ok(own(self.instance.turnike.respond(&head, &rejection)));
            }
            Outcome::Undecided(response) => return Ok(own(*response)),
        };
        // Boxed, so that a refused request does not carry its size.
        let forwarded =
            Box::pin(self.forward(request, passage, wishes, live, activity, admission.hold()));
        let mut response = match forwarded.await {
            Ok(response) => response.map(Either::Left),
            Err(problem) => own(problem.whole()),
        };
        // The upstream's body has a hold of its own.
        drop(admission.finish(response.status(), response.headers_mut()));
        Ok(response)
    }

    async fn forward(
        &self,
        request: Request<()>,
        passage: &mut Passage,
        wishes: Wishes,
        live: &Live,
        activity: &Arc<Activity>,
        hold: Option<Hold>,
    ) -> Result<Response<Download>, Problem> {
        let upstream = live
            .upstream
            .as_ref()
            .ok_or_else(|| Problem::new(StatusCode::BAD_GATEWAY, "There is no upstream."))?;
        let timeouts = &live.serve.timeouts;
        let (mut head, ()) = request.into_parts();
        let body = passage.body.take();
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| wishes.websocket);
        let is_http2 = std::mem::take(&mut head.version) == Version::HTTP_2;
        let is_grpc = is_http2 && headers::has_content_type(&head.headers, "application/grpc");
        let manner = match live.serve.upstream_protocol {
            UpstreamProtocol::Auto | UpstreamProtocol::Http2 if is_grpc => Manner::Grpc,
            UpstreamProtocol::Http2 if upgrade.is_none() => Manner::Http2,
            _ => Manner::Http1,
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
        if manner == Manner::Http1 {
            if is_http2 {
                headers::join_cookies(fields);
            }
            // Without this, hyper would drop the body of a GET.
            if body.as_ref().is_some_and(|body| body.size_hint().exact().is_none()) {
                fields.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        let patience = match manner == Manner::Grpc {
            true => Patience::for_silence(*timeouts.stream),
            false => Patience::for_pace(*timeouts.client),
        };
        let body =
            body.map(|body| Upload::new(body, patience, activity.begin())).unwrap_or_default();
        passage.progress = body.progress();

        let sent = upstream
            .send(self.worker, manner, Request::from_parts(head, body), hold.as_ref())
            .await;
        let Answer { mut response, stream } = sent.map_err(|failure| upstream.report(failure))?;
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let upgrade = upgrade.filter(|_| is_switching && headers::is_websocket(response.headers()));
        *response.version_mut() = Version::HTTP_11;
        headers::remove_hop_by_hop(response.headers_mut(), |_| false);
        if let Some(client) = upgrade {
            headers::ask_for_websocket(response.headers_mut());
            let server = hyper::upgrade::on(&mut response);
            tokio::spawn(tunnel::carry(
                client,
                server,
                Arc::clone(activity),
                *timeouts,
                hold.clone(),
            ));
        } else if is_switching {
            return Err(upstream.report(Failure::Broken(
                "it switched to a protocol that was not asked for".into(),
            )));
        }
        let is_stream =
            is_grpc || headers::has_content_type(response.headers(), "text/event-stream");
        let patience =
            Patience::for_silence(if is_stream { *timeouts.stream } else { *timeouts.upstream });
        let progress = passage.progress.clone();
        if let Some(progress) = &progress {
            progress.lock().downloaded = Some(Instant::now());
        }
        Ok(response.map(|body| Download {
            body,
            patience,
            progress,
            has_ended: false,
            _hold: hold,
            _stream: stream,
        }))
    }
}

fn own(response: Response<Bytes>) -> Response<Content> {
    response.map(|body| Either::Right(Full::new(body)))
}
