//! What the clients send, and the keys that they and the servers agree on.

use std::{cell::OnceCell, sync::Arc};

use http_body_util::Full;
use hyper::{Request, body::Bytes};
use jsonwebtoken::{Algorithm, EncodingKey, Header, encode, get_current_timestamp};
use rcgen::{CertifiedKey, KeyPair, PKCS_RSA_SHA256, generate_simple_self_signed};
use serde_json::json;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::{
            CryptoProvider,
            aws_lc_rs::{cipher_suite::TLS13_AES_128_GCM_SHA256, default_provider},
        },
        version::TLS13,
    },
};
use turnike_bench::Result;

use super::cells::{Ask, CLIENTS, Cell, Wire};

pub const HOST: &str = "api.test";
pub const JWT_SECRET: &str = "a secret that is long enough for HMAC";

pub struct Clients {
    pub certificate: CertifiedKey<KeyPair>,
    /// RSA of 2,048 bits.
    pub issuer: KeyPair,
    /// Kept between cells, since signing them takes seconds.
    rs256_tokens: [OnceCell<String>; CLIENTS],
}

impl Clients {
    pub fn new() -> Result<Self> {
        Ok(Self {
            certificate: generate_simple_self_signed([HOST.into()])?,
            issuer: KeyPair::generate_for(&PKCS_RSA_SHA256)?,
            rs256_tokens: [const { OnceCell::new() }; CLIENTS],
        })
    }

    /// As a load balancer would forward it.
    pub fn request(&self, cell: &Cell, client: usize) -> Result<Request<Full<Bytes>>> {
        let (method, path, body) = match cell.ask {
            Ask::Get => ("GET", "/", &[][..]),
            Ask::GetLarge => ("GET", "/large", &[][..]),
            Ask::Post => ("POST", "/", &[b'x'; 2_000][..]),
            Ask::Check => ("GET", "/check", &[][..]),
        };
        let mut request = match cell.wire {
            Wire::Http2OverTls => Request::builder().uri(format!("https://{HOST}{path}")),
            _ => Request::builder().uri(path).header("host", HOST),
        };
        // Callers share an address, so that only their tokens tell them apart.
        let address = if cell.jwt.is_some() { 0 } else { client };
        request = request
            .method(method)
            .header("user-agent", "turnike-bench")
            .header("accept", "application/json")
            .header("x-forwarded-for", format!("198.18.{}.{}", address / 256, address % 256));
        if cell.ask == Ask::Check {
            request = request.header("x-forwarded-method", "GET").header("x-forwarded-uri", "/");
        }
        if let Some(algorithm) = cell.jwt {
            let token = self.token(algorithm, client)?;
            request = request.header("authorization", format!("Bearer {token}"));
        }
        Ok(request.body(body.into())?)
    }

    /// Offers one version and one cipher suite, so that every server uses those.
    pub fn tls(&self, protocol: &str) -> Result<TlsConnector> {
        let provider =
            CryptoProvider { cipher_suites: vec![TLS13_AES_128_GCM_SHA256], ..default_provider() };
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.cert.der().clone())?;
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(config).into())
    }

    fn token(&self, algorithm: Algorithm, client: usize) -> Result<String> {
        let (header, exp) = (Header::new(algorithm), get_current_timestamp() + 3600);
        let claims = json!({ "sub": format!("user-{client}"), "plan": "member", "exp": exp });
        if algorithm == Algorithm::HS256 {
            return Ok(encode(
                &header,
                &claims,
                &EncodingKey::from_secret(JWT_SECRET.as_bytes())?,
            )?);
        }
        if let Some(token) = self.rs256_tokens[client].get() {
            return Ok(token.clone());
        }
        let key = EncodingKey::from_rsa_pem(self.issuer.serialize_pem().as_bytes())?;
        let token = encode(&header, &claims, &key)?;
        Ok(self.rs256_tokens[client].get_or_init(|| token).clone())
    }
}
