//! The TLS handshake, with the certificates as they are at the time.

use std::{fmt::Display, io, mem, sync::Arc};

use parking_lot::Mutex;
use tokio::{net::TcpStream, task::spawn_blocking};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{self, AlertDescription as Alert, ClientConfig, pki_types::ServerName},
};

use super::{Address, Fault, Kind, certificates::Certificates};
use crate::{RedisSettings, SettingsError};

#[derive(Clone)]
pub(super) struct Tls {
    certificates: Arc<Certificates>,
    last_good: Arc<Mutex<LastGood>>,
}

struct LastGood {
    config: Arc<ClientConfig>,
    /// Whether the files have since become unusable, which is logged once.
    is_stale: bool,
}

impl Tls {
    pub(super) fn new(settings: &RedisSettings) -> Result<Self, SettingsError> {
        let certificates = Certificates::new(settings)?;
        let last_good = LastGood { config: certificates.read()?, is_stale: false };
        Ok(Self { certificates: certificates.into(), last_good: Mutex::new(last_good).into() })
    }

    pub(super) async fn secure(
        &self,
        address: &Address,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Fault> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| failed(Kind::Mistake, address, error, "check the host name"))?;
        let connector = TlsConnector::from(self.config(address).await);
        connector.connect(name, stream).await.map_err(|error| {
            // A server at `maxclients` hangs up before the handshake, and so cannot say why.
            let hint = "it may have reached its maxclients";
            refusal(address, &error).unwrap_or_else(|| failed(Kind::Broken, address, error, hint))
        })
    }

    /// Files that are halfway through a renewal leave the last good ones in use.
    async fn config(&self, address: &Address) -> Arc<ClientConfig> {
        let certificates = Arc::clone(&self.certificates);
        let read = spawn_blocking(move || certificates.read()).await;
        let mut last_good = self.last_good.lock();
        match read {
            Ok(Ok(config)) => *last_good = LastGood { config, is_stale: false },
            Ok(Err(error)) if !mem::replace(&mut last_good.is_stale, true) => tracing::warn!(
                target: "turnike",
                "Redis at {address} is reached with the certificates that were read before: {error}"
            ),
            _ => {}
        }
        Arc::clone(&last_good.config)
    }
}

/// The mistake, if either side of TLS has refused the other.
pub(super) fn refusal(address: &Address, error: &io::Error) -> Option<Fault> {
    let mistake = |what: &str| Fault::new(Kind::Mistake, address, what);
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => match alert {
            Alert::CertificateRequired => mistake("wants a client certificate"),
            // All that TLS 1.2 has to say of a missing certificate.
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
            failed(Kind::Mistake, address, error, "check the host name and `ca_file`")
        }
        _ => failed(Kind::Mistake, address, error, "check the port, and redis:// or rediss://"),
    })
}

fn failed(kind: Kind, address: &Address, error: impl Display, hint: &str) -> Fault {
    Fault::new(kind, address, format_args!("failed the TLS handshake ({error}); {hint}"))
}
