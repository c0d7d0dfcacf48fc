//! What ordinary issuers make verifies, and a token that fails says why.

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair as RsaPair, KeySize},
    signature::KeyPair as _,
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use rcgen::KeyPair;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::{identity::*, support::*};

const WITH_SECRET: &str = "[serve.jwt]\nsecret_env = \"SECRET\"\n";
const WITH_FILE: &str = "[serve.jwt]\npublic_key_file = \"public.pem\"\n";

const RSA_1024: &str = "-----BEGIN PUBLIC KEY-----
MIGfMA0GCSqGSIb3DQEBAQUAA4GNADCBiQKBgQDICIxVvj76oEbc+glvg4oOCPhz
LqcvmIXTOroSjVf6BDSNdZS2ET/r78+IIBqrC6ErQZWSf8SFgnzPeY4ujqNfWAgp
Rfgm9n1vuGgoievBIIzZrKbfy7ZxrfqAUFBrNqEJIFworzPLUUg4TtwOq3Sp92TW
qFOTVv4R+mxV6njtewIDAQAB
-----END PUBLIC KEY-----
";

fn site(settings: &str, secret: &str) -> Site {
    Site::with(&format!("{WITH_SECRET}{settings}\n{TIERS}")).variable("SECRET", secret)
}

fn token(changes: &Value) -> String {
    signed(SECRET, Algorithm::HS256, changes)
}

/// The tier that `explain` finds, and its notes.
fn explained(site: &Site, bearer: &str) -> (String, String) {
    let header = format!("authorization: {bearer}");
    let ran = site.run(&["explain", "GET", "/", "--json", "-H", &header]);
    assert!(
        !ran.out.contains(bearer.rsplit(['.', ' ']).next().unwrap()) && !ran.out.contains(SECRET)
    );
    let report = ran.json();
    let notes = report["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap());
    let limit = report["limits"][0]["description"].as_str().unwrap();
    let tiers = [("400", "premium"), ("200", "user"), ("100", "anonymous")];
    let (_, tier) = tiers.into_iter().find(|(count, _)| limit.contains(count)).unwrap();
    (tier.to_owned(), notes.collect())
}

#[track_caller]
fn assert_tier(site: &Site, bearer: &str, tier: &str) {
    assert_eq!(explained(site, bearer), (tier.to_owned(), String::new()));
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der))
}

#[test]
fn claims_are_found_as_issuers_write_them() {
    let tier_in = |claim: &str| format!("tier_claim = {claim:?}");
    let cognito = "audience = \"app\"\naudience_claim = [\"aud\", \"client_id\"]";
    let attrs = "attrs = { group = \"groups\" }\n[tiers]\npremium = [\"group:paid\"]";
    for (settings, claims, tier) in [
        (
            &*tier_in("https://a.example/claims.plan"),
            json!({ "https://a.example/claims": { "plan": "premium" } }),
            "premium",
        ),
        (
            &tier_in("access.api.example.roles"),
            json!({ "access": { "api": 1, "api.example": { "roles": ["premium"] } } }),
            "premium",
        ),
        (&tier_in("scope"), json!({ "scope": "openid premium read" }), "premium"),
        (&tier_in("scope"), json!({ "scope": "openid read" }), "user"),
        (&tier_in("roles"), json!({ "roles": ["not premium"] }), "user"),
        (&tier_in("roles"), json!({ "roles": { "premium": { "7": "acme" } } }), "premium"),
        (&tier_in("roles"), json!({ "roles": { "premium": false } }), "user"),
        ("issuer = [\"them\", \"us\"]\naudience = [\"api\", \"web\"]", json!({}), "user"),
        (cognito, json!({ "aud": null, "client_id": "app" }), "user"),
        (cognito, json!({ "aud": "app" }), "user"),
        (attrs, json!({ "groups": ["staff", "paid"] }), "premium"),
        (attrs, json!({ "groups": "not paid" }), "user"),
        (&attrs.replace("groups", "scope"), json!({ "scope": "openid paid" }), "premium"),
        ("require_exp = false", json!({ "exp": null }), "user"),
    ] {
        let found = explained(&site(settings, SECRET), &token(&claims));
        assert_eq!(found, (tier.to_owned(), String::new()), "{settings} {claims}");
    }
}

#[test]
fn a_token_is_read_under_any_scheme_or_none() {
    let site = site("", SECRET);
    for scheme in ["JWT ", "Token ", "DPoP ", ""] {
        assert_tier(&site, &token(&json!({})).replace("Bearer ", scheme), "user");
        let expired = token(&json!({ "exp": 1 })).replace("Bearer ", scheme);
        assert_has(&explained(&site, &expired).1, "has expired");
    }
    assert_has(&explained(&site, "Basic dXNlcjpwYXNz").1, "neither [serve.jwt] nor");
}

#[test]
fn a_tier_whose_name_has_a_space_is_still_one_name() {
    let rules = TIERS.replace("\"premium\"", "\"api-key plus\"");
    let site = Site::with(&format!("{WITH_SECRET}tier_claim = \"plan\"\n{rules}"));
    let site = site.variable("SECRET", SECRET);
    assert_tier(&site, &token(&json!({ "plan": "api-key plus" })), "premium");
}

#[test]
fn a_secret_is_read_as_its_program_reads_it() {
    let bytes = Vec::from_iter(192..=255);
    let signer = EncodingKey::from_secret(&bytes).unwrap();
    let binary = bearer(&Header::new(Algorithm::HS512), &signer, &json!({}));
    let mut wrapped = STANDARD.encode(&bytes) + "\n";
    wrapped.insert(64, '\n');
    for written in [STANDARD.encode(&bytes), URL_SAFE_NO_PAD.encode(&bytes), wrapped] {
        assert_tier(&site("secret_encoding = \"base64\"", &written), &binary, "user");
    }
    let line = format!("{SECRET}\n");
    for signed_with in [SECRET, &line] {
        assert_tier(&site("", &line), &signed(signed_with, Algorithm::HS256, &json!({})), "user");
    }
}

#[test]
fn every_key_in_a_file_verifies_all_that_it_is_for() {
    let rsa = RsaPair::generate(KeySize::Rsa2048).unwrap();
    let ec = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&ec).unwrap();
    let keys = format!(
        "\u{feff}{}{}",
        pem("RSA PUBLIC KEY", rsa.public_key().as_ref()),
        certificate.pem()
    );
    let site =
        Site::with(&format!("{WITH_FILE}{TIERS}")).file("public.pem", &keys.replace('\n', "\r\n"));
    let rsa =
        EncodingKey::from_rsa_pem(pem("PRIVATE KEY", rsa.as_der().unwrap().as_ref()).as_bytes());
    let (rsa, ec) =
        (rsa.unwrap(), EncodingKey::from_ec_pem(ec.serialize_pem().as_bytes()).unwrap());
    for (algorithm, signer) in
        [(Algorithm::RS512, &rsa), (Algorithm::PS256, &rsa), (Algorithm::ES384, &ec)]
    {
        assert_tier(&site, &bearer(&Header::new(algorithm), signer, &json!({})), "user");
    }
}

#[test]
fn a_key_that_can_verify_nothing_is_an_error() {
    let pair = |kind| KeyPair::generate_for(kind).unwrap();
    let p256 = pair(&rcgen::PKCS_ECDSA_P256_SHA256);
    let file = |settings: &str, pem: &str| {
        Site::with(&format!("{WITH_FILE}{settings}")).file("public.pem", pem)
    };
    let published = |settings| {
        Site::with(&format!("[serve.jwt]\njwks_url = \"http://127.0.0.1:1\"\n{settings}"))
    };
    for (site, cause) in [
        (file("", RSA_1024), "it has 1024 bits"),
        (file("", &pair(&rcgen::PKCS_ECDSA_P521_SHA512).public_key_pem()), "its curve"),
        (file("algorithm = \"ES384\"", &p256.public_key_pem()), "not for the algorithm ES384"),
        (file("", &p256.serialize_pem()), "holds a private key"),
        (file("", "ssh-ed25519 AAAA"), "holds no public key"),
        (file("", &pem("PUBLIC KEY", &[0; 7000])), "limit of 8 KiB"),
        (site("", &p256.public_key_pem()), "belongs in public_key_file"),
        (site("secret_encoding = \"base64\"", "hunter2!"), "not base64"),
        (site("algorithm = \"RS256\"", SECRET), "another kind of key"),
        (site("issuer = []", SECRET), "empty name or list"),
        (site("audience_claim = \"client_id\"", SECRET), "no audience to look for"),
        (published("algorithm = \"HS256\""), "another kind of key"),
        (published("secret_encoding = \"base64\""), "no secret to decode"),
    ] {
        let ran = site.run(&["check"]);
        assert_has(&ran.err, cause);
        assert!(ran.status == 1 && !ran.err.contains("hunter2"));
    }
}

#[tokio::test]
async fn explain_the_counter_and_the_log_say_why_a_token_failed() {
    let settings = "algorithm = \"HS256\"\nissuer = \"us\"\naudience = \"api\"\n";
    let config =
        format!("admin = \"127.0.0.1:0\"\n{WITH_SECRET}{settings}{}", TIERS.replace("1h", "1s"));
    let upstream = Upstream::start().await;
    let server = Site::new().variable("SECRET", SECRET).proxy(&upstream.url, &config).await;
    let now = get_current_timestamp();
    let deep = URL_SAFE_NO_PAD.encode(format!("{{\"alg\":\"HS256\",\"a\":{}", "[".repeat(9000)));
    let cases = [
        ("malformed", format!("Bearer {deep}.e30.c2lnbmVk"), "128 levels"),
        ("algorithm", signed(SECRET, Algorithm::HS512, &json!({})), "alg is HS512"),
        (
            "signature",
            signed("another", Algorithm::HS256, &json!({ "iss": "forged" })),
            "signature",
        ),
        ("expired", token(&json!({ "exp": now - 30 })), "has expired"),
        ("not_yet_valid", token(&json!({ "nbf": now + 600 })), "nbf"),
        (
            "issuer",
            token(&json!({ "iss": "us/" })),
            r#"iss is "us/", and serve.jwt.issuer is "us""#,
        ),
        ("audience", token(&json!({ "aud": null })), "aud is missing"),
        ("missing_claim", token(&json!({ "sub": null })), "id_claim"),
    ];
    for (reason, bearer, words) in &cases {
        assert_has(&explained(&server.site, bearer).1, words);
        for _ in 0..7 {
            assert_eq!(tier_of(&server, bearer).await, "anonymous");
        }
        let line = server.logged(&format!("\"reason\":\"{reason}\"")).await;
        assert_has(
            serde_json::from_str::<Value>(&line).unwrap()["message"].as_str().unwrap(),
            words,
        );
    }
    assert_has(&server.logged("no caller has been identified").await, "turnike explain");
    server.edit("400/1s", "401/1s");
    server.logged("the rules were reloaded").await;
    let (metrics, log) = (get(server.admin(), "/metrics", &[]).await.text, server.log());
    for (reason, bearer, _) in &cases {
        assert_has(
            &metrics,
            &format!("api_rate_limit_credential_failures_total{{reason=\"{reason}\"}} 7\n"),
        );
        assert!(!log.contains(bearer.rsplit('.').next().unwrap()));
    }
    assert_eq!(log.matches("identified nobody").count(), cases.len());
    assert!(!log.contains(SECRET) && !log.contains("forged") && !log.contains("actix"));
}

#[tokio::test]
async fn a_value_in_a_shared_header_fails_as_a_token_or_as_a_key() {
    let (site, upstream) = (Site::new().variable("SECRET", SECRET), Upstream::start().await);
    let key = format!("Bearer {}", new_key(&site, &[]));
    let config =
        format!("admin = \"127.0.0.1:0\"\n{KEYS}header = \"authorization\"\n{WITH_SECRET}{TIERS}");
    let server = site.proxy(&upstream.url, &config).await;
    assert_eq!(tier_of(&server, &key).await, "api-key");
    assert_eq!(tier_of(&server, "Bearer tk_guess").await, "anonymous");
    assert_eq!(tier_of(&server, &token(&json!({ "exp": 1 }))).await, "anonymous");
    let metrics = get(server.admin(), "/metrics", &[]).await.text;
    for (reason, count) in [("unknown_api_key", 1), ("expired", 1), ("malformed", 0)] {
        assert_has(&metrics, &format!("{{reason=\"{reason}\"}} {count}\n"));
    }
}

#[tokio::test]
async fn published_keys_are_explained_and_may_change_under_one_name() {
    let (upstream, issuer) = (Upstream::start().await, Upstream::start().await);
    let ((old_key, old), (new_key, new)) = (issued("only"), issued("only"));
    let weak = json!({ "kty": "RSA", "kid": "weak", "e": "AQAB", "n": URL_SAFE_NO_PAD.encode([255; 128]) });
    issuer.publish(&json!({ "keys": [weak, old_key] }));
    let config = format!("[serve.jwt]\njwks_url = \"{}/document\"\n{TIERS}", issuer.url);
    let server = Site::new().proxy(&upstream.url, &config).await;
    assert_has(&server.logged("can verify nothing").await, "1024 bits");
    // The issuer runs on this thread, so `explain` is awaited on another.
    let explain = async |bearer: String| {
        let site = Site::with(&config);
        spawn_blocking(move || explained(&site, &bearer)).await.unwrap()
    };
    assert_eq!(explain(old).await, ("user".into(), String::new()));
    assert_has(&explain(issued("other").1).await.1, "kid");

    issuer.publish(&json!({ "keys": [new_key] }));
    assert_eq!(tier_of(&server, &new).await, "user");
    issuer.publish(&json!({ "keys": [], "padding": "x".repeat(1 << 20) }));
    assert_has(&explain(new).await.1, "over the limit of 1 MiB");
}

#[tokio::test]
async fn a_published_modulus_may_have_a_sign_byte_and_padding() {
    let (upstream, issuer) = (Upstream::start().await, Upstream::start().await);
    let private =
        pem("PRIVATE KEY", RsaPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap().as_ref());
    let signer = EncodingKey::from_rsa_pem(private.as_bytes()).unwrap();
    let mut key =
        json!(jsonwebtoken::jwk::Jwk::from_encoding_key(&signer, Algorithm::RS256).unwrap());
    let modulus = URL_SAFE_NO_PAD.decode(key["n"].as_str().unwrap()).unwrap();
    key["n"] = (URL_SAFE_NO_PAD.encode([&[0], &modulus[..]].concat()) + "=").into();
    issuer.publish(&json!({ "keys": [key] }));
    let config = format!("[serve.jwt]\njwks_url = \"{}/document\"\n{TIERS}", issuer.url);
    let server = Site::new().proxy(&upstream.url, &config).await;
    assert_eq!(
        tier_of(&server, &bearer(&Header::new(Algorithm::RS256), &signer, &json!({}))).await,
        "user"
    );
}
