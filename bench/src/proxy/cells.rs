//! What is measured, and beside whom.

use jsonwebtoken::Algorithm;
use turnike_bench::Expect;

pub const CLIENTS: usize = 10_000;
pub const ROUNDS: usize = 11;

#[derive(Clone, Copy)]
pub struct Cell {
    pub name: &'static str,
    pub peers: &'static [Peer],
    pub expect: Expect,
    /// In one round. To refuse, the round that warms up must use every client's quota.
    pub requests: usize,
    pub ask: Ask,
    pub wire: Wire,
    pub jwt: Option<Algorithm>,
    pub workers: usize,
}

#[derive(Clone, Copy)]
pub enum Peer {
    Nginx,
    Traefik,
    /// Turnike itself, since this nginx reads no JWTs.
    WithoutJwt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ask {
    Get,
    GetLarge,
    Post,
    /// Forward-auth, which the server answers by itself.
    Check,
}

/// Between the client and the proxy. The upstream always gets plain HTTP/1.1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    Plain,
    Tls,
    Http2OverTls,
}

pub const GET: Cell = Cell {
    name: "proxy: GET, admitted",
    peers: &[Peer::Nginx, Peer::Traefik],
    expect: Expect::Admitted,
    requests: CLIENTS,
    ask: Ask::Get,
    wire: Wire::Plain,
    jwt: None,
    workers: 1,
};
const NGINX: Cell = Cell { peers: &[Peer::Nginx], requests: 5_000, ..GET };
const CHECK: Cell = Cell { ask: Ask::Check, requests: CLIENTS, ..NGINX };

/// Turnike remembers the tokens that it has verified, so these rounds check no signature.
const KNOWN: Cell = Cell { peers: &[Peer::WithoutJwt], requests: CLIENTS, ..GET };
/// So few requests that no token comes twice.
const NEW: Cell = Cell { requests: CLIENTS / (ROUNDS + 1), ..KNOWN };

/// nginx's lowest rate is one a minute, so a cell that refuses must end within that.
pub const CELLS: &[Cell] = &[
    GET,
    Cell { name: "proxy: GET, refused", expect: Expect::Refused, ..GET },
    Cell { name: "proxy: POST of 2 kB, admitted", ask: Ask::Post, requests: 5_000, ..GET },
    Cell { name: "proxy: GET of 100 kB, admitted", ask: Ask::GetLarge, requests: 2_500, ..GET },
    Cell { name: "proxy: TLS, admitted", wire: Wire::Tls, ..NGINX },
    Cell { name: "proxy: HTTP/2 over TLS, admitted", wire: Wire::Http2OverTls, ..NGINX },
    Cell { name: "proxy: two workers, admitted", workers: 2, ..NGINX },
    Cell { name: "proxy: forward-auth, admitted", ..CHECK },
    Cell { name: "proxy: forward-auth, refused", expect: Expect::Refused, ..CHECK },
    Cell { name: "proxy: JWT HS256, seen before", jwt: Some(Algorithm::HS256), ..KNOWN },
    Cell { name: "proxy: JWT HS256, new", jwt: Some(Algorithm::HS256), ..NEW },
    Cell { name: "proxy: JWT RS256, seen before", jwt: Some(Algorithm::RS256), ..KNOWN },
    Cell { name: "proxy: JWT RS256, new", jwt: Some(Algorithm::RS256), ..NEW },
];
