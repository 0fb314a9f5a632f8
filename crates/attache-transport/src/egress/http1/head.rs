//! Writes the head of a request, parses the head of a response, and finds from that where the
//! response's body ends (RFC 9112 §6.3).

use std::io;
use std::mem::MaybeUninit;

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

use super::body::Framing;

const MAX_HEADERS: usize = 128;

/// Marks a request to a forward proxy, whose request line has the whole URL (RFC 9112 §3.2.2).
#[derive(Clone, Copy)]
pub(crate) struct AbsoluteForm;

/// The `http` crate's types cannot hold a line break, so their bytes need no escaping.
pub(super) fn write(head: &http::request::Parts, length: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(512);
    let mut line = |pieces: &[&[u8]]| {
        pieces.iter().for_each(|piece| out.extend_from_slice(piece));
        out.extend_from_slice(b"\r\n");
    };
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let (scheme, host) = match head.extensions.get::<AbsoluteForm>().and(head.uri.authority()) {
        Some(authority) => ("http://", authority.as_str()),
        None => ("", ""),
    };
    line(&[head.method.as_str(), " ", scheme, host, target, " HTTP/1.1"].map(str::as_bytes));
    if let Some(authority) = head.uri.authority().filter(|_| !head.headers.contains_key(HOST)) {
        line(&[b"host: ", authority.as_str().as_bytes()]);
    }
    if head.method == Method::POST {
        line(&[b"content-length: ", HeaderValue::from(length).as_bytes()]);
    }
    for (name, value) in &head.headers {
        if ![CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING].contains(name) {
            line(&[name.as_ref(), b": ", value.as_bytes()]);
        }
    }
    line(&[]);
    out
}

/// The head that `bytes` starts with, and its length, if it is whole.
pub(super) fn read(bytes: &[u8]) -> io::Result<Option<(Response<()>, usize)>> {
    let (mut headers, mut head) =
        ([MaybeUninit::uninit(); MAX_HEADERS], httparse::Response::new(&mut []));
    let parsed = httparse::ParserConfig::default()
        .parse_response_with_uninit_headers(&mut head, bytes, &mut headers)
        .map_err(io::Error::other)?;
    let httparse::Status::Complete(length) = parsed else { return Ok(None) };
    let mut response = Response::new(());
    *response.status_mut() =
        StatusCode::from_u16(head.code.unwrap_or_default()).map_err(io::Error::other)?;
    if head.version == Some(0) {
        *response.version_mut() = http::Version::HTTP_10;
    }
    *response.headers_mut() = HeaderMap::with_capacity(head.headers.len());
    for header in head.headers {
        response.headers_mut().append(
            HeaderName::from_bytes(header.name.as_bytes()).map_err(io::Error::other)?,
            HeaderValue::from_bytes(header.value).map_err(io::Error::other)?,
        );
    }
    Ok(Some((response, length)))
}

/// How the body is framed, and whether the connection can serve another call after it.
pub(super) fn framing(response: &Response<()>) -> io::Result<(Framing, bool)> {
    let words = |name| {
        let values = response.headers().get_all(name).into_iter();
        values
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
            .map(<[u8]>::trim_ascii)
    };
    let stays_open = response.version() == http::Version::HTTP_11
        && !words(CONNECTION).any(|word| word.eq_ignore_ascii_case(b"close"));
    if matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        return Ok((Framing::Left(0), stays_open));
    }
    let mut lengths = words(CONTENT_LENGTH).map(|word| {
        let digits = str::from_utf8(word).ok().filter(|text| !text.starts_with('+'));
        digits?.parse().ok()
    });
    // Empty list elements are ignored (RFC 9110 §5.6.1), but the header still overrides a length.
    let has_codings = response.headers().contains_key(TRANSFER_ENCODING);
    let last_coding = words(TRANSFER_ENCODING).rfind(|word| !word.is_empty()).unwrap_or_default();
    match (has_codings.then_some(last_coding), lengths.next()) {
        (Some(_), _) if response.version() == http::Version::HTTP_10 => {
            Err(io::Error::other("it is HTTP/1.0, which has no Transfer-Encoding"))
        }
        (Some(coding), length) if coding.eq_ignore_ascii_case(b"chunked") => {
            Ok((Framing::ChunkSize, stays_open && length.is_none()))
        }
        (Some(_), _) | (None, None) => Ok((Framing::UntilClosed, false)),
        (None, Some(Some(length))) if lengths.all(|other| other == Some(length)) => {
            Ok((Framing::Left(length), stays_open))
        }
        _ => Err(io::Error::other("its Content-Length is not one number")),
    }
}
