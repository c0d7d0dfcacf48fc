//! Each file is reloaded by itself, and has a limit.

use std::{
    fs::{self, File},
    io::Write,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::KeyPair;
use rustix::process::Signal;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{identity::*, support::*};

const ADMIN: &str = "admin = \"127.0.0.1:0\"\n";

/// Each key is its own id.
fn entries(keys: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let entry = |key: &str| {
        format!("[[keys]]\nid = \"{key}\"\nsha256 = \"{}\"\n", hex::encode(Sha256::digest(key)))
    };
    keys.into_iter().map(|key| entry(key.as_ref())).collect()
}

/// Knows the keys `a` and `b`, and has room for any number of requests.
async fn started(site: Site, settings: &str) -> (Server, Upstream) {
    let (site, upstream) = (site.file("keys.toml", &entries(["a", "b"])), Upstream::start().await);
    let config = format!("{ADMIN}{settings}{KEYS}{}", TIERS.replace("00/1h", "00/10ms"));
    (site.proxy(&upstream.url, &config).await, upstream)
}

async fn is_known(server: &Server, key: &str) -> bool {
    tier(server, &[("x-api-key", key)]).await == "api-key"
}

async fn reloads(server: &Server) -> Value {
    get(server.admin(), "/api/statistics", &[]).await.json()["reloads"].take()
}

async fn waits_for(server: &Server, file: &str) -> bool {
    reloads(server).await["waiting"].to_string().contains(file)
}

/// Changes the anonymous limit, and returns once that is in force.
async fn change_the_rules(server: &Server, from: u32, to: u32) {
    server.edit(&format!("\"{from}/"), &format!("\"{to}/"));
    let limit = async || server.get("/", &[]).await.header("x-ratelimit-limit").parse();
    eventually(async || limit().await == Ok(to)).await;
}

#[tokio::test]
async fn a_file_of_keys_that_never_rests_revokes_and_holds_nothing_back() {
    let writers: [fn(&Site, &str); 2] = [
        |site, text| site.write("keys.toml", text),
        |site, text| fs::write(site.path().join("keys.toml"), text).unwrap(),
    ];
    for write in writers {
        let (server, _upstream) = started(Site::new(), "").await;
        let rewriting = async {
            loop {
                write(&server.site, &entries(["b"]));
                pause(5).await;
            }
        };
        let checks = async {
            change_the_rules(&server, 100, 101).await;
            eventually(async || {
                assert!(is_known(&server, "b").await);
                !is_known(&server, "a").await
            })
            .await;
            assert!(waits_for(&server, "keys.toml").await);
            assert_has(&server.logged("a reload is waiting").await, "keys.toml");
        };
        tokio::select! {
            () = rewriting => {}
            () = checks => {}
        }
        eventually(async || !waits_for(&server, "keys.toml").await).await;
        assert_eq!(reloads(&server).await["failed"], 0);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn files_that_are_held_open_hold_nothing_else_back() {
    let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let site = Site::new().file("public.pem", &certified.cert.pem());
    let (server, _upstream) = started(site, "jwt.public_key_file = \"public.pem\"\n").await;
    let mut writers = ["keys.toml", "public.pem"]
        .map(|name| File::create(server.site.path().join(name)).unwrap());
    change_the_rules(&server, 100, 101).await;
    eventually(async || reloads(&server).await["waiting"].as_array().unwrap().len() == 2).await;
    assert_has(&server.logged("a reload is waiting").await, "held open");
    assert_has(&get(server.admin(), "/metrics", &[]).await.text, "reloads_waiting 2");
    assert!(is_known(&server, "a").await);

    let config = server.site.path().join("turnike.toml");
    let mut rules = File::options().append(true).open(config).unwrap();
    rules.write_all(b"half = ").unwrap();
    writers[0].write_all(entries(["b"]).as_bytes()).unwrap();
    eventually(async || !is_known(&server, "a").await).await;
    eventually(async || waits_for(&server, "turnike.toml").await).await;
    assert!(is_known(&server, "b").await);
    assert_eq!(reloads(&server).await["failed"], 0);
}

#[tokio::test]
async fn a_broken_file_holds_back_no_rules_and_is_reported_until_it_is_mended() {
    let (server, _upstream) = started(Site::new(), "").await;
    server.site.write("keys.toml", "oops");
    server.logged("not reloaded").await;
    change_the_rules(&server, 100, 101).await;
    server.signal(Signal::HUP);
    change_the_rules(&server, 101, 102).await;
    assert_has(reloads(&server).await["last_error"].as_str().unwrap(), "keys.toml:1");
    assert!(is_known(&server, "a").await);
    server.site.write("keys.toml", &entries(["b"]));
    eventually(async || reloads(&server).await["last_error"].is_null()).await;
    assert!(!is_known(&server, "a").await);
}

#[tokio::test]
async fn rules_that_name_a_missing_file_apply_when_it_comes() {
    let (server, _upstream) = started(Site::new(), "").await;
    server.edit("keys.toml", "later.toml");
    assert_has(&server.logged("not reloaded").await, "later.toml");
    server.site.write("keys.toml", &entries(["b"]));
    eventually(async || !is_known(&server, "a").await).await;
    for key in ["c", "d"] {
        server.site.write("later.toml", &entries([key]));
        eventually(async || is_known(&server, key).await).await;
    }
    assert!(reloads(&server).await["last_error"].is_null());
}

/// A DER sequence inside a sequence, as often as fits in a block that is read.
fn nested_pem() -> String {
    let mut der = Vec::new();
    while der.len() < 6100 {
        let length = u16::try_from(der.len()).unwrap().to_be_bytes();
        der = [&[0x30, 0x82], &length, &der[..]].concat();
    }
    format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", STANDARD.encode(der))
}

#[tokio::test]
async fn a_file_past_a_limit_is_refused_by_name_and_changes_nothing() {
    let site = Site::new().file("public.pem", &KeyPair::generate().unwrap().public_key_pem());
    let (server, _upstream) = started(site, "jwt.public_key_file = \"public.pem\"\n").await;
    let nested = format!("{}b=1{}", ("a.".repeat(70) + "a={").repeat(70), "}".repeat(70));
    for (name, text, length, cause) in [
        ("turnike.toml", &*nested, None, "limit of 16 levels"),
        ("keys.toml", &nested, None, "limit of 16 levels"),
        ("public.pem", &nested_pem(), None, "no RSA, EC or Ed25519 public key"),
        ("turnike.toml", "", Some(1 << 36), "is over the limit of 1 MiB"),
        ("keys.toml", "", Some(1 << 36), "is over the limit of 64 MiB"),
        ("public.pem", "", Some(1 << 36), "is over the limit of 4 MiB"),
    ] {
        server.site.write(name, text);
        let file = File::options().write(true).open(server.site.path().join(name)).unwrap();
        file.set_len(length.unwrap_or(text.len() as u64)).unwrap();
        drop(file);
        server.signal(Signal::HUP);
        eventually(async || {
            let errors = reloads(&server).await["last_error"].take();
            let mut lines = errors.as_str().unwrap_or_default().lines();
            lines.any(|line| line.contains(name) && line.contains(cause))
        })
        .await;
        assert!(is_known(&server, "a").await);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn many_keys_take_little_more_memory_than_their_file() {
    let (server, _upstream) = started(Site::new(), "").await;
    let keys = entries((0..60_000).map(|number| format!("customer-{number}")));
    let before = server.peak_memory_bytes();
    server.site.write("keys.toml", &keys);
    eventually(async || is_known(&server, "customer-59999").await).await;
    assert!(is_known(&server, "customer-0").await);
    let growth = server.peak_memory_bytes() - before;
    assert!(growth < 8 * keys.len() as u64, "{growth} bytes for a file of {}", keys.len());
}

#[test]
fn a_key_that_is_written_as_a_name_is_not_shown() {
    for secret in ["sk_live_51Habc123", "sk_live_abcdefghijklmnopqrstuvwx"] {
        let config = format!("[serve.api_keys]\nfile = \"keys.toml\"\n{ROOMY}");
        let ran = Site::with(&config)
            .file("keys.toml", &format!("{secret} = \"alice\"\n"))
            .run(&["check"]);
        assert_has(&ran.err, "unknown key");
        assert!(!ran.err.contains(secret), "{}", ran.err);
    }
}
