use jsonwebtoken::{Algorithm, EncodingKey, Header, encode, get_current_timestamp, jwk::Jwk};
use rcgen::KeyPair;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Each tier's limit tells it from the others.
pub(crate) const TIERS: &str = r#"
[policies]
global = [
  { tier = "premium", fixed = "400/1h" },
  { tier = "api-key", fixed = "300/1h" },
  { tier = "*", fixed = "200/1h" },
  { tier = "anonymous", fixed = "100/1h" },
]
org = { fixed = "1/1h", per = "attr:org" }
[routes]
"/org" = "org"
"#;
pub(crate) const KEYS: &str = "[serve.api_keys]\nfile = \"keys.toml\"\n";
pub(crate) const SECRET: &str = "a secret that is long enough for HMAC";

pub(crate) async fn tier(server: &Server, headers: &[(&str, &str)]) -> &'static str {
    let reply = server.get("/", headers).await;
    assert_eq!(reply.status, 200);
    ["anonymous", "user", "api-key", "premium"]
        [reply.header("x-ratelimit-limit").parse::<usize>().unwrap() / 100 - 1]
}

pub(crate) async fn tier_of(server: &Server, bearer: &str) -> &'static str {
    tier(server, &[("authorization", bearer)]).await
}

pub(crate) fn new_key(site: &Site, args: &[&str]) -> String {
    site.run(&[&["key", "new", "--file", "keys.toml"], args].concat()).out.trim().to_owned()
}

/// A valid token for user 42, but for `changes`, where null removes a claim.
pub(crate) fn bearer(header: &Header, key: &EncodingKey, changes: &Value) -> String {
    let mut claims =
        json!({ "sub": "42", "exp": get_current_timestamp() + 3600, "iss": "us", "aud": "api" });
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    format!("Bearer {}", encode(header, &claims, key).unwrap())
}

pub(crate) fn signed(secret: &str, algorithm: Algorithm, changes: &Value) -> String {
    bearer(&Header::new(algorithm), &EncodingKey::from_secret(secret.as_bytes()).unwrap(), changes)
}

#[tokio::test]
async fn a_known_key_has_its_tier_and_an_unknown_one_is_anonymous() {
    let (site, upstream) = (Site::new(), Upstream::start().await);
    let plain = new_key(&site, &["billing", "--attr", "org=acme"]);
    let premium = new_key(&site, &["quo\"te", "--tier", "premium", "--attr", "org=acme"]);
    assert!(!site.read("keys.toml").contains(&plain[3..]));
    let server = site.proxy(&upstream.url, &format!("{KEYS}{TIERS}")).await;

    assert_eq!(tier(&server, &[("x-api-key", &plain)]).await, "api-key");
    assert_eq!(tier(&server, &[("x-api-key", &premium)]).await, "premium");
    for (guess, remaining) in [("tk_1", "99"), ("tk_2", "98"), ("", "97")] {
        assert_eq!(
            server.get("/", &[("x-api-key", guess)]).await.header("x-ratelimit-remaining"),
            remaining
        );
    }
    assert_eq!(
        server.get("/org", &[("x-api-key", &premium)]).await.json()["headers"]["x-api-key"],
        premium
    );
    assert_eq!(server.get("/org", &[("x-api-key", &plain)]).await.status, 429);
    assert_has(&server.logged("request refused").await, "billing");
    assert!(!server.log().contains(&plain));
}

#[tokio::test]
async fn the_keys_reload_even_while_the_rules_are_broken() {
    let (site, upstream) = (Site::new().file("keys.toml", ""), Upstream::start().await);
    let server =
        site.proxy(&upstream.url, &format!("{KEYS}header = \"Authorization\"\n{TIERS}")).await;
    let key = format!("Bearer {}", new_key(&server.site, &[]));
    server.logged("a file was reloaded").await;
    assert_eq!(tier_of(&server, &key).await, "api-key");

    server.edit("\"/org\" = \"org\"", "\"/org\" = \"orgg\"");
    server.logged("not reloaded").await;
    server.site.write("keys.toml", "");
    eventually(async || tier_of(&server, &key).await == "anonymous").await;
}

#[tokio::test]
async fn a_key_is_revoked_even_while_the_store_awaits_a_restart() {
    let (site, upstream, (_port, redis)) = (Site::new(), Upstream::start().await, closed_port());
    let key = new_key(&site, &[]);
    let server = site.proxy(&upstream.url, &format!("{KEYS}{TIERS}")).await;
    server.edit("[routes]", &format!("[store]\nredis = \"redis://{redis}\"\n[routes]"));
    server.site.write("keys.toml", "");
    server.signal(Signal::HUP);
    server.logged("not reloaded").await;
    eventually(async || tier(&server, &[("x-api-key", &key)]).await == "anonymous").await;
}

#[tokio::test]
async fn the_jwt_key_is_replaced_even_while_the_file_of_keys_is_broken() {
    let [old, new] =
        [(); 2].map(|()| KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let site = Site::new().file("public.pem", &old.public_key_pem());
    let (key, upstream) = (new_key(&site, &[]), Upstream::start().await);
    let config = format!("{KEYS}[serve.jwt]\npublic_key_file = \"public.pem\"\n{TIERS}");
    let server = site.proxy(&upstream.url, &config).await;
    server.site.write("keys.toml", "oops");
    server.site.write("public.pem", &new.public_key_pem());
    server.signal(Signal::HUP);
    server.logged("not reloaded").await;
    server.logged("a file was reloaded").await;
    for (pair, expected) in [(old, "anonymous"), (new, "user")] {
        let signer = EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
        let token = bearer(&Header::new(Algorithm::ES256), &signer, &json!({}));
        assert_eq!(tier_of(&server, &token).await, expected);
    }
    assert_eq!(tier(&server, &[("x-api-key", &key)]).await, "api-key");
}

#[test]
fn explain_knows_the_keys_and_says_what_it_cannot_verify() {
    let config = format!(
        "{KEYS}[serve.jwt]\nsecret_env = \"SECRET\"\n{TIERS}[tiers]\npremium = [\"org:big\"]"
    );
    let site = Site::with(&config).variable("SECRET", SECRET);
    let key = new_key(&site, &["billing", "--tier", "premium"]);
    new_key(&site, &["member", "--attr", "org=big"]);
    let explain = |args: &[&str]| {
        let report = site.run(&[&["explain", "GET", "/", "--json"], args].concat()).json();
        (report["tier"].as_str().unwrap().to_owned(), report["notes"].to_string())
    };
    let token = format!("authorization: {}", signed(SECRET, Algorithm::HS256, &json!({})));
    for (args, expected) in [
        (&["--caller", "api-key:billing"][..], "premium"),
        (&["--caller", "api-key:billing", "--tier", "api-key"], "api-key"),
        (&["--caller", "api-key:member"], "premium"),
        (&["--caller", "api-key:member", "--attr", "org=small"], "api-key"),
        (&["-H", &format!("x-api-key: {key}")], "premium"),
    ] {
        assert_eq!(explain(args), (expected.into(), "[]".into()), "{args:?}");
    }
    assert_ne!(explain(&["-H", &token]).0, "anonymous");
    assert_has(&explain(&["--caller", "api-key:biling"]).1, "no key with the id");
    let unknown = site.run(&["explain", "GET", "/", "-H", "x-api-key: tk_guess"]).out;
    assert_has(&unknown, "note: the credential identified nobody");
    assert!(!unknown.contains("tk_guess"));

    let (_port, issuer) = closed_port();
    let published = format!("jwks_url = \"http://{issuer}\"");
    site.write("turnike.toml", &config.replace("secret_env = \"SECRET\"", &published));
    assert_has(&explain(&["-H", &token]).1, "cannot fetch jwks_url");
}

#[test]
fn a_bad_file_of_keys_is_named_and_left_alone() {
    let keys = "[[keys]]\nid = \"a\"\nsha256 = \"tk_pasted_by_mistake\"\n";
    let site = Site::with(KEYS).file("keys.toml", keys);
    for args in [&["check"][..], &["key", "new", "--file", "keys.toml"]] {
        let ran = site.run(args);
        assert_eq!((ran.status, ran.out.as_str()), (1, ""));
        assert_has(&ran.err, "keys.toml:3");
        assert!(!ran.err.contains("pasted"), "{}", ran.err);
    }
    assert_eq!(site.read("keys.toml"), keys);
}

#[tokio::test]
async fn only_a_token_that_passes_every_check_identifies() {
    let (site, upstream) = (Site::new().variable("SECRET", SECRET), Upstream::start().await);
    let key = new_key(&site, &[]);
    let jwt = "[serve.jwt]\nsecret_env = \"SECRET\"\nalgorithm = \"HS256\"\nissuer = \"us\"\naudience = \"api\"\ntier_claim = \"realm.roles\"\nattrs = { org = \"https://example.com/org\" }\n";
    let server = site.proxy(&upstream.url, &format!("{KEYS}{jwt}{TIERS}")).await;
    let token = |changes| signed(SECRET, Algorithm::HS256, &changes);
    let now = get_current_timestamp();

    for (changes, expected) in [
        (json!({}), "user"),
        (json!({ "sub": 42, "aud": ["other", "api"] }), "user"),
        (json!({ "realm": { "roles": "Premium" } }), "premium"),
        (json!({ "realm": { "roles": ["viewer", "premium"] } }), "premium"),
        (json!({ "exp": now - 30 }), "anonymous"),
        (json!({ "exp": null }), "anonymous"),
        (json!({ "nbf": now + 600 }), "anonymous"),
        (json!({ "iss": "them" }), "anonymous"),
        (json!({ "iss": null }), "anonymous"),
        (json!({ "aud": "other" }), "anonymous"),
        (json!({ "aud": null }), "anonymous"),
        (json!({ "sub": null }), "anonymous"),
    ] {
        assert_eq!(tier_of(&server, &token(changes.clone())).await, expected, "{changes}");
    }
    let valid = token(json!({}));
    let unsigned = format!("Bearer eyJhbGciOiJub25lIn0.{}.", valid.split('.').nth(1).unwrap());
    for bad in [
        signed("another", Algorithm::HS256, &json!({})),
        signed(SECRET, Algorithm::HS512, &json!({})),
        unsigned,
        "Bearer".into(),
    ] {
        assert_eq!(tier_of(&server, &bad).await, "anonymous", "{bad}");
    }
    assert_eq!(tier_of(&server, &valid.replace("Bearer", "bearer ")).await, "user");
    assert_eq!(tier(&server, &[("authorization", &valid), ("x-api-key", &key)]).await, "user");
    assert_eq!(
        tier(&server, &[("authorization", "Bearer x"), ("x-api-key", &key)]).await,
        "api-key"
    );

    for (user, status) in [("1", 200), ("2", 429)] {
        let member = token(json!({ "sub": user, "https://example.com/org": 7 }));
        assert_eq!(server.get("/org", &[("authorization", &member)]).await.status, status);
    }
}

#[tokio::test]
async fn a_remembered_token_still_expires() {
    let upstream = Upstream::start().await;
    let config = format!("[serve.jwt]\nsecret_env = \"SECRET\"\n{TIERS}");
    let server = Site::new().variable("SECRET", SECRET).proxy(&upstream.url, &config).await;
    // Only the leeway is left.
    let token = signed(SECRET, Algorithm::HS256, &json!({ "exp": get_current_timestamp() }));
    assert_eq!(tier_of(&server, &token).await, "user");
    pause(6100).await;
    assert_eq!(tier_of(&server, &token).await, "anonymous");
}

#[tokio::test]
async fn a_public_key_pins_its_algorithm() {
    type Reader = fn(&[u8]) -> jsonwebtoken::errors::Result<EncodingKey>;
    let upstream = Upstream::start().await;
    for (kind, algorithm, read) in [
        (&rcgen::PKCS_RSA_SHA256, Algorithm::RS256, EncodingKey::from_rsa_pem as Reader),
        (&rcgen::PKCS_ECDSA_P256_SHA256, Algorithm::ES256, EncodingKey::from_ec_pem),
        (&rcgen::PKCS_ED25519, Algorithm::EdDSA, EncodingKey::from_ed_pem),
    ] {
        let pair = KeyPair::generate_for(kind).unwrap();
        let config = format!("[serve.jwt]\npublic_key_file = \"public.pem\"\n{TIERS}");
        let server = Site::new()
            .file("public.pem", &pair.public_key_pem())
            .proxy(&upstream.url, &config)
            .await;
        let token = bearer(
            &Header::new(algorithm),
            &read(pair.serialize_pem().as_bytes()).unwrap(),
            &json!({}),
        );
        assert_eq!(tier_of(&server, &token).await, "user");
        let confused = signed(&pair.public_key_pem(), Algorithm::HS256, &json!({}));
        assert_eq!(tier_of(&server, &confused).await, "anonymous");
    }
}

/// A published key, and a token that it signed.
pub(crate) fn issued(id: &str) -> (Jwk, String) {
    let key = EncodingKey::from_ec_pem(
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem().as_bytes(),
    )
    .unwrap();
    let mut jwk = Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap();
    jwk.common.key_id = Some(id.into());
    let header = Header { kid: Some(id.into()), ..Header::new(Algorithm::ES256) };
    (jwk, bearer(&header, &key, &json!({})))
}

#[tokio::test]
async fn published_keys_rotate_and_unknown_ones_cause_no_flood() {
    let (upstream, issuer) = (Upstream::start().await, Upstream::start().await);
    let ((old_key, old), (new_key, new)) = (issued("old"), issued("new"));
    issuer.publish(&json!({ "keys": [{ "kty": "unheard-of" }, old_key] }));
    let config = format!("[serve.jwt]\njwks_url = \"{}/document\"\n{TIERS}", issuer.url);
    let server = Site::new().proxy(&upstream.url, &config).await;
    assert_eq!((tier_of(&server, &old).await, issuer.requests()), ("user", 1));

    issuer.publish(&json!({ "keys": [new_key] }));
    assert_eq!(tier_of(&server, &new).await, "user");
    for _ in 0..20 {
        assert_eq!(tier_of(&server, &old).await, "anonymous");
    }
    assert!(issuer.requests() < 6);
}

#[tokio::test]
async fn known_keys_outlast_an_outage_of_the_issuer() {
    let (upstream, issuer, (key, token)) =
        (Upstream::start().await, Upstream::start().await, issued("a"));
    issuer.publish(&json!({ "keys": [key] }));
    let config = format!(
        "[serve.jwt]\njwks_url = \"{}/document\"\njwks_refresh = \"100ms\"\n{TIERS}",
        issuer.url
    );
    let server = Site::new().proxy(&upstream.url, &config).await;
    issuer.publish(&"<html>down for maintenance");
    server.logged("cannot fetch the JWT keys").await;
    assert_eq!(tier_of(&server, &token).await, "user");
}

#[tokio::test]
async fn known_keys_outlast_a_change_of_settings_but_not_of_issuer() {
    let (upstream, issuer, (key, token)) =
        (Upstream::start().await, Upstream::start().await, issued("a"));
    issuer.publish(&json!({ "keys": [key] }));
    let config = format!("[serve.jwt]\njwks_url = \"{}/document\"\n{TIERS}", issuer.url);
    let server = Site::new().proxy(&upstream.url, &config).await;
    issuer.publish(&"<html>down for maintenance");
    server.edit("[serve.jwt]", "[serve.jwt]\naudience = \"api\"");
    server.signal(Signal::HUP);
    server.logged("the rules were reloaded").await;
    assert_eq!(tier_of(&server, &token).await, "user");

    server.edit("/document", "/document?other");
    server.signal(Signal::HUP);
    eventually(async || tier_of(&server, &token).await == "anonymous").await;
}
