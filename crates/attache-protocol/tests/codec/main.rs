//! Every payload in every dialect: generated ones, damaged ones, and those that real SDKs send.

mod errors;
mod round_trips;
mod strategies;
mod wire_examples;

use attache_protocol::codec::{self, Losses, Reader};
use attache_protocol::{Binding, Dialect, Error, Operation, Request, Response, Version};
use proptest::test_runner::{Config, RngSeed};

const RPC: Dialect = Dialect::new(Binding::JsonRpc, Version::V1_0);
const REST: Dialect = Dialect::new(Binding::HttpJson, Version::V1_0);
const GRPC: Dialect = Dialect::new(Binding::Grpc, Version::V1_0);
const RPC_03: Dialect = Dialect::new(Binding::JsonRpc, Version::V0_3);
const REST_03: Dialect = Dialect::new(Binding::HttpJson, Version::V0_3);
const GRPC_03: Dialect = Dialect::new(Binding::Grpc, Version::V0_3);

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn reader(dialect: Dialect, losses: &mut Losses) -> Reader<'_> {
    Reader { dialect, max_depth: 128, losses }
}

fn read_request(
    dialect: Dialect,
    operation: Operation,
    payload: impl AsRef<[u8]>,
) -> Result<Request, Error> {
    reader(dialect, &mut Losses::default()).request(operation, payload.as_ref())
}

fn read_response(
    dialect: Dialect,
    operation: Operation,
    payload: impl AsRef<[u8]>,
) -> Result<Response, Error> {
    reader(dialect, &mut Losses::default()).response(operation, payload.as_ref())
}

fn request_bytes(dialect: Dialect, request: &Request) -> Vec<u8> {
    let mut bytes = Vec::new();
    codec::write_request(dialect, request, &mut bytes);
    bytes
}

fn response_bytes(dialect: Dialect, response: &Response) -> Vec<u8> {
    let mut bytes = Vec::new();
    codec::write_response(dialect, response, &mut bytes);
    bytes
}

fn request_losses(dialect: Dialect, request: &Request) -> Vec<String> {
    let mut losses = Losses::default();
    codec::request_losses(dialect, request, &mut losses);
    losses.as_slice().to_vec()
}
