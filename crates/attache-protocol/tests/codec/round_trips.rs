//! What is written in a dialect reads back the same, but for the losses that were named.

use attache_protocol::codec::{self, Losses};
use attache_protocol::{Binding, Dialect, Operation, Request, Response, Version};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::*;

fn for_each_operation<S: Strategy>(
    strategy: impl Fn(Operation) -> S,
    test: impl Fn(Operation, S::Value),
) {
    for operation in Operation::all() {
        let outcome = TestRunner::new(seeded(48)).run(&strategy(operation), |value| {
            test(operation, value);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{operation}: {failure}"));
    }
}

fn differences(sent: &Value, got: &Value, at: String, found: &mut Vec<String>) {
    // An empty configuration means the same as none.
    let is_open = at == "/configuration";
    match (sent, got) {
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            for (index, (a, b)) in a.iter().zip(b).enumerate() {
                differences(a, b, format!("{at}/{index}"), found);
            }
        }
        _ if is_open || (sent.is_object() && got.is_object()) => {
            for key in [sent, got].into_iter().filter_map(Value::as_object).flat_map(|o| o.keys()) {
                let at = format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
                match (sent.get(key), got.get(key)) {
                    (Some(Value::Null), None) | (None, Some(Value::Null)) => found.push(at),
                    _ => differences(&sent[key], &got[key], at, found),
                }
            }
        }
        _ if sent != got => found.push(at),
        _ => {}
    }
}

fn assert_losses_are_exact(dialect: Dialect, sent: &Value, got: &Value, named: &[String]) {
    let mut changed = Vec::new();
    differences(sent, got, String::new(), &mut changed);
    let is_under =
        |inner: &String, outer: &String| format!("{inner}/").starts_with(&format!("{outer}/"));
    for change in &changed {
        assert!(
            named.iter().any(|loss| is_under(change, loss)),
            "{dialect} changed {change} silently: {got}"
        );
    }
    // Data that is not an object is named because other readers see its wrapper.
    for loss in named.iter().filter(|loss| !loss.ends_with("/data")) {
        let is_real = changed.iter().any(|change| is_under(change, loss) || is_under(loss, change));
        assert!(is_real, "{dialect} names {loss}, which arrived");
    }
}

fn deliver(dialect: Dialect, request: &Request) -> Request {
    let body = request_bytes(dialect, request);
    if dialect.binding != Binding::HttpJson {
        return read_request(dialect, request.operation(), body).unwrap();
    }
    let (verb, target) = codec::rest_route(dialect.version, request);
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let route = codec::match_route(verb, path).unwrap();
    assert_eq!((route.operation, route.version), (request.operation(), dialect.version));
    let body = if verb == "POST" { str::from_utf8(&body).unwrap() } else { "" };
    codec::read_rest_request(&mut reader(dialect, &mut Losses::default()), &route, query, body)
        .unwrap()
}

fn as_json(response: &Response) -> Value {
    serde_json::from_slice(&response_bytes(RPC, response)).unwrap()
}

#[test]
fn requests_arrive_in_every_dialect() {
    let with_tenant = |operation| (strategies::request(operation), "(t[a-z /%é]{0,3})?");
    for_each_operation(with_tenant, |operation, (json, tenant)| {
        for &dialect in Dialect::ALL {
            let mut request = read_request(RPC, operation, json.to_string()).unwrap();
            // Only a 1.0 interface has a tenant.
            request.set_tenant(if dialect.version == Version::V1_0 { &tenant } else { "" });
            let (got, named) = (deliver(dialect, &request), request_losses(dialect, &request));
            assert_losses_are_exact(dialect, &json!(request), &json!(got), &named);
        }
    });
}

#[test]
fn responses_arrive_in_every_dialect() {
    for_each_operation(strategies::response, |operation, json| {
        let response = read_response(RPC, operation, json.to_string()).unwrap();
        for &dialect in Dialect::ALL {
            let mut named = Losses::default();
            codec::response_losses(dialect, &response, &mut named);
            let got =
                read_response(dialect, operation, response_bytes(dialect, &response)).unwrap();
            assert_losses_are_exact(dialect, &as_json(&response), &as_json(&got), named.as_slice());
        }
    });
}

fn damage(mut bytes: Vec<u8>, edits: &[(Index, u8, u8)]) -> Vec<u8> {
    for (place, how, byte) in edits {
        let at = place.index(bytes.len() + 1);
        match how {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, *byte),
            _ => bytes.get_mut(at).into_iter().for_each(|old| *old = *byte),
        }
    }
    bytes
}

#[test]
fn damaged_bytes_are_refused_or_can_be_passed_on() {
    let edits = || proptest::collection::vec((any::<Index>(), 0..6_u8, 0..160_u8), 1..3);
    let all =
        |operation| (strategies::request(operation), strategies::response(operation), edits());
    for_each_operation(all, |operation, (request, response, edits)| {
        let request = read_request(RPC, operation, request.to_string()).unwrap();
        let response = read_response(RPC, operation, response.to_string()).unwrap();
        for &dialect in Dialect::ALL {
            let asked =
                read_request(dialect, operation, damage(request_bytes(dialect, &request), &edits));
            let answered = read_response(
                dialect,
                operation,
                damage(response_bytes(dialect, &response), &edits),
            );
            for next in [RPC, GRPC, RPC_03, GRPC_03] {
                if let Ok(request) = &asked {
                    request_losses(next, request);
                    read_request(next, operation, request_bytes(next, request)).unwrap();
                }
                if let Ok(response) = &answered {
                    codec::response_losses(next, response, &mut Losses::default());
                    let bytes = response_bytes(next, response);
                    assert!(
                        next.binding == Binding::Grpc
                            || serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok()
                    );
                }
            }
        }
    });
}
