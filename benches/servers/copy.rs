//! A yardstick for a relay: it copies TCP's bytes, and knows nothing of HTTP/2.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};

/// Smaller and larger ones were slower.
const BUFFER: usize = 256 << 10;

pub async fn serve(port: u16, to: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    loop {
        let (mut client, mut server) =
            (listener.accept().await?.0, TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        tokio::spawn(async move { copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await });
    }
}
