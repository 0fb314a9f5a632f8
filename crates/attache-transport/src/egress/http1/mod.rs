//! A small HTTP/1.1 client for calls to agents, on `httparse`. It runs in the call's own task.
//!
//! It is used in place of hyper's `client::conn::http1`, which costs more CPU per call and keeps
//! 24 kB of buffers for each idle stream; `docs/performance.md` has the figures. The `http1` target
//! in `fuzz` checks that the two read every response alike.
//!
//! `connection` writes the request and reads from the socket, `head` and `body` parse what it
//! reads, and `pool` keeps connections between calls.

mod body;
mod connection;
mod head;
mod pool;

pub use body::Http1Body;
pub use connection::http1_exchange;
pub(super) use head::AbsoluteForm;
pub(super) use pool::{IdleLimit, IdlePool, PoolKey, PooledBody, SAFE_IDLE_TIME};
