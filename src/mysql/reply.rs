//! The packets that end a reply: OK, EOF and errors.

use bytes::BufMut;
use mysql_common::constants::StatusFlags;
use mysql_common::io::BufMutExt;

use super::packet::{Bounds, Output};
use crate::error::Error;

/// An engine's error can quote all of its SQL.
const MESSAGE_LENGTH: usize = 4096;
/// The SQLSTATE by which drivers know that a connection is gone.
const LINK_FAILURE: &str = "08S01";

pub type Reply<T> = Result<T, Fault>;

/// An error in MySQL's terms.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub code: u16,
    state: &'static str,
    message: String,
}

impl Fault {
    fn new(code: u16, state: &'static str, message: impl Into<String>) -> Self {
        Self { code, state, message: message.into() }
    }

    /// Whether the connection cannot go on after it.
    pub fn is_fatal(&self) -> bool {
        self.state == LINK_FAILURE
    }

    pub fn disconnected() -> Self {
        Self::new(1158, LINK_FAILURE, "the client closed its connection")
    }

    pub fn truncated() -> Self {
        Self::new(1158, LINK_FAILURE, "the packet was cut short")
    }

    pub fn out_of_order() -> Self {
        Self::new(1156, LINK_FAILURE, "the packet is out of order")
    }

    pub fn oversized(Bounds { size, setting, .. }: &Bounds) -> Self {
        Self::new(1153, LINK_FAILURE, format!("the packet is longer than {size} bytes (limits.{setting})"))
    }

    pub fn malformed() -> Self {
        Self::new(1835, LINK_FAILURE, "the packet is malformed")
    }

    pub fn needs_tls() -> Self {
        Self::new(3159, "HY000", "this gateway takes only connections with TLS (listen.allow_plaintext)")
    }

    pub fn unknown_command(code: u8) -> Self {
        Self::new(1047, "HY000", format!("this gateway does not take the command {code:#04x}"))
    }

    pub fn unknown_statement(id: u32) -> Self {
        Self::new(1243, "HY000", format!("there is no prepared statement {id} on this connection"))
    }

    pub fn unknown_database(name: &str) -> Self {
        Self::new(1049, "42000", format!("there is no database {name:?}; SHOW DATABASES lists them"))
    }

    pub fn unknown_variable(name: &str) -> Self {
        Self::new(1193, "HY000", format!("there is no variable {name:?}; SHOW VARIABLES lists them"))
    }

    pub fn bad_setting(name: &str, value: &str, cause: &str) -> Self {
        Self::new(1231, "42000", format!("{name} cannot be set to {value:?}: {cause}"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let (code, state) = match error {
            Error::BadLogin(_) => (1045, "28000"),
            Error::NoSession(_) => (1927, LINK_FAILURE),
            Error::OverQuota(_) => (1203, "42000"),
            Error::Denied(_) => (1142, "42000"),
            Error::KillDenied(_) => (1095, "HY000"),
            Error::NotFound(_) => (1094, "HY000"),
            Error::Exists(_) => (1050, "42S01"),
            Error::Cancelled(_) => (1317, "70100"),
            Error::TimedOut(_) => (3024, "HY000"),
            Error::TooLarge(_) => (1153, "HY000"),
            Error::Busy(_) => (1226, "42000"),
            Error::Unsupported(_) => (1235, "42000"),
            Error::Invalid(_) | Error::Unavailable(_) | Error::Internal(_) => (1105, "HY000"),
        };
        Self::new(code, state, error.to_string())
    }
}

impl Output {
    pub fn ok(&mut self, changed_rows: u64, status: StatusFlags) {
        self.outcome(0x00, changed_rows, status);
    }

    fn outcome(&mut self, header: u8, changed_rows: u64, status: StatusFlags) {
        self.packet(|out| {
            out.put_u8(header);
            out.put_lenenc_int(changed_rows);
            out.put_lenenc_int(0); // The last insert id.
            out.put_u16_le(status.bits());
            out.put_u16_le(0); // Warnings.
        });
    }

    pub fn eof(&mut self, status: StatusFlags) {
        if self.deprecates_eof {
            return self.outcome(0xFE, 0, status);
        }
        self.packet(|out| {
            out.put_u8(0xFE);
            out.put_u16_le(0); // Warnings.
            out.put_u16_le(status.bits());
        });
    }

    pub fn error(&mut self, Fault { code, state, message }: &Fault) {
        self.packet(|out| {
            out.put_u8(0xFF);
            out.put_u16_le(*code);
            out.put_u8(b'#');
            out.put_slice(state.as_bytes());
            out.put_slice(&message.as_bytes()[..message.floor_char_boundary(MESSAGE_LENGTH)]);
        });
    }
}
