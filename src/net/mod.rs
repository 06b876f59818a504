//! Listening for TCP connections, for every door.

mod gather;
mod lobby;
mod proxy;
pub mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
pub use gather::Gather;
pub use lobby::{Lobby, Peer};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::config::Limits;
use crate::cores::Cores;
use crate::gateway::Gateway;
use crate::gauge::Share;

const WARN_EVERY: Duration = Duration::from_secs(60);
pub const PROBE_EVERY: Duration = Duration::from_secs(15);
pub const PROBES: u32 = 3;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    /// Where its connections are served.
    cores: Cores,
}

impl Listener {
    /// `key` is the setting under `[listen]`.
    pub fn bind(key: &str, address: SocketAddr, cores: Cores) -> anyhow::Result<Self> {
        let bind = || -> std::io::Result<Self> {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(4096)?;
            Ok(Self { address: socket.local_addr()?, socket, cores })
        };
        bind().with_context(|| format!("listen.{key}: cannot listen on {address}"))
    }

    /// Serves each connection in a task of its own, until the gateway closes and the last has ended. Dropping this
    /// future closes them all.
    pub async fn serve<F>(self, gateway: &Gateway, connection: impl Fn(TcpStream, Arc<Peer>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (mut connections, lobby) = (JoinSet::new(), &gateway.lobby);
        let admit = |stream: TcpStream, from: SocketAddr, connections: &mut JoinSet<()>| {
            let (runtime, counted) = self.cores.place_connection();
            let _there = runtime.enter();
            let stream = TcpStream::from_std(stream.into_std()?)?;
            tune(&stream).ok();
            let from = SocketAddr::new(from.ip().to_canonical(), from.port());
            let peer = Arc::new(lobby.enter(from, &gateway.directory().config.limits, &gateway.phases.closing));
            connections.spawn(while_welcome(peer.clone(), Box::pin(connection(stream, peer)), counted));
            Ok(())
        };
        let mut warned: Option<Instant> = None;
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                () = gateway.phases.closing.cancelled() => break,
            };
            if let Err(error) = accepted.and_then(|(stream, from)| admit(stream, from, &mut connections)) {
                if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                    warned = Some(Instant::now());
                    tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                }
                // Most likely the descriptors are used up. A stranger can give one back.
                lobby.turn_out_idler();
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

/// Sends small messages at once, and probes a quiet peer, so that one that has vanished is found.
pub fn tune(stream: &TcpStream) -> std::io::Result<()> {
    let probes = TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY).with_retries(PROBES);
    SockRef::from(stream).set_tcp_keepalive(&probes)?;
    // Loopback has no congestion, and where the system's default is BBR, the timers that pace it slow a large result.
    // Every Linux has Reno, and lets anybody choose it.
    #[cfg(target_os = "linux")]
    if stream.peer_addr()?.ip().to_canonical().is_loopback() {
        SockRef::from(stream).set_tcp_congestion(b"reno").ok();
    }
    stream.set_nodelay(true)
}

async fn while_welcome(peer: Arc<Peer>, connection: impl Future<Output = ()>, _counted: Share) {
    tokio::select! {
        biased;
        () = connection => {}
        limit = peer.unwelcome() => tracing::info!(host = %peer.address, limit, "closed a connection that had not logged in"),
    }
}

/// Takes all the file descriptors that the system allows.
pub fn raise_descriptor_limit(limits: &Limits, processors: usize) {
    // For listeners, logs, database files and operators' connections, and for each runtime.
    let reserve = 64 + 4 * processors as u64;
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) if limit.saturating_sub(reserve) < limits.max_connections as u64 => tracing::warn!(
            "limits.max_connections = {} does not fit in {limit} file descriptors; raise the hard limit \
             (ulimit -Hn, or LimitNOFILE under systemd)",
            limits.max_connections
        ),
        Ok(_) => {}
        Err(error) => tracing::warn!(%error, "cannot raise the limit on file descriptors"),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_loopback_connection_uses_reno_whatever_the_system_prefers() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tune(&stream).unwrap();
        assert!(SockRef::from(&stream).tcp_congestion().unwrap().starts_with(b"reno\0"));
    }
}
