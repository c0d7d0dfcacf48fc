//! No key collides with another or imitates one.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use turnike_core::{
    AsKey, HOUR, Limit,
    engine::{Engine, Options},
    key::{KeyMaker, Kind},
    store::MemoryStore,
};

use crate::{admitted, on_manual_clock};

fn shared_keys() -> KeyMaker {
    *Engine::new(Options { store: Some(Arc::new(MemoryStore::default())), ..Options::default() })
        .keys()
}

/// Zeros of every length, and the same with one bit set at each place.
fn near_misses() -> impl Iterator<Item = Vec<u8>> {
    (0..70).flat_map(|length| {
        let with = move |place, bit| {
            Vec::from_iter((0..length).map(|it| if it == place { bit } else { 0 }))
        };
        (0..length)
            .flat_map(move |place| [with(place, 1), with(place, 128)])
            .chain([vec![0; length]])
    })
}

#[test]
fn every_byte_and_the_length_tell_budgets_apart() {
    let (limiter, _) = on_manual_clock(Limit::fixed(1, HOUR));
    assert!(near_misses().all(|key| admitted(&limiter, key, 2) == 1));
}

#[test]
fn kinds_and_parts_cannot_imitate_one_another() {
    for keys in [*Engine::new(Options::default()).keys(), shared_keys()] {
        let mut all = Vec::new();
        for kind in [Kind::Text, Kind::Address, Kind::User, Kind::ApiKey, Kind::Number] {
            all.extend(near_misses().map(|bytes| keys.bytes(kind, &bytes)));
        }
        let text = "a".repeat(70);
        for (first, rest) in (0..=70).map(|at| text.split_at(at)) {
            let joined = (first, rest).as_key(&keys);
            all.extend([
                joined,
                (first, rest, "").as_key(&keys),
                ((first, rest), "").as_key(&keys),
            ]);
            all.push(joined.to_bytes().as_key(&keys));
        }
        all.push(().as_key(&keys));
        assert_eq!(HashSet::<_>::from_iter(&all).len(), all.len());
    }
}

#[test]
fn long_keys_are_the_same_in_every_process_that_shares_a_store() {
    let long = "k".repeat(1 << 16);
    assert_eq!(long.as_key(&shared_keys()), long.as_key(&shared_keys()));
}

#[test]
fn one_client_has_one_address_budget() {
    let (limiter, _) = on_manual_clock(Limit::fixed(1, HOUR));
    let addresses = [
        "10.0.0.1",
        "::ffff:10.0.0.1",
        "::ffff:10.0.0.2",
        "2001:db8:0:1::a",
        "2001:db8:0:ff:f::b",
        "2001:db8:0:100::a",
        "a00:1::",
    ];
    let passes = addresses.map(|text| limiter.try_acquire(text.parse::<IpAddr>().unwrap()).is_ok());
    assert_eq!(passes, [true, false, true, true, false, true, true]);
}

#[test]
fn a_number_is_one_key_whatever_its_type() {
    let keys = &shared_keys();
    assert_eq!(
        [7_u8.as_key(keys), 7_i64.as_key(keys), 7_u128.as_key(keys)],
        [7_usize.as_key(keys); 3]
    );
    let distinct = [
        (-1_i64).as_key(keys),
        u64::MAX.as_key(keys),
        u128::MAX.as_key(keys),
        (u128::MAX >> 56).as_key(keys),
    ];
    assert_eq!(HashSet::from(distinct).len(), 4);
}

#[test]
fn an_ipv6_address_that_carries_an_ipv4_client_is_that_client() {
    let keys = shared_keys();
    let network = |text: &str| keys.network(text.parse().unwrap()).to_string();
    let teredo = "2001:0:4136:e378:8000:63bf:3fff:fdd2";
    for carrier in ["::ffff:192.0.2.45", "64:ff9b::192.0.2.45", teredo, "2002:c000:22d:7::1"] {
        assert_eq!(network(carrier), "192.0.2.45", "{carrier}");
    }
    let neighbours = ["64:ff9b:1::192.0.2.45", "2001:1::3fff:fdd2", "2003:c000:22d::1"];
    assert_eq!(neighbours.map(network), ["64:ff9b:1::", "2001:1::", "2003:c000:22d::"]);
}
