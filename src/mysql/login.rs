//! From a new connection to its session.
//!
//! The door offers `caching_sha2_password`, and always asks for the password itself: only its Argon2 hash is stored.

use std::sync::Arc;

use bytes::BytesMut;
use mysql_common::collations::{Collation, CollationId};
use mysql_common::constants::{CapabilityFlags, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthSwitchRequest, HandshakePacket, HandshakeResponse};
use mysql_common::proto::MySerialize;
use tokio::net::TcpStream;

use super::packet::{self, Bounds, Input, Output};
use super::reply::{Fault, Reply};
use super::{Connection, Door, VERSION, close, query, rows, variables};
use crate::auth::Credentials;
use crate::error::Error;
use crate::net::Peer;
use crate::net::tls::Stream;
use crate::session::{Arrival, Link, Protocol, Session, random_text};

const PLUGIN: &[u8] = b"caching_sha2_password";
const MORE_DATA: u8 = 0x01;
const SEND_PUBLIC_KEY: u8 = 0x02;
const SEND_PASSWORD: u8 = 0x04;

/// `LOCAL_FILES` is not among them, so no client expects to be asked for a file.
const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_LONG_PASSWORD
    .union(CapabilityFlags::CLIENT_FOUND_ROWS)
    .union(CapabilityFlags::CLIENT_LONG_FLAG)
    .union(CapabilityFlags::CLIENT_CONNECT_WITH_DB)
    .union(CapabilityFlags::CLIENT_PROTOCOL_41)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_MULTI_STATEMENTS)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PS_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_CONNECT_ATTRS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    // Without it, Connector/J takes a result for an empty one if it hoped for a cursor.
    .union(CapabilityFlags::CLIENT_DEPRECATE_EOF);

/// What a client says of itself.
pub struct Hello {
    user: String,
    database: Option<String>,
    /// The connection attribute of that name.
    backend: Option<String>,
    client: String,
    collation: u8,
    /// Whether it has a password, if it answered with the plugin that was offered.
    has_password: Option<bool>,
    nonce: Vec<u8>,
    pub takes_scripts: bool,
    pub deprecates_eof: bool,
}

impl Hello {
    pub fn parse(packet: &[u8], nonce: &[u8]) -> Reply<Self> {
        let response: HandshakeResponse = ParseBuf(packet).parse(()).map_err(|_| Fault::malformed())?;
        let capabilities = response.capabilities();
        if !capabilities.contains(CapabilityFlags::CLIENT_PROTOCOL_41 | CapabilityFlags::CLIENT_PLUGIN_AUTH) {
            return Err(Error::Unsupported("this client is too old for caching_sha2_password".into()).into());
        }
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).map_err(|_| Fault::malformed());
        let mut attributes = response.connect_attributes().unwrap_or_default();
        let names = ["program_name", "_client_name", "_client_version"].map(|key| attributes.remove(key));
        let is_offered = response.auth_plugin().is_some_and(|plugin| plugin.as_bytes() == PLUGIN);
        Ok(Self {
            user: text(response.user())?,
            database: response.db_name().filter(|name| !name.is_empty()).map(text).transpose()?,
            backend: attributes.remove("backend"),
            client: names.into_iter().flatten().collect::<Vec<_>>().join(" "),
            collation: response.collation(),
            has_password: is_offered.then(|| is_scramble(response.scramble_buf())),
            nonce: nonce.into(),
            takes_scripts: capabilities.contains(CapabilityFlags::CLIENT_MULTI_STATEMENTS),
            deprecates_eof: capabilities.contains(CapabilityFlags::CLIENT_DEPRECATE_EOF),
        })
    }
}

fn is_scramble(bytes: &[u8]) -> bool {
    !matches!(bytes, [] | [0])
}

/// A request for TLS is the fixed part of a hello, without the rest.
fn asks_for_tls(packet: &[u8]) -> bool {
    let flags = ParseBuf(packet).checked_eat_u32_le().map(CapabilityFlags::from_bits_truncate);
    packet.len() == 32 && flags.is_some_and(|flags| flags.contains(CapabilityFlags::CLIENT_SSL))
}

impl Door {
    /// Greets a client, and starts TLS if it asks. Gives nothing if the connection was closed instead.
    pub(super) async fn greet(&self, stream: TcpStream, link: &Link) -> Option<(Input, Output, Hello)> {
        let (tls, allows_plaintext) = {
            let directory = self.gateway.directory();
            (directory.tls.clone(), directory.config.allows_plaintext())
        };
        // Clients read it as a C string, so it holds no zero.
        let nonce = &random_text().into_bytes()[..20];
        let mut capabilities = CAPABILITIES;
        capabilities.set(CapabilityFlags::CLIENT_SSL, tls.is_some());
        let greeting = HandshakePacket::new(
            10,
            VERSION.as_bytes(),
            link.session_id()?.0,
            *nonce.first_chunk()?,
            Some([&nonce[8..], &[0]].concat()),
            capabilities,
            rows::UTF8,
            StatusFlags::SERVER_STATUS_AUTOCOMMIT,
            Some(PLUGIN),
        );
        let (mut input, mut output) = packet::split(Stream::Left(stream));
        output.packet(|out| greeting.serialize(out));
        let mut answer = self.exchange(&mut input, &mut output).await;
        if let Some(tls) = tls.filter(|_| answer.as_deref().is_ok_and(asks_for_tls)) {
            let sequence = output.sequence;
            let Stream::Left(stream) = packet::join(input, output) else { return None };
            (input, output) = packet::split(tls.accept(stream).await.ok()?);
            output.sequence = sequence;
            answer = self.exchange(&mut input, &mut output).await;
        } else if !allows_plaintext {
            answer = answer.and(Err(Fault::needs_tls()));
        }
        match answer.and_then(|answer| Hello::parse(&answer, nonce)) {
            Ok(hello) => Some((input, output, hello)),
            Err(fault) => {
                close(input, output, Some(fault)).await;
                None
            }
        }
    }

    pub(super) async fn log_in(
        &self,
        input: &mut Input,
        output: &mut Output,
        hello: &Hello,
        peer: &Peer,
        link: &Link,
    ) -> Reply<Arc<Session>> {
        // The `mysql` prompt names latin1 when the locale is unset, and passes its terminal's bytes on as they are.
        let collation = Collation::from(CollationId::from(u16::from(hello.collation)));
        if collation.charset() != "latin1" {
            variables::require_utf8("the character set", collation.charset())?;
        }
        let password = self.ask_for_password(input, output, hello).await?;
        let credentials = Credentials::Password { user: hello.user.clone(), password: password.into() };
        // A backend that takes the client's own login has to be known now.
        let user = self.gateway.directory().users.get(&hello.user).cloned();
        let database = hello.database.as_deref().filter(|name| user.is_some_and(|user| user.role_on(name).is_some()));
        let backend = hello.backend.as_deref().or(database);
        let arrival = Arrival { protocol: Protocol::Mysql, link, host: peer.address, client: &hello.client, backend };
        Ok(self.gateway.log_in(&credentials, &arrival).await?)
    }

    /// It may come in clear: a connection without TLS gets this far only where plaintext is allowed.
    async fn ask_for_password(&self, input: &mut Input, output: &mut Output, hello: &Hello) -> Reply<String> {
        let has_password = match hello.has_password {
            Some(has_password) => has_password,
            None => {
                output.packet(|out| AuthSwitchRequest::new(PLUGIN, [&hello.nonce[..], &[0]].concat()).serialize(out));
                is_scramble(&self.exchange(input, output).await?)
            }
        };
        if !has_password {
            return Ok(String::new());
        }
        output.packet(|out| out.extend([MORE_DATA, SEND_PASSWORD]));
        let mut answer = self.exchange(input, output).await?;
        if answer[..] == [SEND_PUBLIC_KEY] {
            let pem = self.key.public_pem().await?;
            output.packet(|out| out.extend([MORE_DATA].iter().chain(pem.as_bytes())));
            answer = self.exchange(input, output).await?;
        }
        let mut password = match self.key.decrypt(&answer).await {
            Some(masked) => masked.iter().zip(hello.nonce.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect(),
            None => answer.to_vec(),
        };
        password.pop_if(|last| *last == 0);
        Ok(String::from_utf8(password).map_err(|_| Error::wrong_password())?)
    }

    /// Sends what is gathered, and reads the client's answer.
    async fn exchange(&self, input: &mut Input, output: &mut Output) -> Reply<BytesMut> {
        output.flush().await?;
        let bounds = Bounds::of_login(&self.gateway.directory().config.limits);
        input.read(&mut output.sequence, &bounds).await?.ok_or_else(Fault::disconnected)
    }
}

impl Connection<'_> {
    /// Finishes the login.
    pub(super) async fn welcome(&mut self, hello: Hello) -> Reply<()> {
        let caller = self.session.enter()?;
        // A backend that is down keeps nobody out: control statements work without it.
        if let Err(unknown @ Error::Unsupported(_)) = query::dialect(&caller).await {
            return Err(unknown.into());
        }
        match (hello.database, hello.backend) {
            (Some(name), Some(backend)) if name != backend => self.use_namespace(&caller, &name).await?,
            (Some(name), _) => self.use_database(&caller, &name).await?,
            (None, _) => {}
        }
        self.output.ok(0, self.status());
        self.output.end_reply().await
    }
}
