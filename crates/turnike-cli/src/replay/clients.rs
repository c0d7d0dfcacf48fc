//! Which client a request is from, and what to call it.

use std::net::IpAddr;

use hashbrown::HashMap;
use http::Extensions;
use ipnet::Ipv6Net;
use turnike::{Builder, Config, RequestHead, Turnike, config};

use super::log::Request;
use crate::error::Result;

pub(super) struct Clients {
    /// Has the rules' proxies and allows everyone, so it finds an address and looks no further.
    finder: Turnike,
    ipv6_prefix: u8,
    /// The names of clients that were logged by name.
    pub(super) hosts: HashMap<IpAddr, Box<str>>,
}

impl Clients {
    pub(super) fn new(clients: &config::Clients) -> Result<Self> {
        let mut config = Config::default();
        config.clients = clients.clone();
        let finder = Builder::from(config).allow(["0.0.0.0/0", "::/0"]).build()?;
        Ok(Self { finder, ipv6_prefix: clients.ipv6_prefix, hosts: HashMap::new() })
    }

    /// The address that the request counts against; for IPv6, its prefix.
    pub(super) fn of(&self, request: &Request) -> IpAddr {
        let Request { method, peer, headers, .. } = request;
        let forwarded = headers.0.as_ref().and_then(|headers| {
            let extensions = Extensions::new();
            let head = RequestHead::new(method, "/", headers, &extensions, Some(*peer));
            self.finder.explain(&head).address
        });
        match forwarded.unwrap_or(*peer).to_canonical() {
            IpAddr::V6(v6) => {
                Ipv6Net::new(v6, self.ipv6_prefix).map_or(v6, |it| it.network()).into()
            }
            v4 => v4,
        }
    }

    pub(super) fn name(&self, client: IpAddr) -> String {
        match self.hosts.get(&client) {
            Some(host) => host.to_string(),
            None if client.is_ipv6() && self.ipv6_prefix < 128 => {
                format!("{client}/{}", self.ipv6_prefix)
            }
            None => client.to_string(),
        }
    }
}
