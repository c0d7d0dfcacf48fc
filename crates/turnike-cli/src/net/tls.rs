//! TLS is set up here, both for serving clients and for connecting to other servers.

use std::{path::Path, sync::Arc};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use turnike::file::read_bytes;

use crate::{
    error::{Error, Result, ResultExt},
    settings::TlsSettings,
};

/// This limit is many times the size of a system's whole CA bundle.
const MAX_PEM_BYTES: usize = 4 << 20;

/// Reads a PEM file, and strips any BOM, which would hide its first line.
pub(crate) fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_bytes(path, MAX_PEM_BYTES)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

pub(crate) fn acceptor(TlsSettings { cert_file, key_file }: &TlsSettings) -> Result<TlsAcceptor> {
    let chain = certificates(cert_file)?;
    let key = PrivateKeyDer::from_pem_slice(&read_pem(key_file)?)
        .context(|| format!("cannot read a private key from {}", key_file.display()))?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .context(|| format!("cannot use {} with {}", key_file.display(), cert_file.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Trusts the authorities in `ca_file`, or the system's without one.
pub(crate) fn client(ca_file: Option<&Path>) -> Result<ClientConfig> {
    let authorities = match ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    if roots.is_empty() {
        return Err(Error::Failed(match ca_file {
            Some(path) => format!("{} holds no usable certificate", path.display()),
            None => "this system has no root certificates: install ca-certificates, or set SSL_CERT_FILE".into(),
        }));
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .context(|| "cannot set up TLS")?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(&read_pem(path)?)
        .collect::<Result<Vec<_>, _>>()
        .context(|| format!("cannot read certificates from {}", path.display()))?;
    if certificates.is_empty() {
        return Err(Error::Failed(format!("{} holds no PEM certificate", path.display())));
    }
    Ok(certificates)
}
