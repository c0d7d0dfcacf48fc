//! TLS, on a provider of its own choice so that an app may link others.

use std::{fmt::Display, io, path::Path, sync::Arc};

use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

use super::{Address, Fault, Kind};
use crate::{RedisSettings, SettingsError, settings::invalid};

#[derive(Clone)]
pub(super) struct Tls(TlsConnector);

impl Tls {
    pub(super) fn new(settings: &RedisSettings) -> Result<Self, SettingsError> {
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|_| invalid("url", "TLS is not available"))?
            .with_root_certificates(roots(settings)?);
        let config = match &settings.client_certificate {
            Some((cert_file, key_file)) => {
                let chain = certificates("cert_file", cert_file)?;
                let key = PrivateKeyDer::from_pem_file(key_file)
                    .map_err(unusable("key_file", key_file))?;
                builder.with_client_auth_cert(chain, key).map_err(unusable("key_file", key_file))?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn secure(
        &self,
        address: &Address,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Fault> {
        let failed = |kind, error: &dyn Display| {
            Fault::new(kind, address, format_args!("failed the TLS handshake ({error})"))
        };
        let name =
            ServerName::try_from(host.to_owned()).map_err(|error| failed(Kind::Mistake, &error))?;
        self.0.connect(name, stream).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                failed(Kind::Mistake, &format_args!("{error}; check the host name and `ca_file`"))
            }
            _ => failed(Kind::Broken, &error),
        })
    }
}

fn roots(settings: &RedisSettings) -> Result<RootCertStore, SettingsError> {
    let mut roots = RootCertStore::empty();
    let Some(path) = &settings.ca_file else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let none = invalid("ca_file", "this system has no certificate authorities: set `ca_file`");
        return if roots.is_empty() { Err(none) } else { Ok(roots) };
    };
    for certificate in certificates("ca_file", path)? {
        roots.add(certificate).map_err(unusable("ca_file", path))?;
    }
    Ok(roots)
}

fn certificates(
    setting: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(unusable(setting, path))?;
    if found.is_empty() {
        Err(unusable(setting, path)("it holds no PEM certificate"))
    } else {
        Ok(found)
    }
}

fn unusable<E: Display>(setting: &'static str, path: &Path) -> impl Fn(E) -> SettingsError {
    move |problem| SettingsError::File {
        setting,
        path: path.to_owned(),
        problem: problem.to_string(),
    }
}
