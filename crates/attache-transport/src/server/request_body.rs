//! Reads a request's body, and unpacks it if it is gzipped. The size limit and the memory budget
//! hold for what is unpacked.

use std::io::Read;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, EXPECT};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::budget::Share;
use crate::framing::read_metered;
use crate::limits::too_large;
use crate::offload::offload_if_large;

const BODY_TIMEOUT: Duration = Duration::from_secs(15);
const UNPACK_STEP: u64 = 64 << 10;

/// Reads a body of at most `limit` bytes. `ContentTypeNotSupported` means an unknown encoding.
pub async fn read_request(
    headers: &HeaderMap,
    mut body: Incoming,
    limit: usize,
    share: Option<&Share>,
) -> Result<Bytes, Error> {
    let count = |size| share.map_or(Ok(()), |share| share.grow_to(size, limit));
    let read = match is_gzipped(headers) {
        Ok(is_gzipped) => {
            read_metered(&mut body, limit, BODY_TIMEOUT, count).await.map(|it| (it, is_gzipped))
        }
        Err(error) => Err(error),
    };
    let (bytes, is_gzipped) = read.inspect_err(|error| {
        share.inspect(|share| share.release());
        if error.kind() != ErrorKind::Timeout && !headers.contains_key(EXPECT) {
            tokio::spawn(discard(body));
        }
    })?;
    offload_if_large(bytes.len()).await;
    if is_gzipped && !bytes.is_empty() {
        return Box::pin(gunzip(&bytes, limit, share)).await;
    }
    Ok(bytes)
}

fn is_gzipped(headers: &HeaderMap) -> Result<bool, Error> {
    let lists = headers.get_all(CONTENT_ENCODING).into_iter();
    let names = lists.flat_map(|list| list.to_str().unwrap_or("?").split(',')).map(str::trim);
    let mut is_gzipped = false;
    for name in names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity")) {
        if is_gzipped || !["gzip", "x-gzip"].iter().any(|gzip| name.eq_ignore_ascii_case(gzip)) {
            let message = format!(
                "the content encoding {:?} is not supported; send the body as it is, or gzipped once",
                format!("{name:.100}")
            );
            return Err(Error::new(ErrorKind::ContentTypeNotSupported, message));
        }
        is_gzipped = true;
    }
    Ok(is_gzipped)
}

/// Unpacks in steps, so that a small body which unpacks to a huge one is stopped at the limit.
pub(super) async fn gunzip(
    packed: &[u8],
    limit: usize,
    share: Option<&Share>,
) -> Result<Bytes, Error> {
    let (mut decoder, mut unpacked) = (MultiGzDecoder::new(packed), Vec::new());
    let corrupt = |cause| {
        Error::new(ErrorKind::Parse, format!("the body is marked as gzip, and is not: {cause}"))
    };
    while (&mut decoder).take(UNPACK_STEP).read_to_end(&mut unpacked).map_err(corrupt)? > 0 {
        if unpacked.len() > limit {
            return Err(too_large(limit));
        }
        share.map_or(Ok(()), |share| share.grow_to(unpacked.len(), limit))?;
        offload_if_large(unpacked.len()).await;
    }
    Ok(unpacked.into())
}

/// Reads and drops the rest of a refused body. If the connection closed while the client was still
/// writing, the client would not see the error.
async fn discard(mut body: Incoming) {
    let until_end = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(Duration::from_secs(5), until_end).await;
}
