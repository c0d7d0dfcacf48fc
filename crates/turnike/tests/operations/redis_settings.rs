//! The file's Redis keys. Nothing here needs a server.

use std::{fs, io, path::absolute};

use turnike::{Builder, SECOND, Turnike, file::ConfigFile, redis::RedisSettings};

use crate::support::{app, error, file, per_minute, places};

/// A socket that nobody listens on.
const NOWHERE: &str = "unix:///nonexistent/turnike.sock";

fn logged(act: &dyn Fn()) -> String {
    // With a single subscriber, tracing lets a thread that has none switch a call site off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::fmt().with_writer(io::sink).finish());
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    tracing::subscriber::with_default(subscriber, act);
    fs::read_to_string(log.path()).unwrap()
}

#[test]
fn every_key_reaches_the_settings_with_paths_relative_to_the_file() {
    let settings = |keys: &str| {
        let file = ConfigFile::parse("etc/turnike.toml", &format!("[store]\n{keys}")).unwrap();
        file.config().store.redis.settings.clone()
    };
    let beside = |name| absolute("etc").unwrap().join(name);
    let sentinels = r#"
        redis = ["rediss://a:26379", "rediss://b:26379"]
        sentinel = "main"
        sentinel_username = "u"
        sentinel_password = "p"
        ca_file = "ca.pem"
        cert_file = "tls/cert.pem"
        key_file = "tls/key.pem"
        prefix = "shop"
        timeout = "1s"
        lease = "30s"
    "#;
    let expected = RedisSettings::from_urls(["rediss://a:26379", "rediss://b:26379"])
        .sentinel("main")
        .sentinel_username("u")
        .sentinel_password("p")
        .ca_file(beside("ca.pem"))
        .client_certificate(beside("tls/cert.pem"), beside("tls/key.pem"))
        .prefix("shop")
        .timeout(SECOND)
        .lease(30 * SECOND);
    assert_eq!(settings(sentinels), expected);
    assert_eq!(
        settings("redis = \"redis://a\"\ncluster = true\ncluster_slots = 4"),
        RedisSettings::new("redis://a").cluster().cluster_slots(4)
    );
}

#[test]
fn a_mistake_is_shown_at_its_key() {
    let cases = [
        ("redis = \"localhost:6379\"", "2 store.redis"),
        ("redis = []", "2 store.redis"),
        ("redis = \"redis://a\"\nredis_env = \"URL\"", "3 store.redis_env"),
        ("redis_env = \"URL\"\ntimeout = \"1ms\"", "3 store.timeout"),
        ("redis = \"rediss://a\"\ncert_file = \"c.pem\"", "3 store.cert_file"),
        ("redis = \"rediss://a\"\nca_file = \"absent.pem\"", "3 store.ca_file"),
        // Cargo sets this variable, to something that is no URL.
        ("redis_env = \"CARGO_PKG_NAME\"", "2 store.redis_env"),
    ];
    for (keys, place) in cases {
        assert_eq!(places(&error(&format!("[store]\n{keys}"))), [place], "{keys}");
    }
}

#[test]
fn the_help_for_a_malformed_url_is_shown_whole() {
    for url in ["redis://:hunter2@cache/x", "redis://hunter2@cache", "redis://", "password"] {
        let help = RedisSettings::new(url).check().unwrap_err().to_string();
        let in_code = Turnike::builder().redis(url).build().unwrap_err();
        for error in [error(&format!("[store]\nredis = {url:?}")), in_code] {
            let shown = error.to_string();
            assert!(shown.contains(&help) && !shown.contains("hunter2"), "{shown}");
        }
    }
}

#[test]
fn settings_without_a_url_are_warned_of() {
    let warns = |act: &dyn Fn()| logged(act).contains("there are Redis settings but no URL");
    let builds_warning =
        |builder: &dyn Fn() -> Builder| warns(&|| drop(builder().build().unwrap()));
    let plain = file("[store]\nmax_keys = 5");
    for keys in ["sentinel = \"main\"", "prefix = \"shop\"", "cluster = true"] {
        let file = file(&format!("[store]\n{keys}"));
        assert!(builds_warning(&|| file.builder()), "{keys}");
        assert!(warns(&|| plain.builder().build().unwrap().reload_from(&file).unwrap()), "{keys}");
        assert!(!builds_warning(&|| file.builder().redis(NOWHERE)), "{keys}");
        assert!(!builds_warning(&|| file.builder().in_memory()), "{keys}");
    }
    assert!(!builds_warning(&|| plain.builder()));
}

#[test]
fn an_unset_variable_is_an_error_unless_the_counts_are_kept_in_memory() {
    let text = |count| per_minute(count) + "[store]\nredis_env = \"TURNIKE_UNSET_URL\"";
    let error = error(&text(0));
    assert_eq!(places(&error), ["2 policies.global.fixed", "4 store.redis_env"]);
    assert!(error.to_string().contains(r#""TURNIKE_UNSET_URL" is empty or not set"#), "{error}");
    assert!(file(&text(1)).config().store.redis.check().is_err());
    let app = app(&text(1));
    app.turnike().reload_from(&file(&text(2))).unwrap();
    assert_eq!([(); 3].map(|()| app.get("/").status()), [200, 200, 429]);
    assert_eq!(app.turnike().store_health(), None);
}

#[test]
fn a_reload_may_change_anything_but_the_redis_settings() {
    let text = |count, keys: &str| per_minute(count) + "[store]\n" + keys;
    let redis = format!("redis = \"{NOWHERE}\"\n");
    let turnike = file(&text(1, &redis)).builder().build().unwrap();
    turnike.reload_from(&file(&text(2, &format!("{redis}on_error = \"deny\"")))).unwrap();
    let running = turnike.config();
    for keys in ["", "redis = \"unix:///other\"", &format!("{redis}prefix = \"other\"")] {
        let error = turnike.reload_from(&file(&text(3, keys))).unwrap_err();
        assert!(error.to_string().contains("needs a restart"), "{error}");
    }
    assert_eq!(turnike.config(), running);
    let in_memory = file(&per_minute(1)).builder().build().unwrap();
    assert!(in_memory.reload_from(&file(&text(1, &redis))).is_err());
}

#[test]
fn a_url_in_code_keeps_the_files_other_settings() {
    let file = file("[store]\nredis_env = \"TURNIKE_UNSET_URL\"\nprefix = \"shop\"");
    let turnike = file.builder().redis(NOWHERE).build().unwrap();
    assert_eq!(*turnike.redis().unwrap().settings(), RedisSettings::new(NOWHERE).prefix("shop"));
    turnike.reload_from(&file).unwrap();
}

#[test]
fn debug_output_shows_no_password() {
    let file = file(&format!("[store]\nredis = \"{NOWHERE}?pass=hunter2\""));
    let shown = format!("{file:?} {:?} {:?}", file.builder(), file.builder().build().unwrap());
    assert!(!shown.contains("hunter2"));
}
