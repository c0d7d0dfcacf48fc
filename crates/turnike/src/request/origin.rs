//! Finding the client's address behind proxies.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, header};

use super::{
    Address,
    forwarded::{self, Syntax},
    ranges::{self, Ranges},
};
use crate::{
    config::Clients,
    error::{Problem, SettingPath},
};

/// The address that a request is counted against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) address: Address,
    pub(crate) source: AddressSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddressSource {
    /// The address is the client's own.
    Client,
    /// The address is a trusted proxy's, whose entry for the client could not be read.
    LastProxy,
    /// The address is that of a peer which forwards for others and is not trusted.
    UntrustedProxy,
}

impl Origin {
    /// The address, if it may earn an exemption or a tier. A proxy's would earn it for everyone.
    #[inline]
    pub(crate) fn own_address(self) -> Option<Address> {
        (self.source == AddressSource::Client).then_some(self.address)
    }
}

#[derive(Debug)]
pub(crate) struct ClientRules {
    trusted: Ranges<()>,
    allowed: Ranges<()>,
    header: HeaderName,
    syntax: Syntax,
}

impl ClientRules {
    pub(crate) fn new(clients: &Clients, problems: &mut Vec<Problem>) -> Self {
        let at = SettingPath::section("clients");
        let mut ranges = |setting, texts: &[String]| {
            let parsed = texts.iter().enumerate().filter_map(|(index, text)| {
                ranges::parse(text, || at.key(setting).index(index))
                    .map_err(|problem| problems.push(problem))
                    .ok()
            });
            Ranges::new(parsed.map(|range| (range, ())).collect())
        };
        let trusted = ranges("trusted_proxies", &clients.trusted_proxies);
        let allowed = ranges("allow", &clients.allow);
        if !(1..=128).contains(&clients.ipv6_prefix) {
            let message = format!("ipv6_prefix must be from 1 to 128, not {}", clients.ipv6_prefix);
            problems.push(Problem::new(at.key("ipv6_prefix"), message));
        }
        let header = header_name(&clients.forwarded_header, at.key("forwarded_header"))
            .unwrap_or_else(|problem| {
                problems.push(problem);
                header::FORWARDED
            });
        let syntax = Syntax::of(&header);
        Self { trusted, allowed, header, syntax }
    }

    #[inline]
    pub(crate) fn origin(&self, address: Address, headers: &HeaderMap) -> Origin {
        if self.is_trusted(address) {
            return self.walk(address, headers);
        }
        // Comparing a dozen names, mostly by length alone, is quicker than a hashed lookup.
        let forwards = headers.keys().any(|name| *name == self.header);
        Origin {
            address,
            source: if forwards { AddressSource::UntrustedProxy } else { AddressSource::Client },
        }
    }

    /// Follows the header from the right to the first hop that is not a trusted proxy.
    fn walk(&self, mut address: Address, headers: &HeaderMap) -> Origin {
        for hop in self.hops(headers) {
            let Some(hop) = hop else {
                return Origin { address, source: AddressSource::LastProxy };
            };
            address = hop.into();
            if !self.is_trusted(address) {
                break;
            }
        }
        Origin { address, source: AddressSource::Client }
    }

    /// The header's entries, nearest first; `None` for one that cannot be read.
    #[inline]
    fn hops(&self, headers: &HeaderMap) -> impl Iterator<Item = Option<IpAddr>> {
        let lines = headers.get_all(&self.header).into_iter().rev();
        lines.flat_map(|line| forwarded::hops(line.as_bytes(), self.syntax))
    }

    /// The entry to the left of the one at which the walk stops. The client may have made it up.
    pub(crate) fn entry_before_client(&self, headers: &HeaderMap) -> Option<IpAddr> {
        let is_proxy = |hop: &Option<IpAddr>| hop.is_some_and(|it| self.is_trusted(it.into()));
        self.hops(headers).skip_while(is_proxy).nth(1)?
    }

    #[inline]
    pub(crate) fn is_trusted(&self, address: Address) -> bool {
        self.trusted.get_as_written(address).is_some()
    }

    #[inline]
    pub(crate) fn is_allowed(&self, origin: Origin) -> bool {
        origin.own_address().is_some_and(|address| self.allowed.get(address).is_some())
    }

    pub(crate) fn header(&self) -> &HeaderName {
        &self.header
    }
}

pub(crate) fn header_name(name: &str, at: SettingPath) -> Result<HeaderName, Problem> {
    name.trim().parse().map_err(|_| Problem::new(at, format!("{name:?} is not a header name")))
}
