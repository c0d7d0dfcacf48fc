//! The PROXY protocol.

use tokio::io::AsyncWriteExt;

use crate::support::*;

const GET: &[u8] = b"GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

async fn behind_balancer(clients: &str) -> (Server, Upstream) {
    proxied(&format!("proxy_protocol = true\n{clients}{ONE_AN_HOUR}")).await
}

async fn ask(server: &Server, header: &[u8]) -> String {
    let mut stream = connect(server.address).await;
    stream.write_all(&[header, GET].concat()).await.unwrap();
    rest(stream).await
}

/// `command` holds the version too, and `family` the transport.
fn version2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    [SIGNATURE, &[command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
}

#[tokio::test]
async fn either_version_names_the_client() {
    let (server, _upstream) = behind_balancer(TRUSTING).await;
    let first = ask(&server, b"PROXY TCP4 192.0.2.1 203.0.113.1 50000 80\r\n").await;
    assert_has(&first, "\"x-forwarded-for\":\"192.0.2.1\"");
    // The addresses and ports, and then a field of AWS's.
    let same = version2(0x21, 0x11, b"\xc0\0\x02\x01\xcb\0\x71\x01\xc3\x50\0\x50\xea\0\x02\x01x");
    assert!(ask(&server, &same).await.starts_with("HTTP/1.1 429"));

    let mut stream = connect(server.address).await;
    for byte in b"PROXY TCP6 2001:db8::1 2001:db8::2 50000 80\r\n" {
        stream.write_all(&[*byte]).await.unwrap();
        pause(1).await;
    }
    let seen = Client::over(stream, server.address, true).await.get("/", &[]).await.json();
    assert_eq!(seen["headers"]["x-forwarded-for"], "2001:db8::1");
}

#[tokio::test]
async fn a_health_check_is_the_balancers_own() {
    let (server, _upstream) = behind_balancer(TRUSTING).await;
    assert_has(&ask(&server, &version2(0x20, 0, b"")).await, "\"x-forwarded-for\":\"127.0.0.1\"");
    assert!(ask(&server, b"PROXY UNKNOWN\r\n").await.starts_with("HTTP/1.1 429"));
}

#[tokio::test]
async fn a_balancer_must_send_a_valid_header() {
    let endless = [b"PROXY TCP4 ", &[b'1'; 200][..]].concat();
    for (header, cause) in [
        (Vec::new(), "does not start with one"),
        (
            b"PROXY TCP4 192.0.2.256 203.0.113.1 50000 80\r\n".to_vec(),
            "invalid IP address for the source",
        ),
        (endless, "limit of 107 bytes"),
        (version2(0x21, 0x11, &[0; 5000]), "limit of 4096 bytes"),
    ] {
        let (server, upstream) = behind_balancer(TRUSTING).await;
        assert_eq!(ask(&server, &header).await, "");
        assert_has(&server.logged("PROXY protocol").await, cause);
        assert_eq!(upstream.requests(), 0);
    }
}

#[tokio::test]
async fn nobody_else_may_send_one() {
    let (server, _upstream) =
        behind_balancer("[clients]\ntrusted_proxies = [\"192.0.2.9\"]\n").await;
    let claimed = ask(&server, b"PROXY TCP4 192.0.2.1 203.0.113.1 50000 80\r\n").await;
    assert!(claimed.starts_with("HTTP/1.1 400"));
    assert_has(&ask(&server, b"").await, "\"x-forwarded-for\":\"127.0.0.1\"");
}
