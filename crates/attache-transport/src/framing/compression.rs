//! Unpacks compressed bodies and gRPC messages. It gives its output in small pieces, so that a size
//! limit stops it long before a small input has filled the memory.

use std::io::{self, Write};

use attache_protocol::{Error, ErrorKind};
use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};

use crate::limits::too_large;

/// A compression that can be unpacked. HTTP and gRPC have the same names for them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Coding {
    Gzip,
    /// In the zlib format (RFC 9110 §8.4.1.2).
    Deflate,
}

impl Coding {
    pub(crate) fn named(name: &HeaderValue) -> Option<Self> {
        match &name.as_bytes().trim_ascii().to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    /// Unpacks a whole message, to at most `limit` bytes.
    pub(crate) fn unpack(self, packed: Bytes, limit: usize) -> Result<Bytes, Error> {
        let (mut unpacker, mut whole) = (Unpacker::new(self), Vec::new());
        unpacker.feed(packed);
        while let Some(piece) = unpacker.next_piece()? {
            if whole.len() + piece.len() > limit {
                return Err(too_large(limit));
            }
            super::append_piece(&mut whole, &piece, 0);
        }
        unpacker.finish().map(|()| whole.into())
    }
}

/// Fails if the body is in a compression that was not unpacked. Other values pass, because some
/// servers put a character set in this header.
pub(crate) fn refuse_compressed(headers: &HeaderMap) -> Result<(), Error> {
    let Some(value) = headers.get(CONTENT_ENCODING) else { return Ok(()) };
    let value = value.to_str().unwrap_or_default().to_ascii_lowercase();
    let is_compression = |name| matches!(name, "br" | "zstd" | "compress" | "gzip" | "deflate");
    if !value.split(',').map(str::trim).any(is_compression) {
        return Ok(());
    }
    let message = format!(
        "the answer is compressed with {value:.40}, which was not asked for; its server must send it plain, or with gzip or deflate"
    );
    Err(Error::new(ErrorKind::InvalidAgentResponse, message))
}

enum Decoder {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

/// Unpacks input as it arrives. It holds nothing back, so an event is not delayed by the next.
pub(crate) struct Unpacker {
    decoder: Decoder,
    input: Bytes,
    has_had_input: bool,
}

impl Unpacker {
    pub(crate) fn new(coding: Coding) -> Self {
        let decoder = match coding {
            Coding::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            Coding::Deflate => Decoder::Deflate(Box::new(ZlibDecoder::new(Vec::new()))),
        };
        Self { decoder, input: Bytes::new(), has_had_input: false }
    }

    /// Takes more input, once [`Self::next_piece`] has returned `None`.
    pub(crate) fn feed(&mut self, input: Bytes) {
        self.has_had_input |= !input.is_empty();
        self.input = input;
    }

    /// The next piece of output, or `None` if more input is needed.
    pub(crate) fn next_piece(&mut self) -> Result<Option<Bytes>, Error> {
        // One write fills the decoder's buffer of 32 KiB at most, and leaves the rest of the input.
        fn step(decoder: &mut impl Write, input: &[u8]) -> io::Result<usize> {
            match decoder.write(input)? {
                0 => Err(io::Error::other("more follows its end")),
                used => decoder.flush().map(|()| used),
            }
        }
        while !self.input.is_empty() {
            let (used, output) = match &mut self.decoder {
                Decoder::Gzip(decoder) => (step(decoder, &self.input), decoder.get_mut()),
                Decoder::Deflate(decoder) => (step(decoder, &self.input), decoder.get_mut()),
            };
            self.input.advance(used.map_err(damaged)?);
            if !output.is_empty() {
                return Ok(Some(std::mem::take(output).into()));
            }
        }
        // An empty view would still pin the connection's buffer.
        self.input = Bytes::new();
        Ok(None)
    }

    /// Fails if the input was cut short, or does not match its checksum.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        match &mut self.decoder {
            _ if !self.has_had_input => Ok(()),
            Decoder::Gzip(decoder) => decoder.try_finish().map_err(cut_short),
            Decoder::Deflate(decoder) => decoder.try_finish().map_err(cut_short),
        }
    }
}

fn damaged(cause: io::Error) -> Error {
    Error::new(ErrorKind::Parse, format!("its compressed data is damaged: {cause}"))
}

fn cut_short(cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::UnexpectedEof {
        return damaged(cause);
    }
    Error::new(ErrorKind::Unavailable, "the compressed answer ended before it was complete")
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::{GzEncoder, ZlibEncoder};

    use super::*;

    fn pack(coding: Coding, data: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        let mut encoder: Box<dyn Write> = match coding {
            Coding::Gzip => Box::new(GzEncoder::new(&mut packed, Compression::fast())),
            Coding::Deflate => Box::new(ZlibEncoder::new(&mut packed, Compression::fast())),
        };
        encoder.write_all(data).unwrap();
        drop(encoder);
        packed
    }

    fn pieces(unpacker: &mut Unpacker, input: &[u8]) -> Vec<Bytes> {
        unpacker.feed(input.to_vec().into());
        std::iter::from_fn(|| unpacker.next_piece().unwrap()).collect()
    }

    #[test]
    fn input_may_be_split_anywhere_and_may_be_cut_or_changed_nowhere() {
        let text = "the answer is ".repeat(40);
        for coding in [Coding::Gzip, Coding::Deflate] {
            let packed = pack(coding, text.as_bytes());
            for at in 1..packed.len() {
                let mut unpacker = Unpacker::new(coding);
                let halves = [&packed[..at], &packed[at..]].map(|it| pieces(&mut unpacker, it));
                assert_eq!(halves.concat().concat(), text.as_bytes(), "{coding:?} {at}");
                unpacker.finish().unwrap();
                assert!(coding.unpack(packed[..at].to_vec().into(), 1000).is_err(), "{at}");
                let mut changed = packed.clone();
                changed[at] ^= 0x10;
                // Some bytes of the header, such as the time, do not matter.
                assert!(coding.unpack(changed.into(), 1000).ok().is_none_or(|it| it == text));
            }
            assert!(coding.unpack([&packed[..], b"more"].concat().into(), 1000).is_err());
        }
    }

    #[test]
    fn every_member_of_a_gzip_body_is_read() {
        let packed = [pack(Coding::Gzip, b"one "), pack(Coding::Gzip, b"two")].concat();
        assert_eq!(Coding::Gzip.unpack(packed.into(), 7).unwrap(), "one two");
    }

    #[test]
    fn output_comes_in_small_pieces_and_stops_at_the_limit() {
        let size = 1 << 20;
        let packed = pack(Coding::Gzip, &vec![0; size]);
        let all = pieces(&mut Unpacker::new(Coding::Gzip), &packed);
        assert!(all.iter().all(|piece| piece.len() <= 128 << 10));
        assert_eq!(Coding::Gzip.unpack(packed.clone().into(), size).unwrap().len(), size);
        let over = Coding::Gzip.unpack(packed.into(), size - 1).unwrap_err();
        assert_eq!(over.kind(), ErrorKind::TooLarge);
    }

    #[test]
    fn what_the_sender_has_flushed_comes_out_at_once() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let mut unpacker = Unpacker::new(Coding::Gzip);
        for size in [1, 32 << 10, 100_000, 5] {
            encoder.write_all(&vec![b'a'; size]).unwrap();
            encoder.flush().unwrap();
            let flushed = std::mem::take(encoder.get_mut());
            assert_eq!(pieces(&mut unpacker, &flushed).concat().len(), size);
        }
        assert_eq!(unpacker.finish().unwrap_err().kind(), ErrorKind::Unavailable);
    }
}
