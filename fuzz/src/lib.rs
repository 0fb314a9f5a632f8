//! What must hold for any input to the readers. Each function panics where it does not.
//!
//! `fuzz/run` searches for such inputs, and the tests replay the files in `fuzz/inputs`.

mod http1;

use attache_protocol::card::{self, Card, Form, KeySet};
use attache_protocol::codec::{self, GrpcStatus, Losses, Reader};
use attache_protocol::{Binding, Dialect, Operation, Request, Response};
use attache_transport::internal::{SseEvent, SseReader};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 4] =
    [("codecs", codecs), ("cards", cards), ("events", events), ("http1", http1::agrees_with_hyper)];

/// Shallow enough that 0.3's wrappers leave what was read within the limit for reading it again.
const DEPTH: usize = 24;

fn reader(dialect: Dialect, max_depth: usize, losses: &mut Losses) -> Reader<'_> {
    Reader { dialect, max_depth, losses }
}

/// Three bytes choose the dialect, the operation and the reader. The rest is the payload.
fn codecs(input: &[u8]) {
    let Some(([dialect, operation, kind], payload)) = input.split_first_chunk() else { return };
    let dialect = Dialect::ALL[usize::from(*dialect) % Dialect::ALL.len()];
    let Some(operation) = Operation::all().nth(usize::from(operation % 16)) else { return };
    let text = codec::json_text(payload, DEPTH);
    if dialect.binding != Binding::Grpc && text.is_err() {
        return;
    }
    let (text, losses) = (text.unwrap_or_default(), &mut Losses::default());
    let reader = &mut reader(dialect, DEPTH, losses);
    match kind % 4 {
        0 => reader.request(operation, payload).iter().for_each(passes_on),
        1 => reader.response(operation, payload).iter().for_each(|it| passes_back(operation, it)),
        2 => {
            let mut pieces = text.splitn(4, ' ');
            let [verb, path, query, body] = [(); 4].map(|()| pieces.next().unwrap_or_default());
            let route = codec::match_route(verb, path);
            let request = route.map(|route| codec::read_rest_request(reader, &route, query, body));
            request.into_iter().flatten().for_each(|request| passes_on(&request));
        }
        _ => errors(dialect, operation, payload, text),
    }
}

/// A request that the gateway accepts can be written in every dialect, and read there.
fn passes_on(request: &Request) {
    if request.validate().is_err() {
        return;
    }
    for dialect in Dialect::ALL {
        let (mut bytes, losses) = (Vec::new(), &mut Losses::default());
        codec::rest_route(dialect.version, request);
        codec::request_losses(*dialect, request, losses);
        codec::write_request(*dialect, request, &mut bytes);
        let again = reader(*dialect, 128, losses).request(request.operation(), &bytes);
        assert!(again.is_ok(), "{dialect}: {again:?}");
    }
}

fn passes_back(operation: Operation, response: &Response) {
    // An event of a later version has no form in 0.3, and the server leaves it out.
    let is_unknown = matches!(response, Response::Event(event) if event.payload.is_none());
    for dialect in Dialect::ALL {
        let (mut bytes, losses) = (Vec::new(), &mut Losses::default());
        codec::response_losses(*dialect, response, losses);
        codec::write_response(*dialect, response, &mut bytes);
        let again = reader(*dialect, 128, losses).response(operation, &bytes);
        assert!(is_unknown || again.is_ok(), "{dialect}: {again:?}");
    }
}

fn errors(dialect: Dialect, operation: Operation, payload: &[u8], text: &str) {
    let status = GrpcStatus { code: 5, message: text.into(), details: payload.into() };
    let error = match dialect.binding {
        Binding::Grpc => codec::error_from_grpc(operation, &status, &mut Losses::default()),
        Binding::HttpJson => codec::error_from_http(operation, 400, payload),
        _ => codec::error_from_rpc(operation, 200, text),
    };
    codec::write_grpc_error(dialect.version, &error);
    for write in [codec::write_rpc_error, codec::write_rest_error] {
        let mut bytes = Vec::new();
        write(dialect.version, &error, &mut bytes);
        let read = serde_json::from_slice::<&serde_json::value::RawValue>(&bytes);
        assert!(read.is_ok(), "{}", bytes.escape_ascii());
    }
}

/// Lint agrees with the reader, and a card keeps its interfaces in the forms that can hold them all.
fn cards(input: &[u8]) {
    let (lint, card) = (card::lint(input), Card::read(input.to_vec()));
    assert_eq!(lint.usable, card.as_ref().is_ok_and(|card| card.check_usable().is_ok()));
    let Ok(card) = card else { return };
    let keys = KeySet::read(input).unwrap_or_default();
    let _ = (card.key_urls(), card.covered(&card.verify(&keys, &keys)));
    for form in [Form::V1_0, Form::V0_3, Form::Hybrid] {
        let again = Card::read(card::convert(&card, form).json.to_string());
        if lint.usable && form != Form::V0_3 {
            let kept = again.unwrap().interfaces().to_vec();
            assert!(card.interfaces().iter().all(|one| kept.contains(one)), "{form:?}: {kept:?}");
        }
    }
}

/// The first byte is the size of the pieces in which the rest arrives, which changes nothing.
fn events(input: &[u8]) {
    let Some((size, stream)) = input.split_first() else { return };
    let read = |size: usize| {
        let (mut reader, mut events) = (SseReader::new(256), Vec::<SseEvent>::new());
        for piece in stream.chunks(size.max(1)) {
            reader.feed(piece.to_vec().into());
            while let Some(event) = reader.next_event().transpose() {
                let Ok(event) = event else { return (events, None) };
                events.push(event);
            }
        }
        (events, Some(reader.is_inside_event()))
    };
    assert_eq!(read(usize::from(*size)), read(stream.len()));
}
