//! Does the TLS handshake. Each one reads the certificates afresh, so renewals need no restart.

use std::{fmt::Display, io, mem, sync::Arc};

use parking_lot::Mutex;
use tokio::{net::TcpStream, task::spawn_blocking};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{self, AlertDescription as Alert, ClientConfig, pki_types::ServerName},
};

use super::{
    certificates::Certificates,
    fault::{Fault, FaultKind},
};
use crate::settings::{RedisSettings, ServerAddress, SettingsError};

pub(super) struct Tls {
    certificates: Arc<Certificates>,
    /// The last usable configuration, and whether the files have been reported unusable since.
    last_good: Mutex<(Arc<ClientConfig>, bool)>,
}

impl Tls {
    pub(super) fn new(settings: &RedisSettings) -> Result<Self, SettingsError> {
        let certificates = Arc::new(Certificates::new(settings)?);
        Ok(Self { last_good: Mutex::new((certificates.read()?, false)), certificates })
    }

    pub(super) async fn secure(
        &self,
        address: &ServerAddress,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Fault> {
        let name = ServerName::try_from(host.to_owned()).map_err(|error| {
            failed(FaultKind::Misconfigured, address, error, "check the host name")
        })?;
        let connector = TlsConnector::from(self.config(address).await);
        connector.connect(name, stream).await.map_err(|error| {
            // A server at `maxclients` hangs up before the handshake, and so cannot say why.
            let hint = "it may have reached its maxclients";
            refusal(address, &error)
                .unwrap_or_else(|| failed(FaultKind::Broken, address, error, hint))
        })
    }

    /// Reads the certificates. Files may be unusable halfway through a renewal, and then the last
    /// good ones stay in use.
    async fn config(&self, address: &ServerAddress) -> Arc<ClientConfig> {
        let certificates = Arc::clone(&self.certificates);
        let read = spawn_blocking(move || certificates.read()).await;
        let (config, has_warned) = &mut *self.last_good.lock();
        match read {
            Ok(Ok(fresh)) => (*config, *has_warned) = (fresh, false),
            Ok(Err(error)) if !mem::replace(has_warned, true) => tracing::warn!(
                target: "turnike",
                "Redis at {address} is reached with the certificates that were read before: {error}"
            ),
            _ => {}
        }
        Arc::clone(config)
    }
}

/// Names the misconfiguration, if `error` means that one side of TLS has refused the other.
pub(super) fn refusal(address: &ServerAddress, error: &io::Error) -> Option<Fault> {
    let mistake = |what: &str| Fault::new(FaultKind::Misconfigured, address, what);
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => match alert {
            Alert::CertificateRequired => mistake("wants a client certificate"),
            // TLS 1.2 has no more specific alert for a missing certificate.
            Alert::HandshakeFailure => {
                mistake("wants a client certificate, or a cipher that is not offered")
            }
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::AccessDenied => {
                mistake(&format!("refused the client certificate ({alert:?}); check `cert_file`"))
            }
            Alert::InternalError => return None,
            _ => mistake(&format!("refused the TLS handshake ({alert:?})")),
        },
        rustls::Error::InvalidCertificate(_) => {
            failed(FaultKind::Misconfigured, address, error, "check the host name and `ca_file`")
        }
        _ => failed(
            FaultKind::Misconfigured,
            address,
            error,
            "check the port, and redis:// or rediss://",
        ),
    })
}

fn failed(kind: FaultKind, address: &ServerAddress, error: impl Display, hint: &str) -> Fault {
    Fault::new(kind, address, format_args!("failed the TLS handshake ({error}); {hint}"))
}
