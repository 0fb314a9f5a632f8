//! The client, the server and the egress guard, over loopback.

mod bad_agents;
mod bad_input;
mod compression;
mod connections;
mod egress;
mod event_stream;
mod examples;
mod listener;
mod negotiation;
mod redirects;
mod released_api;
mod stream_framing;
mod support;
mod tls;
mod wrong_answers;
