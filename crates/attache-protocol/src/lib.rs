//! The Agent2Agent (A2A) protocol as data: its model, its errors and its Agent Cards.
//!
//! The model is that of version 1.0 and is generated from `proto/a2a.proto`. Its types read and
//! write the protocol's JSON through serde, and keep fields that they do not know. Version 0.3 is
//! translated to and from it. Nothing here does I/O; `attache-transport` adds a client and a server.
//!
//! ```
//! use attache_protocol::{Message, Part, SendMessageRequest};
//!
//! let request = SendMessageRequest::from(Message::user("m-1", [Part::text("hello")]));
//! assert_eq!(
//!     serde_json::to_string(&request)?,
//!     r#"{"message":{"messageId":"m-1","role":"ROLE_USER","parts":[{"text":"hello"}]}}"#,
//! );
//! # Ok::<(), serde_json::Error>(())
//! ```

#![warn(missing_docs)]

#[cfg(feature = "_schemars")]
mod admin_schemas;
#[doc(hidden)]
pub mod answer;
pub mod card;
#[doc(hidden)]
pub mod codec;
mod dialect;
mod error;
mod json;
mod losses;
mod model;
mod operation;
mod runtime;
pub mod schema;
mod timestamp;
mod v03;
mod validate;

pub use dialect::{Binding, Dialect, Version};
pub use error::{Error, ErrorKind};
pub use json::{Json, JsonObject};
pub use model::*;
pub use operation::{Operation, Request, Response};
pub use timestamp::Timestamp;
