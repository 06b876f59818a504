use std::fmt;

use tokio::time::Instant;

use super::{SessionId, Token};
use crate::config::Timeout;
use crate::error::Error;

/// Why a session ended. Nothing else ends one.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Closed,
    /// Only for a session that cannot outlive its TCP connection.
    ConnectionClosed,
    Killed {
        by: String,
    },
    Idle(Timeout),
    Disconnected(Timeout),
    UserRemoved,
    UserDisabled {
        by: String,
    },
    BackendRemoved,
    Shutdown,
}

/// What the pool remembers of a session.
#[derive(Clone)]
pub struct Ended {
    pub id: SessionId,
    pub token: Token,
    pub user: String,
    pub ending: Ending,
    pub at: Instant,
}

impl Ending {
    /// For logs and metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::ConnectionClosed => "connection_closed",
            Self::Killed { .. } => "killed",
            Self::Idle(_) => "wait_timeout",
            Self::Disconnected(_) => "disconnected_timeout",
            Self::UserRemoved => "user_removed",
            Self::UserDisabled { .. } => "user_disabled",
            Self::BackendRemoved => "backend_removed",
            Self::Shutdown => "shutdown",
        }
    }

    /// The answer to any later call under the session's token.
    pub fn refusal(&self, token: &Token) -> Error {
        Error::NoSession(format!("the session {} has ended: {self}. Log in again", token.masked()))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Closed => write!(formatter, "closed by its client"),
            Self::ConnectionClosed => write!(formatter, "its connection was closed"),
            Self::Killed { by } => write!(formatter, "killed by {by}"),
            Self::Idle(timeout) => write!(formatter, "idle for {timeout} (wait_timeout)"),
            Self::Disconnected(timeout) => write!(formatter, "disconnected for {timeout} (disconnected_timeout)"),
            Self::UserRemoved => write!(formatter, "its user was removed"),
            Self::UserDisabled { by } => write!(formatter, "its user was disabled by {by}"),
            Self::BackendRemoved => write!(formatter, "its backend was removed"),
            Self::Shutdown => write!(formatter, "the gateway shut down"),
        }
    }
}
