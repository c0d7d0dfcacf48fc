//! The reverse proxy screens each request, identifies its caller, decides it and forwards it.

mod headers;
mod tunnel;

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use turnike::{RequestHead, decide::Hold};

use self::headers::{HopOptions, Peer};
use crate::{
    instance::{FinalVerdict, Instance, LiveSettings},
    messages::{AllowedOrigin, HttpError, is_of_type},
    server::{Handler, RequestGuard},
    settings::UpstreamProtocol,
    upstream::{
        BodyTimeout, ConnectionAuth, Download, SendError, SendMode, SendOptions, Upload, Upstream,
    },
};

/// Each client connection has its own `Proxy`.
pub(crate) struct Proxy {
    instance: Arc<Instance>,
    peer: Peer,
    worker: usize,
    auth: ConnectionAuth,
}

#[derive(Clone, Copy)]
struct RequestContext<'a> {
    /// A request without a body has no upload.
    upload: Option<&'a Upload>,
    live: &'a LiveSettings,
    guard: &'a RequestGuard,
}

/// A response has either the upstream's body or one that the proxy made.
type ProxyBody = Either<Download, Full<Bytes>>;

impl Handler for Proxy {
    type Body = ProxyBody;

    async fn handle(
        &self,
        request: Request<Incoming>,
        guard: &RequestGuard,
    ) -> Response<Self::Body> {
        let live = &*self.instance.live.load_full();
        let origin = AllowedOrigin::of(request.headers(), &live.serve.cors_origins);
        let is_http2 = request.version() == Version::HTTP_2;
        let mut upload = None;
        let mut request = request.map(|body| {
            let body_timeout = || BodyTimeout::for_pace(*live.serve.timeouts.client);
            upload = (!body.is_end_stream())
                .then(|| Upload::new(body, is_http2, body_timeout(), guard.fork()));
        });
        let expects_continue = upload.is_some() && request.headers().contains_key(header::EXPECT);

        let context = RequestContext { upload: upload.as_ref(), live, guard };
        let limited = match upload.as_ref().filter(|_| is_http2) {
            Some(upload) => Box::pin(upload.reading_ahead(self.limit(&mut request, context))).await,
            None => self.limit(&mut request, context).await,
        };
        let mut response = limited.unwrap_or_else(|problem| own(problem.whole()));

        match origin {
            Some(_) if matches!(response.body(), Either::Left(_)) => {
                AllowedOrigin::expose_quota(response.headers_mut())
            }
            Some(origin) => origin.allow(response.headers_mut()),
            None => {}
        }
        // hyper closes a connection whose request body was left unread, without announcing it. A
        // load balancer would then send another client's request into it.
        if !is_http2 && upload.as_ref().is_some_and(|upload| !upload.will_be_read(expects_continue))
        {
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
            auth: ConnectionAuth::default(),
        }
    }

    async fn limit(
        &self,
        request: &mut Request<()>,
        context: RequestContext<'_>,
    ) -> Result<Response<ProxyBody>, HttpError> {
        let RequestContext { upload, live, guard } = context;
        let upstream = live
            .upstream
            .as_ref()
            .ok_or_else(|| HttpError::new(StatusCode::BAD_GATEWAY, "There is no upstream."))?;
        let hop_options = headers::screen(request, &live.identity_headers)?;
        if let Some(caller) = live.identity.verify(request.headers()).await {
            request.extensions_mut().insert(caller);
        }
        let head = RequestHead::of(request, Some(self.peer.address)).with_body(upload.is_some());
        let admission = match self.instance.decide(&head, guard).await {
            FinalVerdict::Admitted(admission) => admission,
            FinalVerdict::Refused(rejection) => {
                return Ok(own(self.instance.turnike.respond(&head, &rejection)));
            }
            FinalVerdict::Undecided(response) => return Ok(own(*response)),
        };
        // The future is boxed, so that a refused request does not carry its size.
        let forwarded =
            Box::pin(self.forward(upstream, request, hop_options, context, admission.hold()));
        let (mut response, may_refund) = match forwarded.await {
            Ok(response) => (response.map(Either::Left), true),
            Err(failure) => (own(upstream.report(&failure).whole()), failure.may_refund()),
        };
        // The response body has its own `Hold`, so the permits stay taken until it ends.
        let admission = if may_refund { admission } else { admission.without_refunds() };
        drop(admission.finish(response.status(), response.headers_mut()));
        Ok(response)
    }

    async fn forward(
        &self,
        upstream: &Upstream,
        request: &mut Request<()>,
        hop_options: HopOptions,
        RequestContext { upload, live, guard }: RequestContext<'_>,
        hold: Option<Hold>,
    ) -> Result<Response<Download>, SendError> {
        if let Some(upload) = upload {
            if guard.may_have_left() {
                Box::pin(upload.catch_up()).await;
            }
            upload.check()?;
        }
        let timeouts = &live.serve.timeouts;
        let upgrade =
            request.extensions_mut().remove::<OnUpgrade>().filter(|_| hop_options.websocket);
        let is_http2 = std::mem::take(request.version_mut()) == Version::HTTP_2;
        let is_grpc =
            is_http2 && is_of_type(request.headers().get(header::CONTENT_TYPE), "application/grpc");
        let mode = match live.serve.upstream_protocol {
            UpstreamProtocol::Auto | UpstreamProtocol::Http2 if is_grpc => SendMode::Grpc,
            UpstreamProtocol::Http2 if upgrade.is_none() => SendMode::Http2,
            _ => SendMode::Http1,
        };

        let fields = request.headers_mut();
        let is_trusted = self.instance.turnike.trusts(self.peer.address);
        headers::add_forwarded(fields, &self.peer, is_trusted, &live.identity_headers);
        if !upstream.preserves_host || !fields.contains_key(header::HOST) {
            fields.insert(header::HOST, upstream.host.clone());
        }
        if hop_options.trailers {
            fields.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        if upgrade.is_some() {
            headers::ask_for_websocket(fields);
        }
        if mode == SendMode::Http1 {
            if is_http2 {
                headers::join_cookies(fields);
            }
            // Without this header, hyper would drop the body of a GET.
            if upload.is_some_and(|upload| upload.size_hint().exact().is_none()) {
                fields.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        if let (Some(upload), SendMode::Grpc) = (upload, mode) {
            upload.set_timeout(BodyTimeout::for_silence(*timeouts.stream));
        }

        let options = SendOptions {
            mode,
            upload,
            hold: hold.as_ref(),
            client: guard.client,
            worker: self.worker,
            bounds: &self.instance.server.bounds,
            auth: &self.auth,
        };
        let mut response = upstream.send(&options, request).await?;
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let upgrade = upgrade.filter(|_| is_switching && headers::is_websocket(response.headers()));
        *response.version_mut() = Version::HTTP_11;
        headers::remove_hop_by_hop(response.headers_mut(), |_| false);
        if let Some(client) = upgrade
            && let Some(connection) = response.body().connection()
        {
            let in_use = connection.allocate(0);
            headers::ask_for_websocket(response.headers_mut());
            let server = (hyper::upgrade::on(&mut response), in_use);
            tokio::spawn(tunnel::carry((client, guard.fork()), server, *timeouts, hold));
        } else if is_switching {
            return Err(SendError::Switched);
        } else if mode != SendMode::Http1 {
            response.body_mut().weigh_on(guard.account());
        }
        Ok(response)
    }
}

fn own(response: Response<Bytes>) -> Response<ProxyBody> {
    response.map(|body| Either::Right(Full::new(body)))
}
