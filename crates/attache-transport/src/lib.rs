//! Call and serve A2A agents over JSON-RPC, HTTP+JSON and gRPC, at versions 1.0 and 0.3.
//!
//! Everything meets in the [`Agent`] trait. A [`Server`] offers any `Agent` in all six dialects on
//! one port, and a [`Client`] is an `Agent` that speaks whichever dialect a remote card offers.
//! The `examples` folder has one of each.

#![warn(missing_docs)]

mod agent;
mod backoff;
mod call;
mod client;
mod egress;
mod events;
mod failure;
#[allow(missing_docs, reason = "its types are exported only through `internal`")]
mod follow;
mod framing;
mod limits;
mod offload;
mod repair;
mod server;
#[allow(missing_docs, reason = "its type is exported only through `internal`")]
mod transcript;

pub use agent::Agent;
pub use attache_protocol as protocol;
pub use call::{Call, Credential};
pub use client::{Client, ClientOptions};
pub use egress::{Egress, Tls};
pub use events::Events;
pub use limits::Limits;
pub use server::Server;

/// The layers under [`Client`] and [`Server`], for the other attache crates. They may change in
/// any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::agent::{Relay, Reply};
    pub use crate::backoff::Backoff;
    pub use crate::call::Notes;
    pub use crate::call::Owner;
    pub use crate::client::{Found, Miss, Reference, choose_interfaces, find_card, look_for_card};
    pub use crate::client::{Target, in_other_version, refuses_version, task_has_ended};
    pub use crate::client::{is_read, with_implied_tls};
    pub use crate::egress::{AnswerBody, AnswerObserver, Handshake, Observer, basic_authorization};
    pub use crate::egress::{Fetched, Http, Http1Body, Range, Resolver, classify, http1_exchange};
    pub use crate::events::Numbered;
    pub use crate::failure::Failure;
    pub use crate::follow::is_outage;
    pub use crate::follow::{
        Followed, Follower, Method, Poller, Position, Progress, TaskSource, get_task,
    };
    pub use crate::framing::grpc::{Frames, read_status};
    pub use crate::framing::{Body, SseEvent, SseReader, media_type, read_body};
    pub use crate::offload::{Offloadable, end_offload, offload_if_large};
    pub use crate::server::{
        Bound, Claim, FairShare, Health, Holder, Inbound, Listener, Responder, ServedCard,
        ServerTls, Share, Shortage, TrustedProxies, address_group, asks_for_10, interfaces_at,
        is_card_path, is_grpc, read_request, receive, receive_with, shutting_down,
    };
    pub use crate::transcript::Transcript;
}
