//! Whatever a client puts in a forwarded header, the address that the proxy adds is the one found.

#![no_main]

use std::{net::IpAddr, sync::LazyLock};

use http::{Extensions, HeaderMap, HeaderValue, Method};
use libfuzzer_sys::fuzz_target;
use turnike::{RequestHead, Turnike};

const PROXY: [u8; 4] = [10, 0, 0, 1];
const CLIENT: [u8; 4] = [203, 0, 113, 7];
const HEADERS: [&str; 2] = ["x-forwarded-for", "forwarded"];

static TURNIKES: LazyLock<[Turnike; 2]> = LazyLock::new(|| {
    HEADERS.map(|name| {
        Turnike::builder().trusted_proxies(["10.0.0.0/8"]).forwarded_header(name).build().unwrap()
    })
});

fn address(header: usize, value: &[&[u8]]) -> Option<IpAddr> {
    let (mut headers, extensions) = (HeaderMap::new(), Extensions::new());
    headers.insert(HEADERS[header], HeaderValue::from_bytes(&value.concat()).ok()?);
    TURNIKES[header]
        .explain(&RequestHead::new(&Method::GET, "/", &headers, &extensions, Some(PROXY.into())))
        .address
}

fuzz_target!(|sent: &[u8]| {
    if address(0, &[sent]).and(address(1, &[sent])).is_none() {
        return;
    }
    let escape =
        |byte: &u8| matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([*byte]);
    let host: Vec<u8> = sent.iter().flat_map(escape).collect();
    assert_eq!(address(0, &[sent, b", 203.0.113.7"]), Some(CLIENT.into()));
    assert_eq!(
        address(1, &[sent, b", for=203.0.113.7;host=\"", &host, b"\""]),
        Some(CLIENT.into())
    );
});
