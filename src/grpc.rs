//! Errors as gRPC statuses, for the Flight and admin doors.

use tonic::{Code, Status};

use crate::error::Error;

/// Clients accept 8 KiB of trailers, and percent-encoding can triple a message.
const LONGEST_MESSAGE: usize = 2000;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::BadLogin(_) | Error::NoSession(_) => Code::Unauthenticated,
            Error::OverQuota(_) | Error::TooLarge(_) | Error::Busy(_) => Code::ResourceExhausted,
            Error::Denied(_) | Error::KillDenied(_) => Code::PermissionDenied,
            Error::NotFound(_) => Code::NotFound,
            Error::Exists(_) => Code::AlreadyExists,
            Error::Invalid(_) => Code::InvalidArgument,
            Error::Cancelled(_) => Code::Cancelled,
            Error::TimedOut(_) => Code::DeadlineExceeded,
            Error::Unavailable(_) => Code::Unavailable,
            Error::Unsupported(_) => Code::Unimplemented,
            Error::Internal(_) => Code::Internal,
        };
        let mut message = error.to_string();
        if message.len() > LONGEST_MESSAGE {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            message.push('…');
        }
        Self::new(code, message)
    }
}
