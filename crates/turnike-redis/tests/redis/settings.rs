//! Settings that are refused, without showing a secret.

use std::time::Duration;

use turnike_redis::{RedisSettings, RedisStore};

#[test]
fn each_mistake_names_its_setting_and_no_secret() {
    let url = |url: &str| RedisSettings::new(url);
    let good = || url("redis://app:s3cret@127.0.0.1:1");
    let two = |second: &str| RedisSettings::from_urls(["redis://:s3cret@127.0.0.1:1", second]);
    let cases = [
        (url(""), "url"),
        (url("127.0.0.1:1"), "url"),
        (url("http://:s3cret@127.0.0.1:1"), "url"),
        (url("redis://:s3cret@127.0.0.1:99999"), "url"),
        (url("redis://:s3cret@127.0.0.1:1/main"), "url"),
        (url("redis://s3cret@127.0.0.1:1"), "url"),
        (url("redis://:s3cret/x@127.0.0.1:1"), "url"),
        (url("redis://s3cret:1#x@127.0.0.1:1"), "url"),
        (url("redis://s3cret:1?x@127.0.0.1:1"), "url"),
        (url("rediss://:s3cret@127.0.0.1:1#insecure"), "url"),
        (RedisSettings::from_urls([""; 0]), "url"),
        (two("redis://127.0.0.1:2"), "url"),
        (two("rediss://127.0.0.1:2").cluster(), "url"),
        (two("redis://:other@127.0.0.1:2").cluster(), "url"),
        (url("redis://127.0.0.1:1/2").cluster(), "url"),
        (good().cluster().sentinel("main"), "sentinel"),
        (good().sentinel_password("s3cret"), "sentinel"),
        (good().sentinel("main").sentinel_username("app"), "sentinel_password"),
        (good().ca_file("ca.pem"), "ca_file"),
        (good().prefix(""), "prefix"),
        (good().prefix("my app"), "prefix"),
        (good().cluster().prefix("{app}"), "prefix"),
        (good().cluster().cluster_slots(0), "cluster_slots"),
        (good().timeout(Duration::ZERO), "timeout"),
        (good().timeout(Duration::MAX), "timeout"),
        (good().lease(Duration::MAX), "lease"),
    ];
    for (settings, setting) in cases {
        let error = RedisStore::new(settings.clone()).unwrap_err();
        let shown = format!("{settings:?} {error} {error:?}");
        assert!(error.setting() == Some(setting) && !shown.contains("s3cret"), "{shown}");
        assert!(settings.check().is_err());
    }
}

#[test]
fn urls_as_people_write_them() {
    for url in [
        "redis://localhost",
        " redis://127.0.0.1:1/\n",
        "REDIS://[::1]:1/0",
        "valkey://app:s3cret@localhost",
        "redis://:s3cret@x@localhost",
        "unix:///run/redis.sock?pass=s3cret",
    ] {
        let settings = RedisSettings::new(url);
        assert!(settings.check().is_ok(), "{url}");
        assert!(!format!("{settings:?}").contains("s3cret"));
    }
}
