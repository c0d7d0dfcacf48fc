use std::{net::SocketAddr, sync::Arc};

use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustix::process::Signal;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs::default_provider,
        pki_types::PrivateKeyDer,
    },
};

use crate::support::*;

const TLS: &str = "[serve.tls]\ncert_file = \"cert.pem\"\nkey_file = \"key.pem\"\n";

fn certificate() -> CertifiedKey<KeyPair> {
    generate_simple_self_signed(["127.0.0.1".into()]).unwrap()
}

fn install(site: &Site, CertifiedKey { cert, signing_key }: &CertifiedKey<KeyPair>) {
    site.write("cert.pem", &cert.pem());
    site.write("key.pem", &signing_key.serialize_pem());
}

/// `None` if the server has another certificate.
async fn client(
    address: SocketAddr,
    trusted: &CertifiedKey<KeyPair>,
    protocol: &str,
) -> Option<Client> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.cert.der().clone()).unwrap();
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let stream =
        TlsConnector::from(Arc::new(config)).connect(address.ip().into(), connect(address).await);
    Some(Client::over(stream.await.ok()?, address, protocol == "h2").await)
}

async fn secured_upstream(CertifiedKey { cert, signing_key }: &CertifiedKey<KeyPair>) -> Upstream {
    let key = PrivateKeyDer::try_from(signing_key.serialize_der()).unwrap();
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Upstream::with_tls(Some(Arc::new(config).into())).await
}

#[tokio::test]
async fn both_sides_speak_tls() {
    let (front, back) = (certificate(), certificate());
    let (site, upstream) =
        (Site::new().file("ca.pem", &back.cert.pem()), secured_upstream(&back).await);
    install(&site, &front);
    let server =
        site.proxy(&upstream.url, &format!("upstream_ca_file = \"ca.pem\"\n{TLS}{ROOMY}")).await;
    for (protocol, content_type, version) in
        [("http/1.1", "text/plain", "HTTP/1.1"), ("h2", "application/grpc", "HTTP/2.0")]
    {
        let mut client = client(server.address, &front, protocol).await.unwrap();
        let seen =
            client.send("POST /", &[("content-type", content_type)], mebibytes(2)).await.json();
        assert_eq!(seen["version"], version);
        assert_eq!(seen["length"], 2 << 20);
        assert_eq!(seen["headers"]["x-forwarded-proto"], "https");
    }
}

#[tokio::test]
async fn an_upstream_with_an_unknown_certificate_gets_nothing() {
    let upstream = secured_upstream(&certificate()).await;
    let site = Site::new().file("ca.pem", &certificate().cert.pem());
    let server =
        site.proxy(&upstream.url, &format!("upstream_ca_file = \"ca.pem\"\n{ROOMY}")).await;
    assert_eq!((server.get("/", &[]).await.status, upstream.requests()), (502, 0));
    assert_has(&server.logged("the upstream failed").await, "certificate");
}

#[tokio::test]
async fn a_renewed_certificate_is_used_and_a_silent_client_is_cut_off() {
    let (old, new, site, upstream) =
        (certificate(), certificate(), Site::new(), Upstream::start().await);
    install(&site, &old);
    let server = site
        .proxy(&upstream.url, &format!("{TLS}[serve.timeouts]\nheader = \"2s\"\n{ROOMY}"))
        .await;
    let silent = connect(server.address).await;
    assert!(client(server.address, &new, "h2").await.is_none());
    install(&server.site, &new);
    server.signal(Signal::HUP);
    eventually(async || client(server.address, &new, "h2").await.is_some()).await;
    assert_eq!(rest(silent).await, "");
}

#[tokio::test]
async fn the_certificate_and_the_keys_reload_without_each_other() {
    let (old, new, site, upstream) =
        (certificate(), certificate(), Site::new(), Upstream::start().await);
    install(&site, &old);
    let key = site.run(&["key", "new", "--file", "keys.toml"]).out;
    let rules = "[serve.api_keys]\nfile = \"keys.toml\"\n[policies]\nglobal = [{ tier = \"api-key\", fixed = \"9/1h\" }, { tier = \"*\", fixed = \"5/1h\" }]";
    let server = site.proxy(&upstream.url, &format!("{TLS}{rules}")).await;
    let limit = async |trusted| {
        let mut client = client(server.address, trusted, "h2").await?;
        Some(
            client
                .get("/", &[("x-api-key", key.trim())])
                .await
                .header("x-ratelimit-limit")
                .to_owned(),
        )
    };

    server.site.write("keys.toml", "oops");
    install(&server.site, &new);
    server.signal(Signal::HUP);
    eventually(async || limit(&new).await.as_deref() == Some("9")).await;

    server.site.write("cert.pem", "");
    server.site.write("keys.toml", "");
    server.signal(Signal::HUP);
    eventually(async || limit(&new).await.as_deref() == Some("5")).await;
}

#[test]
fn a_key_of_another_certificate_is_named() {
    let site = Site::with(TLS)
        .file("cert.pem", &certificate().cert.pem())
        .file("key.pem", &certificate().signing_key.serialize_pem());
    let ran = site.run(&["check"]);
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "key.pem with");
}
