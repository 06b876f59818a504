//! Sorts the engine's errors into the gateway's kinds.

use duckdb_neo::error::DuckDBError;

use crate::error::Error;

const DISK_FULL: [&str; 3] = ["No space left on device", "quota exceeded", "File too large"];
const NO_MEMORY: [&str; 3] = ["(bad allocation)", "Allocation failure", "memory allocation failed"];
/// How a failed commit's cause begins if it is memory. Its other words can be a user's.
const STARVED: [&str; 8] = [
    "could not allocate",
    "failed to allocate",
    "failed to offload",
    "failed to pin",
    "failed to reserve",
    "Allocation failure",
    "Failed to allocate",
    "Failed to re-allocate",
];
const STARVED_COMMIT: &str = "the commit ran out of memory";

impl From<duckdb_neo::Error> for Error {
    fn from(duckdb_neo::Error { code, mut message }: duckdb_neo::Error) -> Self {
        if code == DuckDBError::DatabaseTransaction
            && let Some(cause) = message.strip_prefix("TransactionContext Error: Failed to commit: ")
            && (STARVED.iter().any(|words| cause.starts_with(words)) || is_failed_spill(cause))
        {
            let setting = if cause.contains(" used)") { "memory_limit" } else { "limits.max_memory, or the disk" };
            return Self::TooLarge(format!("{STARVED_COMMIT} ({setting}): {cause}"));
        }
        // It names the machine's files, and tells a client nothing.
        message.truncate(message.find("\n\nStack Trace:").unwrap_or(message.len()));
        match code {
            DuckDBError::ConfigurationPermission => Self::Denied(format!("{message} (outside allowed_paths)")),
            DuckDBError::DatabaseTransaction if message.contains("launched in read-only mode") => Self::Denied(
                format!("{message}; a write needs the writer role, and a transaction that is not READ ONLY"),
            ),
            DuckDBError::InputInvalid if message.contains("configuration has been locked") => Self::Denied(message),
            // The engine says how much is used only of its own limits.
            DuckDBError::ResourceOutOfMemory if message.contains(" used)") => Self::TooLarge(message),
            DuckDBError::ResourceOutOfMemory => refused_memory(&message),
            DuckDBError::RuntimeInterrupt => Self::Cancelled(message),
            DuckDBError::RuntimeInternal | DuckDBError::RuntimeFatal => Self::Internal(message),
            // The engine passes the system's words on, under whichever code the failed step has.
            _ if DISK_FULL.iter().any(|words| message.contains(words)) => Self::TooLarge(message),
            _ if NO_MEMORY.iter().any(|words| message.contains(words)) => refused_memory(&message),
            _ => Self::Invalid(message),
        }
    }
}

/// Memory could not be freed, because the disk is full.
fn is_failed_spill(cause: &str) -> bool {
    cause.starts_with("Could not write file") && cause.contains("/duckdb_temp_")
}

/// Whether a step of the statement itself met `memory_limit`.
pub fn is_out_of_memory(error: &Error) -> bool {
    matches!(error, Error::TooLarge(message) if message.starts_with("Out of Memory Error"))
}

pub fn is_starved_commit(error: &Error) -> bool {
    matches!(error, Error::TooLarge(message) if message.starts_with(STARVED_COMMIT))
}

/// Leaves out the engine's advice, which is about its own limit.
pub fn refused_memory(message: &str) -> Error {
    let step = message.lines().next().unwrap_or_default();
    Error::TooLarge(format!("the statement needs more memory than the gateway has left (limits.max_memory): {step}"))
}
