use std::num::NonZeroUsize;

use bytesize::ByteSize;
use serde::Deserialize;

use super::Timeout;
use crate::sql::Bounds;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub max_connections: usize,
    pub flight_max_connections: Option<usize>,
    pub max_user_connections: usize,
    pub wait_timeout: Timeout,
    pub disconnected_timeout: Timeout,
    pub query_timeout: Timeout,
    pub result_timeout: Timeout,
    pub drain_timeout: Timeout,

    pub max_user_running: NonZeroUsize,
    pub max_user_queued: usize,
    pub queue_timeout: Timeout,

    pub max_memory: Option<ByteSize>,
    pub max_prepared_statements: NonZeroUsize,
    pub max_held_results: NonZeroUsize,
    pub max_result_memory: Option<ByteSize>,
    pub max_set_aside: ByteSize,
    pub max_set_aside_total: ByteSize,

    pub max_sql_size: ByteSize,
    pub max_sql_nesting: usize,
    pub max_sql_tokens: usize,
    pub max_parameters_size: ByteSize,
    pub max_message_size: ByteSize,
    pub max_header_size: ByteSize,
    pub max_streams: u32,
    pub max_failed_logins: std::num::NonZeroU32,
    pub max_pending_logins: NonZeroUsize,
    pub login_timeout: Timeout,
}

impl Limits {
    pub fn of_sql(&self) -> Bounds {
        Bounds { nesting: self.max_sql_nesting, tokens: self.max_sql_tokens }
    }

    /// `max_header_size`, as HTTP/2 counts it.
    pub fn header_size(&self) -> u32 {
        self.max_header_size.as_u64().try_into().unwrap_or(u32::MAX)
    }
}

impl Default for Limits {
    fn default() -> Self {
        let count = |count| NonZeroUsize::new(count).expect("defaults are positive");
        Self {
            max_connections: 1024,
            flight_max_connections: None,
            max_user_connections: 100,
            wait_timeout: Timeout::minutes(8 * 60),
            disconnected_timeout: Timeout::NEVER,
            query_timeout: Timeout::minutes(15),
            result_timeout: Timeout::minutes(10),
            drain_timeout: Timeout::new(std::time::Duration::from_secs(20)),

            max_user_running: count(48),
            max_user_queued: 1024,
            queue_timeout: Timeout::minutes(5),

            max_memory: None,
            max_prepared_statements: count(1024),
            max_held_results: count(256),
            max_result_memory: None,
            max_set_aside: ByteSize::gib(1),
            max_set_aside_total: ByteSize::gib(16),

            max_sql_size: ByteSize::mib(16),
            max_sql_nesting: 1000,
            // Dump tools and drivers fill statements of up to a mebibyte.
            max_sql_tokens: 1 << 20,
            max_parameters_size: ByteSize::mib(512),
            max_message_size: ByteSize::gib(1),
            max_header_size: ByteSize::kib(64),
            max_streams: 1024,
            max_failed_logins: std::num::NonZeroU32::new(300).expect("defaults are positive"),
            max_pending_logins: count(4096),
            login_timeout: Timeout::minutes(1),
        }
    }
}
