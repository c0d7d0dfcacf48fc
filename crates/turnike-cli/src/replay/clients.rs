//! The resolver finds which client a logged request is from, and its name in the report.

use std::net::IpAddr;

use hashbrown::HashMap;
use http::HeaderMap;
use turnike::{Builder, Config, Turnike, config};

use super::log::LoggedRequest;
use crate::error::Result;

pub(super) struct ClientResolver {
    /// This limiter has the rules' client settings and no limits.
    finder: Turnike,
    ipv6_prefix: u8,
    /// Clients that were logged by host name are listed here under their stand-in addresses.
    pub(super) hosts: HashMap<IpAddr, Box<str>>,
}

impl ClientResolver {
    pub(super) fn new(clients: &config::Clients) -> Result<Self> {
        let mut config = Config::default();
        config.clients = clients.clone();
        let finder = Builder::from(config).build()?;
        Ok(Self { finder, ipv6_prefix: clients.ipv6_prefix, hosts: HashMap::new() })
    }

    /// Returns the address that the request counts against, which for IPv6 is a prefix.
    pub(super) fn of(&self, request: &LoggedRequest) -> IpAddr {
        match &request.headers.0 {
            Some(headers) => self.finder.client_address(request.peer, headers),
            None => self.finder.client_address(request.peer, &HeaderMap::new()),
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
