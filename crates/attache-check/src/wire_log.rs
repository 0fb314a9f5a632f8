//! Writes HTTP requests and answers as lines of text, without credentials, for `--debug`.
//!
//! `>` begins a line of a request and `<` one of its answer. Both have the request's number.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use attache_protocol::Error;
use attache_transport::Limits;
use attache_transport::internal::{AnswerObserver, Frames, Observer, media_type, read_status};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use hyper::body::Frame;
use parking_lot::Mutex;
use prost_reflect::MethodDescriptor;
use regex::bytes::{Regex, RegexBuilder};

use crate::protobuf;
use crate::secrets::{HIDDEN, Secrets, header_lines};

/// Of one body, event or gRPC message.
const SHOWN_BYTES: usize = 64 << 10;
/// The query parameters that A2A defines, in lower case. Any other may be a credential.
const PLAIN_PARAMETERS: [&str; 8] = [
    "a2a-version",
    "contextid",
    "historylength",
    "includeartifacts",
    "pagesize",
    "pagetoken",
    "status",
    "statustimestampafter",
];
/// The members in which a push config holds its credentials.
static SECRET_MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"("(?:token|credentials)"\s*:\s*")(?:[^"\\]|\\.)+"#;
    RegexBuilder::new(pattern).unicode(false).build().expect("a test compiles the pattern")
});

/// Observes an `Http`. Clones share the numbering, and the secrets seen so far.
#[derive(Clone)]
pub struct WireLog(Arc<Shared>);

struct Shared {
    print: Box<dyn Fn(&str) + Send + Sync>,
    secrets: Mutex<Secrets>,
    requests: AtomicUsize,
}

impl WireLog {
    /// `print` gets one line at a time, which may hold an agent's control characters.
    pub fn new(print: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let (secrets, requests) = Default::default();
        Self(Arc::new(Shared { print: Box::new(print), secrets, requests }))
    }

    fn write(&self, number: usize, mark: char, text: &str) {
        // Cut after hiding, or the start of a secret could stay.
        let text = self.0.secrets.lock().hide(text);
        let text = SECRET_MEMBER.replace_all(text.as_bytes(), format!("${{1}}{HIDDEN}").as_bytes());
        let text = String::from_utf8_lossy(&text);
        let (shown, rest) = text.split_at(text.floor_char_boundary(SHOWN_BYTES));
        let more = (!rest.is_empty()).then(|| format!("({} more bytes)", rest.len()));
        for line in shown.lines().chain(more.as_deref()) {
            (self.0.print)(format!("{number}{mark} {line}").trim_end_matches(' '));
        }
    }

    /// `uri` without the query values that may be credentials, which are hidden from now on.
    fn address(&self, uri: &Uri) -> String {
        let address = uri.to_string();
        let Some((base, query)) = address.split_once('?') else { return address };
        let pairs = query.split('&').map(|pair| {
            let (name, value) = pair.split_at(pair.find('=').map_or(0, |at| at + 1));
            let plain_name = name.to_ascii_lowercase().replace(['_', '='], "");
            if PLAIN_PARAMETERS.contains(&&*plain_name) {
                return pair.to_owned();
            }
            let decoded = url::form_urlencoded::parse(pair.as_bytes()).map(|(_, it)| it.into());
            self.0.secrets.lock().add(decoded.chain([value.into()]));
            format!("{name}{HIDDEN}")
        });
        format!("{base}?{}", pairs.collect::<Vec<_>>().join("&"))
    }
}

impl Observer for WireLog {
    fn request(&self, head: &http::request::Parts, body: &[u8]) -> Box<dyn AnswerObserver> {
        let number = self.0.requests.fetch_add(1, Ordering::Relaxed) + 1;
        self.0.secrets.lock().add_headers(head.headers.values().filter(|it| it.is_sensitive()));
        let start = format!("{} {} {:?}", head.method, self.address(&head.uri), head.version);
        self.write(number, '>', &format!("{start}\n{}", header_lines(&head.headers)));
        let method = protobuf::method_at(head.uri.path()).filter(|_| is_grpc(&head.headers));
        match &method {
            Some(method) => self.write(number, '>', &protobuf::show_frame(method.input(), body)),
            None => self.write(number, '>', &String::from_utf8_lossy(body)),
        }
        let body = Body::Whole(Vec::new());
        Box::new(AnswerLog { log: self.clone(), number, method, body })
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    media_type(headers).starts_with("application/grpc")
}

struct AnswerLog {
    log: WireLog,
    number: usize,
    method: Option<MethodDescriptor>,
    body: Body,
}

/// What has come and is not yet written. A secret may span two reads, so only whole units are.
enum Body {
    Whole(Vec<u8>),
    Lines(Vec<u8>),
    Grpc(Frames, MethodDescriptor),
}

impl AnswerLog {
    fn write(&self, text: &str) {
        self.log.write(self.number, '<', text);
    }

    /// A gRPC status may be among the headers or the trailers.
    fn write_headers(&self, headers: &HeaderMap) {
        self.write(&header_lines(headers));
        let Some(status) = read_status(headers) else { return };
        if !status.message.is_empty() {
            self.write(&format!("grpc-message: {}", status.message));
        }
        if !status.details.is_empty() {
            let details = protobuf::read_details(&status.details);
            self.write(&format!("grpc-status-details-bin: {details} (as protobuf)"));
        }
    }

    fn take(&mut self, data: &[u8]) {
        let write = |text: &str| self.log.write(self.number, '<', text);
        match &mut self.body {
            Body::Whole(bytes) => bytes.extend_from_slice(data),
            Body::Lines(bytes) => {
                for piece in data.split_inclusive(|byte| *byte == b'\n') {
                    bytes.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        write(&String::from_utf8_lossy(&std::mem::take(bytes)));
                    }
                }
            }
            Body::Grpc(frames, method) => {
                frames.unread.extend_from_slice(data);
                // The client reads the same bytes, and reports a frame that cannot be read.
                while let Ok(Some(message)) = frames.next_message(Limits::default().message_bytes) {
                    write(&protobuf::show(method.output(), &message));
                }
            }
        }
    }

    fn flush(&mut self) {
        match std::mem::replace(&mut self.body, Body::Whole(Vec::new())) {
            Body::Whole(bytes) | Body::Lines(bytes) => self.write(&String::from_utf8_lossy(&bytes)),
            Body::Grpc(frames, _) if frames.unread.is_empty() => {}
            Body::Grpc(frames, _) => {
                self.write(&format!("({} bytes that are no whole message)", frames.unread.len()));
            }
        }
    }
}

impl AnswerObserver for AnswerLog {
    fn head(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.write(&status.to_string());
        self.write_headers(headers);
        if let Some(method) = self.method.take().filter(|_| is_grpc(headers)) {
            self.body = Body::Grpc(Frames::after(headers), method);
        } else if media_type(headers).eq_ignore_ascii_case("text/event-stream") {
            self.body = Body::Lines(Vec::new());
        }
    }

    fn frame(&mut self, frame: Option<&Frame<Bytes>>) {
        match frame.and_then(Frame::data_ref) {
            Some(data) => self.take(data),
            None => self.flush(),
        }
        frame.and_then(Frame::trailers_ref).into_iter().for_each(|it| self.write_headers(it));
    }

    fn failure(&mut self, error: &Error) {
        self.flush();
        self.write(&format!("(failed: {})", error.message()));
    }
}

impl Drop for AnswerLog {
    fn drop(&mut self) {
        self.flush();
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    /// The log of one request with a token, and of an answer that comes in these pieces.
    fn log_of(uri: &str, body: &str, media_type: &'static str, pieces: &[&str]) -> String {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&lines);
        let log = WireLog::new(move |line| sink.lock().push(line.to_owned()));
        let mut token = HeaderValue::from_static("Bearer hush-hush");
        token.set_sensitive(true);
        let request = http::Request::post(uri).header("x-pass", token).body(()).unwrap();
        let mut answer = log.request(&request.into_parts().0, body.as_bytes());
        let headers = [(http::header::CONTENT_TYPE, HeaderValue::from_static(media_type))];
        answer.head(StatusCode::OK, &headers.into_iter().collect());
        for piece in pieces {
            answer.frame(Some(&Frame::data(Bytes::copy_from_slice(piece.as_bytes()))));
        }
        drop(answer);
        lines.lock().join("\n")
    }

    #[test]
    fn credentials_are_hidden_wherever_they_are_sent_or_repeated() {
        let log = log_of(
            "http://a.test/?pageSize=5&k=1&code=a%20long+one&bare",
            r#"{"token": "a\"b", "authentication": {"credentials":"c"}}"#,
            "text/event-stream",
            &["data: hush-", "hush\r\n\r\ndata: a long one"],
        );
        let expected = [
            "1> POST http://a.test/?pageSize=5&k=[secret]&code=[secret]&[secret] HTTP/1.1",
            "1> x-pass: [secret]",
            r#"1> {"token": "[secret]", "authentication": {"credentials":"[secret]"}}"#,
            "1< 200 OK",
            "1< content-type: text/event-stream",
            "1< data: [secret]",
            "1<",
            "1< data: [secret]",
        ];
        assert_eq!(log, expected.join("\n"));
    }

    #[test]
    fn a_long_body_is_cut_after_its_secrets_are_hidden() {
        let filler = "x".repeat(SHOWN_BYTES - 4);
        let log = log_of("http://a.test/", "", "application/json", &[&filler, "hush-hush"]);
        assert!(log.ends_with("x[sec\n1< (4 more bytes)"), "{}", &log[log.len() - 40..]);
    }
}
