//! What gRPC adds to a request, whatever its service: a deadline, and a message that may be compressed.

use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use tokio::time::Instant;

use super::budget::Share;
use super::request_body::gunzip;
use crate::framing::grpc::PREFIX_BYTES;
use crate::limits::too_large;

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// The moment at which the caller stops waiting, if it has named one.
pub(super) fn deadline(headers: &HeaderMap) -> Result<Option<Instant>, Error> {
    let Some(value) = headers.get(TIMEOUT) else { return Ok(None) };
    let timeout = value.to_str().ok().and_then(parse_timeout).ok_or_else(|| {
        let message = "grpc-timeout must be up to eight digits and a unit, such as 30S or 500m";
        Error::new(ErrorKind::InvalidRequest, message)
    })?;
    Ok(Instant::now().checked_add(timeout))
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let is_valid = digits.len() <= 8 && digits.bytes().all(|byte| byte.is_ascii_digit());
    let count = digits.parse().ok().filter(|_| is_valid)?;
    Some(match unit {
        "H" => Duration::from_hours(count),
        "M" => Duration::from_mins(count),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    })
}

pub(super) fn deadline_exceeded() -> Error {
    let message = "the call's deadline has passed; what has reached the agent goes on";
    Error::new(ErrorKind::Timeout, message)
}

/// The message of a body that must hold exactly one. `MethodNotFound`, which is gRPC's
/// `UNIMPLEMENTED`, means an unknown encoding.
pub(super) async fn only_message(
    headers: &HeaderMap,
    body: Bytes,
    limit: usize,
    share: Option<&Share>,
) -> Result<Bytes, Error> {
    let malformed = |problem| Err(Error::new(ErrorKind::Parse, problem));
    let cut = || malformed("the body is not exactly one whole gRPC message");
    let Some(&[flag, a, b, c, d]) = body.first_chunk() else { return cut() };
    let message = body.slice(PREFIX_BYTES..);
    match u32::from_be_bytes([a, b, c, d]) as usize {
        _ if flag > 1 => return malformed("the body is not a gRPC message"),
        length if length > limit => return Err(too_large(limit)),
        length if length != message.len() => return cut(),
        _ if flag == 0 => return Ok(message),
        _ => {}
    }
    // gRPC's table of status codes gives INTERNAL for a message that cannot be unpacked.
    match headers.get(ENCODING).map_or("identity", |name| name.to_str().unwrap_or("?")) {
        "gzip" => {
            Box::pin(gunzip(&message, limit, share)).await.map_err(|error| match error.kind() {
                ErrorKind::Parse => Error::new(ErrorKind::Internal, error.message()),
                _ => error,
            })
        }
        "identity" => Err(Error::new(
            ErrorKind::Internal,
            "the gRPC message is marked as compressed, but grpc-encoding names no compression",
        )),
        other => Err(Error::new(
            ErrorKind::MethodNotFound,
            format!(
                "the compression {:?} is not supported; use gzip or none",
                format!("{other:.100}")
            ),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_up_to_eight_digits_and_a_unit() {
        let nanos = |text| parse_timeout(text).map(|timeout| timeout.as_nanos());
        let second = 1_000_000_000;
        assert_eq!(
            ["2H", "2M", "2S", "2m", "2u", "99999999n"].map(nanos),
            [7200 * second, 120 * second, 2 * second, 2_000_000, 2000, 99_999_999].map(Some)
        );
        assert_eq!(["", "S", "5", "5s", "+5S", "-5S", "1.5S", "123456789S"].map(nanos), [None; 8]);
    }
}
