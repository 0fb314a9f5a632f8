//! The HTTP/2 client, on `h2`. It runs in the call's own task, beside one task for each connection.
//!
//! It is used in place of hyper's pool, which keeps one connection to an origin however many calls
//! wait for a stream, and which can check a connection only with pings.
//!
//! `pool` finds a connection with a free stream, `connection` sends a request on it, and `liveness`
//! notices when it has gone silent.

mod connection;
mod liveness;
mod pool;
#[cfg(test)]
mod tests;

pub(super) use connection::StreamBody;
pub(super) use pool::Http2Pool;
