//! TLS with a private certificate authority.

use std::{fs, path::PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use turnike_core::{HOUR, Limit, OnError};
use turnike_redis::RedisSettings;

use crate::support::{
    GENEROUS, Log, Server, Traffic, assert_counts, complaint, eventually, free_port, store, strict,
};

/// `ca.pem`, and `cert.pem` with `key.pem` for one host.
struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        Self::of("localhost")
    }

    fn of(host: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, format!("Test CA {}", fastrand::u64(..)));
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        let authority = Self(tempfile::tempdir().unwrap());
        for (name, pem) in [("ca", ca.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())] {
            fs::write(authority.file(name), pem).unwrap();
        }
        authority
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(format!("{name}.pem"))
    }

    fn copy_from(&self, other: &Self, names: &[&str]) {
        for name in names {
            fs::copy(other.file(name), self.file(name)).unwrap();
        }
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
    let (authority, stranger) = (Authority::new(), Authority::new());
    for version in ["TLSv1.2", "TLSv1.3"] {
        let (_server, port) = authority.serve(&format!("tls-protocols {version}"));
        let settings = authority.settings("localhost", port);
        let signed_by =
            |it: &Authority| settings.clone().client_certificate(it.file("cert"), it.file("key"));
        assert_counts(signed_by(&authority)).await;
        // The server's alert races with the client's first command.
        for _ in 0..10 {
            let missing = complaint(settings.clone()).await;
            assert!(missing.contains("wants a client certificate"), "{version}: {missing}");
            let refused = complaint(signed_by(&stranger)).await;
            assert!(refused.contains("refused the client certificate"), "{version}: {refused}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn renewed_files_serve_the_next_connection_and_unusable_ones_do_not() {
    let (log, [own, servers, renewed]) = (Log::capture(), ["127.0.0.1"; 3].map(Authority::of));
    own.copy_from(&servers, &["ca", "cert", "key"]);
    let (mut server, port) = servers.serve("");
    let settings =
        own.settings("127.0.0.1", port).client_certificate(own.file("cert"), own.file("key"));
    let limiter = strict(Limit::fixed(1000, HOUR), store(settings));
    let mut reconnects = async || {
        server.restart();
        eventually("it counts", async || {
            limiter.try_acquire("k").await.is_ok() && !server.keys().is_empty()
        })
        .await;
    };
    reconnects().await;

    servers.copy_from(&renewed, &["ca", "cert", "key"]);
    own.copy_from(&renewed, &["ca", "cert", "key"]);
    reconnects().await;

    own.copy_from(&Authority::new(), &["key"]);
    reconnects().await;
    reconnects().await;
    let warnings = log.about(port).into_iter().filter(|line| line.contains("key.pem"));
    assert_eq!(warnings.count(), 1);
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

#[test]
fn a_file_past_the_limit_is_refused_by_name() {
    let authority = Authority::new();
    std::fs::File::create(authority.file("ca")).unwrap().set_len(1 << 36).unwrap();
    let error = authority.settings("localhost", 1).check().unwrap_err().to_string();
    assert!(error.contains("ca.pem") && error.contains("limit of 4 MiB"), "{error}");
}
