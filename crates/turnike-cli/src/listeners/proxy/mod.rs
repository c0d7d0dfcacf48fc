//! The reverse proxy. A request is screened, identified, decided and forwarded.

mod headers;
mod tunnel;

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use turnike::{RequestHead, decide::Hold};

use self::headers::{Peer, Wishes};
use crate::{
    instance::{Instance, Live, Outcome},
    messages::{AllowedOrigin, Problem, is_of_type},
    server::{Busy, Handler},
    settings::UpstreamProtocol,
    upstream::{Call, Download, Failure, Login, Manner, Patience, Upload, Upstream},
};

/// The proxy for one connection.
pub(crate) struct Proxy {
    instance: Arc<Instance>,
    peer: Peer,
    worker: usize,
    login: Login,
}

/// What goes with a request's head through the proxy.
#[derive(Clone, Copy)]
struct Passage<'a> {
    /// `None` if the request has no body.
    upload: Option<&'a Upload>,
    live: &'a Live,
    busy: &'a Busy,
}

/// The upstream's body, or the binary's own.
type Content = Either<Download, Full<Bytes>>;

impl Handler for Proxy {
    type Body = Content;

    async fn handle(&self, request: Request<Incoming>, busy: &Busy) -> Response<Self::Body> {
        let live = &*self.instance.live.load_full();
        let origin = AllowedOrigin::of(request.headers(), &live.serve.cors_origins);
        let is_http2 = request.version() == Version::HTTP_2;
        let mut upload = None;
        let mut request = request.map(|body| {
            let patience = || Patience::for_pace(*live.serve.timeouts.client);
            upload = (!body.is_end_stream())
                .then(|| Upload::new(body, is_http2, patience(), busy.fork()));
        });
        let awaits_consent = upload.is_some() && request.headers().contains_key(header::EXPECT);

        let passage = Passage { upload: upload.as_ref(), live, busy };
        let limited = match upload.as_ref().filter(|_| is_http2) {
            Some(upload) => Box::pin(upload.reading_ahead(self.limit(&mut request, passage))).await,
            None => self.limit(&mut request, passage).await,
        };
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
        if !is_http2 && upload.as_ref().is_some_and(|upload| !upload.will_be_read(awaits_consent)) {
            response
                .headers_mut()
                .entry(header::CONNECTION)
                .or_insert(HeaderValue::from_static("close"));
        }
        response
    }
}

impl Proxy {
    pub(crate) fn new(instance: &Arc<Instance>, peer: IpAddr, is_tls: bool, worker: usize) -> Self {
        Self {
            instance: Arc::clone(instance),
            peer: Peer::new(peer, is_tls),
            worker,
            login: Login::default(),
        }
    }

    async fn limit(
        &self,
        request: &mut Request<()>,
        passage: Passage<'_>,
    ) -> Result<Response<Content>, Problem> {
        let Passage { upload, live, busy } = passage;
        let upstream = live
            .upstream
            .as_ref()
            .ok_or_else(|| Problem::new(StatusCode::BAD_GATEWAY, "There is no upstream."))?;
        let wishes = headers::screen(request, &live.deciding)?;
        if let Some(caller) = live.identity.verify(request.headers()).await {
            request.extensions_mut().insert(caller);
        }
        let head = RequestHead::of(request, Some(self.peer.address)).with_body(upload.is_some());
        let admission = match self.instance.decide(&head, busy).await {
            Outcome::Admitted(admission) => admission,
            Outcome::Refused(rejection) => {
                return Ok(own(self.instance.turnike.respond(&head, &rejection)));
            }
            Outcome::Undecided(response) => return Ok(own(*response)),
        };
        // Boxed, so that a refused request does not carry its size.
        let forwarded =
            Box::pin(self.forward(upstream, request, wishes, passage, admission.hold()));
        let (mut response, may_refund) = match forwarded.await {
            Ok(response) => (response.map(Either::Left), true),
            Err(failure) => (own(upstream.report(&failure).whole()), failure.may_refund()),
        };
        // The upstream's body has a hold of its own.
        let admission = if may_refund { admission } else { admission.without_refunds() };
        drop(admission.finish(response.status(), response.headers_mut()));
        Ok(response)
    }

    async fn forward(
        &self,
        upstream: &Upstream,
        request: &mut Request<()>,
        wishes: Wishes,
        Passage { upload, live, busy }: Passage<'_>,
        hold: Option<Hold>,
    ) -> Result<Response<Download>, Failure> {
        if let Some(upload) = upload {
            if busy.may_have_left() {
                Box::pin(upload.catch_up()).await;
            }
            upload.check()?;
        }
        let timeouts = &live.serve.timeouts;
        let upgrade = request.extensions_mut().remove::<OnUpgrade>().filter(|_| wishes.websocket);
        let is_http2 = std::mem::take(request.version_mut()) == Version::HTTP_2;
        let is_grpc =
            is_http2 && is_of_type(request.headers().get(header::CONTENT_TYPE), "application/grpc");
        let manner = match live.serve.upstream_protocol {
            UpstreamProtocol::Auto | UpstreamProtocol::Http2 if is_grpc => Manner::Grpc,
            UpstreamProtocol::Http2 if upgrade.is_none() => Manner::Http2,
            _ => Manner::Http1,
        };

        let fields = request.headers_mut();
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
            if upload.is_some_and(|upload| upload.size_hint().exact().is_none()) {
                fields.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        if let (Some(upload), Manner::Grpc) = (upload, manner) {
            upload.set_patience(Patience::for_silence(*timeouts.stream));
        }

        let call = Call {
            manner,
            upload,
            hold: hold.as_ref(),
            client: busy.client,
            worker: self.worker,
            bounds: &self.instance.server.bounds,
            login: &self.login,
        };
        let mut response = upstream.send(&call, request).await?;
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let upgrade = upgrade.filter(|_| is_switching && headers::is_websocket(response.headers()));
        *response.version_mut() = Version::HTTP_11;
        headers::remove_hop_by_hop(response.headers_mut(), |_| false);
        if let Some(client) = upgrade
            && let Some(connection) = response.body().connection()
        {
            let in_use = connection.charge(0);
            headers::ask_for_websocket(response.headers_mut());
            let server = (hyper::upgrade::on(&mut response), in_use);
            tokio::spawn(tunnel::carry((client, busy.fork()), server, *timeouts, hold));
        } else if is_switching {
            return Err(Failure::Switched);
        } else if manner != Manner::Http1 {
            response.body_mut().weigh_on(busy.holding());
        }
        Ok(response)
    }
}

fn own(response: Response<Bytes>) -> Response<Content> {
    response.map(|body| Either::Right(Full::new(body)))
}
