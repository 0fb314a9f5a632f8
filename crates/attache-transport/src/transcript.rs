//! The bodies that one side of a call exchanged, as text of a bounded size.

use attache_protocol::{Binding, Dialect, Error, Request, Response, codec};
use serde::{Deserialize, Serialize};

/// What is kept of one body.
const MAX_TEXT_BYTES: usize = 64 << 10;
/// What is kept of all responses together.
const MAX_RESPONSE_BYTES: usize = 256 << 10;

/// gRPC messages are written in their JSON form.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transcript {
    pub request: Option<String>,
    /// One for a whole answer, or one for each event or poll.
    pub responses: Vec<String>,
    pub is_truncated: bool,
    /// Only the request is kept.
    pub omits_responses: bool,
    #[serde(skip)]
    response_bytes: usize,
}

impl Transcript {
    pub fn set_request(&mut self, body: &[u8]) {
        self.request = Some(self.text(body, MAX_TEXT_BYTES));
    }

    /// `body` is the request as it travelled, or empty if that is not at hand.
    pub fn set_a2a_request(&mut self, dialect: Dialect, request: &Request, body: &[u8]) {
        if dialect.binding != Binding::Grpc && !body.is_empty() {
            return self.set_request(body);
        }
        let mut json = Vec::new();
        codec::write_request(as_json(dialect), request, &mut json);
        self.set_request(&json);
    }

    pub fn add_response(&mut self, body: &[u8]) {
        if self.omits_responses {
            return;
        }
        match MAX_RESPONSE_BYTES.saturating_sub(self.response_bytes) {
            0 => self.is_truncated = true,
            room => {
                let text = self.text(body, room.min(MAX_TEXT_BYTES));
                // An empty body takes room too.
                self.response_bytes += text.len().max(64);
                self.responses.push(text);
            }
        }
    }

    pub fn add_a2a_response(&mut self, dialect: Dialect, response: Result<&Response, &Error>) {
        let mut json = Vec::new();
        match response {
            Ok(response) => codec::write_response(as_json(dialect), response, &mut json),
            Err(error) if dialect.binding == Binding::JsonRpc => {
                codec::write_rpc_error(dialect.version, error, &mut json)
            }
            Err(error) => codec::write_rest_error(dialect.version, error, &mut json),
        }
        self.add_response(&json);
    }

    fn text(&mut self, body: &[u8], most: usize) -> String {
        self.is_truncated |= body.len() > most;
        String::from_utf8_lossy(&body[..body.len().min(most)]).into()
    }
}

fn as_json(dialect: Dialect) -> Dialect {
    match dialect.binding {
        Binding::Grpc => Dialect::new(Binding::HttpJson, dialect.version),
        _ => dialect,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_stream_takes_bounded_room() {
        for size in [0, 1000, 1 << 20] {
            let (mut transcript, body) = (Transcript::default(), vec![b'x'; size]);
            (0..10_000).for_each(|_| transcript.add_response(&body));
            assert!(transcript.is_truncated && transcript.responses.len() <= 4096, "{size}");
            assert!(transcript.responses.concat().len() <= MAX_RESPONSE_BYTES, "{size}");
        }
    }
}
