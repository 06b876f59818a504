//! One login to an upstream, and what a failure of its calls means.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arrow_flight::sql::{Any, ProstMessageExt};
use arrow_flight::{Action, FlightDescriptor, HandshakeRequest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use prost::Message;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tonic::Code;

use super::Cluster;
use super::call::{Fault, Reply};
use super::host::{self, Host};
use super::scrub::scrub;
use crate::config::{Account, Secret};
use crate::error::{Error, Result};
use crate::gauge::Share;
use crate::grpc;

/// Short enough to leave time for another of the `urls`.
const LOGIN_DEADLINE: Duration = Duration::from_secs(10);
/// How long a stalled upstream has to answer a login or a close that nobody waits for any more.
const LATE_DEADLINE: Duration = Duration::from_secs(120);
/// For what is tidied up in the background.
const CHORE_DEADLINE: Duration = Duration::from_secs(5);

const HANDSHAKE: &str = "/arrow.flight.protocol.FlightService/Handshake";
const DO_ACTION: &str = "/arrow.flight.protocol.FlightService/DoAction";
const CLOSE_SESSION: &str = "CloseSession";

pub struct Session {
    pub cluster: Arc<Cluster>,
    pub home: Arc<Host>,
    authorization: Option<HeaderValue>,
    /// Whether the login made a session. Without one, all of the upstream's clients share any state.
    pub is_own: bool,
    cookies: Mutex<BTreeMap<String, String>>,
    lost: AtomicBool,
    /// The upstream has answered its CloseSession.
    closed: AtomicBool,
    /// Whether the current statement may have begun to run.
    ran: AtomicBool,
    /// The cancelling of a result that was left early.
    cancelling: Mutex<Option<JoinHandle<()>>>,
    _counted: Share,
}

impl Session {
    pub async fn open(
        cluster: &Arc<Cluster>,
        host: &Arc<Host>,
        counted: Share,
        account: &Account,
    ) -> Result<Arc<Self>> {
        let name = &cluster.name;
        let mut session = Self {
            cluster: cluster.clone(),
            // A server may keep one session for each token and connection, so a token shares no connection.
            home: if account.token.is_some() { host.for_one_session() } else { host.clone() },
            authorization: credential(account, name)?,
            is_own: false,
            cookies: Mutex::default(),
            lost: false.into(),
            closed: false.into(),
            ran: false.into(),
            cancelling: Mutex::default(),
            _counted: counted,
        };
        // In a task, so that a session which opens after its deadline is dropped there, and so closed.
        let login = tokio::spawn(timeout(LATE_DEADLINE, async move { (session.shake_hands().await, session) }));
        let Ok(Ok(Ok((outcome, session)))) = timeout(LOGIN_DEADLINE, login).await else {
            let url = host.location.to_string();
            tracing::warn!(backend = name, url, "an upstream did not answer a login in time");
            return Err(cluster.unavailable());
        };
        match outcome {
            Ok(()) | Err(Fault::Status(Code::Unimplemented, _)) => {}
            Err(fault) => return Err(session.login_error(&fault, account)),
        }
        // A handshake that gives no token may have let anybody in.
        if cluster.passthrough && !session.is_own && account.token.is_none() {
            return Err(Error::Denied(format!("the backend {name} checks no password (backends.{name}.passthrough)")));
        }
        Ok(Arc::new(session))
    }

    /// Takes up the token that the server offers.
    async fn shake_hands(&mut self) -> Result<(), Fault> {
        let mut reply = self.call(HANDSHAKE, &HandshakeRequest::default()).await?;
        while reply.message::<()>().await?.is_some() {}
        let is_new = |value: &HeaderValue| {
            value.as_bytes().starts_with(b"Bearer ") && Some(value) != self.authorization.as_ref()
        };
        if let Some(mut token) = reply.headers.remove(AUTHORIZATION).filter(is_new) {
            token.set_sensitive(true);
            (self.authorization, self.is_own) = (Some(token), true);
        }
        Ok(())
    }

    /// The upstream's words stay in the log: a client would take them for words about its own login.
    fn login_error(&self, fault: &Fault, account: &Account) -> Error {
        let name = &self.cluster.name;
        let is_refusal = matches!(fault, Fault::Status(Code::Unauthenticated | Code::PermissionDenied, _));
        if !(is_refusal && self.cluster.passthrough) {
            self.log(&self.home, fault, account.password.as_ref().map_or("", Secret::expose));
        }
        match fault {
            _ if is_refusal => self.refused_login(),
            Fault::Status(Code::ResourceExhausted, _) => Error::Unavailable(format!(
                "the backend {name} has no room for another session; lower backends.{name}.max_sessions"
            )),
            _ => self.cluster.unavailable(),
        }
    }

    fn refused_login(&self) -> Error {
        let name = &self.cluster.name;
        Error::BadLogin(format!(
            "the backend {name} refused the gateway's login; check the username and password, or the token, \
             under backends.{name}"
        ))
    }

    /// Ends the upstream's session, if it is this one's own and the upstream knows how.
    pub async fn close(&self) -> Result<()> {
        if !self.is_own {
            return Ok(());
        }
        let outage = self.try_action(CLOSE_SESSION, Bytes::new()).await.err().filter(Fault::is_outage);
        self.closed.store(outage.is_none(), Relaxed);
        outage.filter(|_| !self.is_lost()).map_or(Ok(()), |fault| Err(self.explain(fault, "")))
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    /// For a session whose state nobody knows.
    pub fn give_up(&self) {
        self.lost.store(true, Relaxed);
    }

    pub fn was_refused(&self) -> bool {
        self.is_lost() && !self.ran.load(Relaxed)
    }

    /// Starts one of the core's calls, once the one before it has been cancelled.
    pub async fn next_call(&self) {
        self.ran.store(false, Relaxed);
        let cancelling = self.cancelling.lock().take();
        if let Some(cancelling) = cancelling {
            cancelling.await.ok();
        }
    }

    /// Takes the outcome of a call that runs a statement, and notes whether it may have.
    pub fn attempted<T>(&self, outcome: Result<T, Fault>, secret: &str) -> Result<T> {
        let is_unseen = |fault: &Fault| matches!(fault, Fault::Unsent(_) | Fault::TurnedAway) || self.is_unknown(fault);
        self.ran.fetch_or(!outcome.as_ref().is_err_and(is_unseen), Relaxed);
        outcome.map_err(|fault| self.explain(fault, secret))
    }

    /// Runs `chore` in the background, so that no client waits for it.
    pub fn spawn(&self, chore: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.cluster.tasks.spawn(async move { timeout(CHORE_DEADLINE, chore).await.unwrap_or_default() })
    }

    pub fn cancel_with(&self, chore: impl Future<Output = ()> + Send + 'static) {
        *self.cancelling.lock() = Some(self.spawn(chore));
    }

    /// A call's headers, with those that say whose it is.
    pub fn headers(&self) -> HeaderMap {
        let cookies: Vec<_> = self.cookies.lock().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let cookies = HeaderValue::try_from(cookies.join("; ")).ok().filter(|cookies| !cookies.is_empty());
        let mut headers = host::headers();
        for (name, value) in [(AUTHORIZATION, self.authorization.clone()), (COOKIE, cookies)] {
            value.map(|value| headers.insert(name, value));
        }
        headers
    }

    /// Calls the session's own host.
    pub async fn call(&self, path: &'static str, message: &impl Message) -> Result<Reply, Fault> {
        let reply = self.home.call(path, &self.headers(), grpc::frame(message)).await?;
        let cookies = reply.headers.get_all(SET_COOKIE).iter();
        for (name, value) in cookies.filter_map(|cookie| cookie.to_str().ok()?.split(';').next()?.split_once('=')) {
            self.cookies.lock().insert(name.into(), value.into());
        }
        Ok(reply)
    }

    /// Returns the body of the action's result.
    pub async fn try_action(&self, name: &str, body: impl Into<Bytes>) -> Result<Bytes, Fault> {
        let reply = self.call(DO_ACTION, &Action::new(name, body)).await?;
        Ok(reply.single::<arrow_flight::Result>().await?.body)
    }

    /// One of Flight SQL's own actions, whose messages are wrapped in an `Any`.
    pub async fn action<T: Message + Default>(&self, name: &str, request: &impl ProstMessageExt) -> Result<T> {
        let act = async { Ok(T::decode(Any::decode(self.try_action(name, pack(request)).await?)?.value)?) };
        act.await.map_err(|fault| self.explain(fault, ""))
    }

    /// What a client is told of a fault at the session's own host. `secret` is the call's handle or ticket.
    pub fn explain(&self, fault: Fault, secret: &str) -> Error {
        let name = &self.cluster.name;
        self.lost.fetch_or(fault.is_outage() || self.is_unknown(&fault), Relaxed);
        match self.is_unknown(&fault) {
            true if self.is_own => Error::Unavailable(format!("the session on the backend {name} was lost")),
            true => Error::Unavailable(self.refused_login().to_string()),
            false => self.explain_at(&self.home, fault, secret),
        }
    }

    pub fn explain_at(&self, host: &Host, fault: Fault, secret: &str) -> Error {
        let name = &self.cluster.name;
        let (Fault::Status(code, text), false) = (&fault, fault.is_outage()) else {
            self.log(host, &fault, secret);
            return self.cluster.unavailable();
        };
        let fronts = self.cluster.fronts.iter().map(|(front, _)| front.location.host());
        let text = self.scrub(text, secret, &fronts.chain([host.location.host()]).collect::<Vec<_>>());
        let quoted = |what: &str| format!("the backend {name} {what}: {text}");
        match code {
            Code::Unauthenticated => {
                self.log(host, &fault, secret);
                Error::Unavailable(format!(
                    "a host of the backend {name} wants credentials for this result; the gateway's log names it \
                     (backends.{name}.trusted_endpoint_hosts)"
                ))
            }
            Code::Cancelled => Error::Cancelled(quoted("cancelled the statement")),
            Code::DeadlineExceeded => Error::TimedOut(quoted("timed out")),
            Code::ResourceExhausted => Error::TooLarge(quoted("is past one of its own limits")),
            Code::Unimplemented => Error::Unsupported(quoted("cannot do this")),
            Code::PermissionDenied => Error::Denied(text),
            Code::NotFound => Error::NotFound(text),
            Code::AlreadyExists => Error::Exists(text),
            // Most engines report bad SQL as INTERNAL or UNKNOWN.
            _ => Error::Invalid(text),
        }
    }

    /// Whether the upstream no longer knows the session. StarRocks says that it cannot find the token.
    fn is_unknown(&self, fault: &Fault) -> bool {
        match fault {
            Fault::Status(Code::NotFound, text) => self.is_own && text.contains(self.token()),
            _ => matches!(fault, Fault::Status(Code::Unauthenticated, _)),
        }
    }

    fn log(&self, host: &Host, fault: &Fault, secret: &str) {
        let (backend, url) = (&self.cluster.name, host.location.to_string());
        tracing::warn!(backend, url, cause = self.scrub(&fault.to_string(), secret, &[]), "an upstream call failed");
    }

    fn scrub(&self, text: &str, secret: &str, hosts: &[&str]) -> String {
        let cookies = self.cookies.lock();
        let secrets: Vec<_> = cookies.values().map(String::as_str).chain([self.token(), secret]).collect();
        scrub(text, &secrets, hosts)
    }

    fn token(&self) -> &str {
        let value = self.authorization.as_ref().and_then(|value| value.to_str().ok());
        value.and_then(|value| value.split_once(' ')).map_or("", |(_, token)| token)
    }
}

impl Drop for Session {
    /// Its login or its close came too late, or the close was lost with its connection. No shutdown waits for this.
    fn drop(&mut self) {
        if self.is_own && !self.closed.load(Relaxed) {
            let (home, headers) = (self.home.clone(), self.headers());
            let close = grpc::frame(&Action::new(CLOSE_SESSION, Bytes::new()));
            tokio::spawn(timeout(LATE_DEADLINE, async move {
                home.call(DO_ACTION, &headers, close).await?.single::<()>().await
            }));
        }
    }
}

fn credential(account: &Account, backend: &str) -> Result<Option<HeaderValue>> {
    let text = match account {
        Account { token: Some(token), .. } => format!("Bearer {}", token.expose()),
        Account { username: Some(user), password, .. } => {
            let password = password.as_ref().map_or("", Secret::expose);
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
        }
        _ => return Ok(None),
    };
    let unfit = |_| Error::BadLogin(format!("backends.{backend}.token has a character that no header can hold"));
    let mut value = HeaderValue::try_from(text).map_err(unfit)?;
    value.set_sensitive(true);
    Ok(Some(value))
}

pub fn pack(message: &impl ProstMessageExt) -> Vec<u8> {
    message.as_any().encode_to_vec()
}

pub fn descriptor(command: &impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(pack(command))
}

/// The part of a ticket or command that an error might quote: its handle.
pub fn quotable(bytes: &Bytes) -> String {
    use arrow_flight::sql::Command;
    let handle = match Any::decode(bytes.clone()).map(Command::try_from) {
        Ok(Ok(Command::TicketStatementQuery(ticket))) => ticket.statement_handle,
        Ok(Ok(Command::CommandPreparedStatementQuery(query))) => query.prepared_statement_handle,
        Ok(Ok(Command::CommandPreparedStatementUpdate(update))) => update.prepared_statement_handle,
        _ => bytes.clone(),
    };
    String::from_utf8_lossy(&handle).into_owned()
}
