//! The client behind a load balancer.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;

use crate::config::Listen;

impl Listen {
    pub fn is_proxy(&self, address: SocketAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.0.contains(&address.ip()))
    }

    /// The last hop that is no trusted proxy. A client can write anything before that, so it is never read.
    pub fn client(&self, peer: SocketAddr, headers: &HeaderMap) -> SocketAddr {
        let lines = headers.get_all("x-forwarded-for").iter();
        let mut hops = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).rev();
        let mut client = peer;
        while self.is_proxy(client)
            && let Some(hop) = hops.next().and_then(parse_hop)
        {
            client = hop;
        }
        client
    }
}

/// Most proxies leave the port out; it is then 0.
fn parse_hop(hop: &[u8]) -> Option<SocketAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse().or_else(|_| hop.parse().map(|ip: IpAddr| SocketAddr::new(ip, 0))).ok()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
