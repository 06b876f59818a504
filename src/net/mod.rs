//! Listening for TCP connections, for every door.

mod gather;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
pub use gather::Gather;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// `key` is the setting under `[listen]`.
    pub fn bind(key: &str, address: SocketAddr) -> anyhow::Result<Self> {
        let bind = || -> std::io::Result<Self> {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(4096)?;
            Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().with_context(|| format!("listen.{key}: cannot listen on {address}"))
    }

    /// Serves each connection in a task of its own. Dropping this future closes them all.
    pub async fn serve<F>(self, connection: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => {
                        stream.set_nodelay(true).ok();
                        connections.spawn(connection(stream, SocketAddr::new(peer.ip().to_canonical(), peer.port())));
                    }
                    Err(error) => {
                        // Most likely the descriptors are used up, and some will come back.
                        tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }
}
