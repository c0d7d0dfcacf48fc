//! Reads certificates into a TLS configuration. The configuration names its own crypto provider, so
//! that an app may link others.

use std::{
    fmt::Display,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::settings::{RedisSettings, SettingsError, invalid};

/// The largest PEM file that is read, many times the size of a system's bundle of authorities.
const MAX_PEM_BYTES: u64 = 4 << 20;

/// Where the certificates come from.
pub(super) struct Certificates {
    authorities: Authorities,
    client: Option<(PathBuf, PathBuf)>,
}

enum Authorities {
    /// The system's authorities are read only once, because they are hundreds of files.
    System(Arc<RootCertStore>),
    File(PathBuf),
}

impl Certificates {
    pub(super) fn new(settings: &RedisSettings) -> Result<Self, SettingsError> {
        let authorities = match &settings.ca_file {
            Some(path) => Authorities::File(path.clone()),
            None => Authorities::System(system_roots()?.into()),
        };
        Ok(Self { authorities, client: settings.client_certificate.clone() })
    }

    /// Reads the files as they are now.
    pub(super) fn read(&self) -> Result<Arc<ClientConfig>, SettingsError> {
        let roots = match &self.authorities {
            Authorities::System(roots) => Arc::clone(roots),
            Authorities::File(path) => roots_in(path)?.into(),
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|_| invalid("url", "TLS is not available"))?
            .with_root_certificates(roots);
        let config = match &self.client {
            Some((cert_file, key_file)) => {
                let chain = certificates("cert_file", cert_file)?;
                let key = PrivateKeyDer::from_pem_slice(&read_pem("key_file", key_file)?)
                    .map_err(unusable("key_file", key_file))?;
                builder.with_client_auth_cert(chain, key).map_err(unusable("key_file", key_file))?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(config.into())
    }
}

fn system_roots() -> Result<RootCertStore, SettingsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let none = invalid("ca_file", "this system has no certificate authorities: set `ca_file`");
    if roots.is_empty() { Err(none) } else { Ok(roots) }
}

fn roots_in(path: &Path) -> Result<RootCertStore, SettingsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates("ca_file", path)? {
        roots.add(certificate).map_err(unusable("ca_file", path))?;
    }
    Ok(roots)
}

fn certificates(
    setting: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read_pem(setting, path)?).collect();
    if found.as_ref().is_ok_and(Vec::is_empty) {
        return Err(unusable(setting, path)("it holds no PEM certificate"));
    }
    found.map_err(unusable(setting, path))
}

fn read_pem(setting: &'static str, path: &Path) -> Result<Vec<u8>, SettingsError> {
    let mut bytes = Vec::new();
    let length = File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES + 1).read_to_end(&mut bytes))
        .map_err(unusable(setting, path))?;
    if length as u64 > MAX_PEM_BYTES {
        return Err(unusable(setting, path)("it is over the limit of 4 MiB"));
    }
    Ok(bytes)
}

fn unusable<E: Display>(setting: &'static str, path: &Path) -> impl Fn(E) -> SettingsError {
    move |problem| SettingsError::File {
        setting,
        path: path.to_owned(),
        problem: problem.to_string(),
    }
}
