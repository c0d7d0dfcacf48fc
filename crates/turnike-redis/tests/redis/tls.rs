//! TLS with a private certificate authority.

use std::{fs, path::PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use turnike_core::OnError;
use turnike_redis::RedisSettings;

use crate::support::{GENEROUS, Server, Traffic, assert_counts, complaint, free_port, store};

/// `ca.pem`, and `cert.pem` with `key.pem` for `localhost`.
struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test CA");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert =
            CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        let authority = Self(tempfile::tempdir().unwrap());
        for (name, pem) in [("ca", ca.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())] {
            fs::write(authority.file(name), pem).unwrap();
        }
        authority
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(format!("{name}.pem"))
    }

    /// The server, and its TLS port.
    fn serve(&self, config: &str) -> (Server, u16) {
        let (port, [ca, cert, key]) =
            (free_port(), ["ca", "cert", "key"].map(|name| self.file(name)));
        let files =
            format!("tls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}");
        (Server::with(&format!("tls-port {port}\n{files}\n{config}")), port)
    }

    fn settings(&self, host: &str, port: u16) -> RedisSettings {
        RedisSettings::new(format!("rediss://{host}:{port}"))
            .ca_file(self.file("ca"))
            .timeout(GENEROUS)
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn only_the_named_authority_and_host_are_trusted() {
    let authority = Authority::new();
    let (_server, port) = authority.serve("tls-auth-clients no\nrequirepass pw");
    let traffic =
        Traffic::start(&store(authority.settings(":pw@localhost", port)), OnError::Deny).await;
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert_eq!((counted, unavailable), (admitted, 0));

    let stranger = Authority::new();
    for settings in
        [stranger.settings(":pw@localhost", port), authority.settings(":pw@127.0.0.1", port)]
    {
        let complaint = complaint(settings).await;
        assert!(complaint.contains("check the host name and `ca_file`"), "{complaint}");
    }
    let complaint =
        complaint(RedisSettings::new(format!("redis://localhost:{port}")).timeout(GENEROUS)).await;
    assert!(complaint.contains("rediss://"), "{complaint}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_certificate() {
    let authority = Authority::new();
    let (_server, port) = authority.serve("");
    let settings = authority.settings("localhost", port);
    assert_counts(
        settings.clone().client_certificate(authority.file("cert"), authority.file("key")),
    )
    .await;
    let complaint = complaint(settings).await;
    assert!(complaint.contains("client certificate"), "{complaint}");
}

#[test]
fn files_are_checked_at_the_start() {
    let authority = Authority::new();
    let (settings, file) = (authority.settings("localhost", 1), |name| authority.file(name));
    for (settings, setting) in [
        (settings.clone().ca_file(file("missing")), "ca_file"),
        (settings.clone().ca_file(file("key")), "ca_file"),
        (settings.clone().client_certificate(file("key"), file("key")), "cert_file"),
        (settings.clone().client_certificate(file("ca"), file("key")), "key_file"),
    ] {
        let error = settings.check().unwrap_err();
        assert!(error.setting() == Some(setting) && error.to_string().contains(".pem"), "{error}");
    }
}
