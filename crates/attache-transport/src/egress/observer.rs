//! Lets a program watch the requests and answers of an [`Http`](super::Http), as `--debug` does.

use attache_protocol::Error;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use hyper::body::Frame;

/// Is told of every request, credentials included, before it is sent. A repeat is a new request.
pub trait Observer: Send + Sync {
    /// Returns what is told of this request's answer.
    fn request(&self, head: &http::request::Parts, body: &[u8]) -> Box<dyn AnswerObserver>;
}

/// Is told of one answer as the caller reads it, and is dropped with the answer's body.
pub trait AnswerObserver: Send + Sync {
    /// The head has come.
    fn head(&mut self, status: StatusCode, headers: &HeaderMap);
    /// Data, already unpacked, or the trailers. `None` is the end of the body.
    fn frame(&mut self, frame: Option<&Frame<Bytes>>);
    /// No answer came, or it broke off.
    fn failure(&mut self, error: &Error);
}
