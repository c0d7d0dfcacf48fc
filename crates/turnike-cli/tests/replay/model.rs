//! Replays beside naive models, which keep every request and share no code with the engine.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Hit, global, log, numbers, replay, traffic};

const MINUTE: u64 = 60_000;

/// Whether a limit of `size` has room at `now`, given the requests admitted so far.
type Model = fn(admitted: &[&Hit], now: u64, size: u64) -> bool;

fn fixed(admitted: &[&Hit], now: u64, size: u64) -> bool {
    let (mut closes, mut used) = (0, 0);
    for hit in admitted {
        if hit.at >= closes {
            (closes, used) = (hit.at + MINUTE, 0);
        }
        used += 1;
    }
    now >= closes || used < size
}

fn sliding(admitted: &[&Hit], now: u64, size: u64) -> bool {
    (admitted.iter().filter(|hit| hit.at + MINUTE > now).count() as u64) < size
}

/// Refills 7 a minute: since any grant, no more than `size` and the refill may have gone.
fn bucket(admitted: &[&Hit], now: u64, size: u64) -> bool {
    let mut since = admitted.iter().rev().zip(2..);
    since.all(|(hit, taken)| taken * MINUTE <= size * MINUTE + 7 * (now - hit.at))
}

fn concurrency(admitted: &[&Hit], now: u64, size: u64) -> bool {
    (admitted.iter().filter(|hit| hit.at + hit.takes > now).count() as u64) < size
}

fn refusals(hits: &[&Hit], model: Model, size: u64) -> u64 {
    let mut admitted = Vec::new();
    for hit in hits {
        if model(&admitted, hit.at, size) {
            admitted.push(*hit);
        }
    }
    (hits.len() - admitted.len()) as u64
}

fn check(limit: &str, size: u64, model: Model, line: fn(&Hit) -> String) {
    let hits = traffic(size, 2500, 2500);
    let mut clients = BTreeMap::<_, Vec<_>>::new();
    hits.iter().for_each(|hit| clients.entry(hit.client.as_str()).or_default().push(hit));
    let by_client: BTreeMap<_, _> =
        clients.iter().map(|(client, hits)| (*client, refusals(hits, model, size))).collect();
    let (requests, refused) = (hits.len() as u64, by_client.values().sum::<u64>());
    let clients_refused = by_client.values().filter(|refused| **refused > 0).count() as u64;
    assert!(clients.len() > 1000 && clients_refused > 20, "the traffic must test the limit");

    let report = replay(&global(limit), log(&hits, line));
    let names = ["requests", "admitted", "refused", "clients", "clients_refused"];
    let expected = [requests, requests - refused, refused, clients.len() as u64, clients_refused];
    assert_eq!(numbers(&report, names), expected);
    assert_eq!(numbers(&report["policies"][0], names), expected);

    let mut worst: Vec<_> = by_client.values().copied().collect();
    worst.sort_unstable_by(|a, b| b.cmp(a));
    let listed = report["most_refused"].as_array().unwrap();
    let count = |it: &Value| it["refused"].as_u64().unwrap();
    assert_eq!(listed.iter().map(count).collect::<Vec<_>>(), worst[..10]);
    assert!(listed.iter().all(|it| by_client[it["client"].as_str().unwrap()] == count(it)));

    // Each suggestion is enough, and one less is not.
    let peaks = &report["policies"][0]["limits"][0]["peaks"];
    assert_eq!(numbers(peaks, ["over"]), [clients_refused]);
    for (name, per_mille) in [("p99", 990), ("p99_9", 999), ("max", 1000)] {
        let is_enough = |size| {
            let untouched = clients.values().filter(|hits| refusals(hits, model, size) == 0);
            untouched.count() * 1000 >= clients.len() * per_mille
        };
        let [size] = numbers(peaks, [name]);
        assert!(is_enough(size) && !is_enough(size - 1), "{name} is {size}");
    }
}

#[test]
fn fixed_window() {
    check(r#"fixed = "10/1m""#, 10, fixed, Hit::combined);
}

#[test]
fn sliding_window() {
    check(r#"sliding = "12/1m""#, 12, sliding, Hit::combined);
}

#[test]
fn token_bucket() {
    check(r#"bucket = "7/1m", capacity = 9"#, 9, bucket, Hit::combined);
}

#[test]
fn concurrency_from_caddy() {
    check("concurrency = 2", 2, concurrency, Hit::caddy);
}

#[test]
fn concurrency_from_traefik() {
    check("concurrency = 3", 3, concurrency, Hit::traefik);
}

#[test]
fn a_queue_in_front_of_a_bucket() {
    // One request leaves every 3 s, and up to 4 wait for that.
    let hits = traffic(5, 300, 1500);
    let mut departures = BTreeMap::<_, Vec<u64>>::new();
    let (mut queued, mut refused) = (0, 0);
    for hit in &hits {
        let earlier = departures.entry(&hit.client).or_default();
        if earlier.iter().filter(|leaves| **leaves > hit.at).count() == 4 {
            refused += 1;
            continue;
        }
        let leaves = earlier.last().map_or(hit.at, |last| hit.at.max(last + 3000));
        queued += u64::from(leaves > hit.at);
        earlier.push(leaves);
    }
    assert!(queued > 100 && refused > 100);
    let report = replay(&global(r#"bucket = "1/3s", queue = 4"#), log(&hits, Hit::combined));
    let expected = [hits.len() as u64 - refused, queued, refused];
    assert_eq!(numbers(&report, ["admitted", "queued", "refused"]), expected);
    assert_eq!(numbers(&report["policies"][0], ["admitted", "queued", "refused"]), expected);
}
