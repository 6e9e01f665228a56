//! gzip's frame (RFC 1952) around DEFLATE. flate2 would add 16 KB of tables that do not compress.

use crc::{CRC_32_ISO_HDLC, Crc, NoTable};
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};

use crate::codec::input::too_long;
use crate::error::{Error, Result};

/// The magic number, the method, no flags, no time, and an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
/// The flags of the optional fields, in their order.
const EXTRA: u8 = 4;
const NAME: u8 = 8;
const COMMENT: u8 = 16;
const HEADER_CHECK: u8 = 2;
const LEVEL: u8 = 6;

fn trailer(body: &[u8]) -> Vec<u8> {
    let check = Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC).checksum(body);
    [check.to_le_bytes(), (body.len() as u32).to_le_bytes()].concat()
}

pub fn pack(body: &[u8]) -> Vec<u8> {
    [&HEADER[..], &miniz_oxide::deflate::compress_to_vec(body, LEVEL), &trailer(body)].concat()
}

fn after_header(packed: &[u8]) -> Option<&[u8]> {
    let (&[0x1f, 0x8b, 8, flags, ..], mut rest) = packed.split_first_chunk::<10>()? else {
        return None;
    };
    if flags & EXTRA != 0 {
        rest = rest.get(2 + usize::from(u16::from_le_bytes(*rest.first_chunk()?))..)?;
    }
    for _ in [NAME, COMMENT].into_iter().filter(|flag| flags & flag != 0) {
        rest = &rest[rest.iter().position(|byte| *byte == 0)? + 1..];
    }
    rest.get(usize::from(flags & HEADER_CHECK)..)
}

/// Unpacks the first gzip member. It fails if that has more than `limit` bytes.
pub fn unpack(packed: &[u8], limit: usize) -> Result<Vec<u8>> {
    let damaged = || Error::protocol("cannot read the body: it is not gzip, or is damaged");
    let mut rest = after_header(packed).ok_or_else(damaged)?;
    let (mut state, mut body) = (InflateState::new_boxed(DataFormat::Raw), Vec::new());
    loop {
        let mut piece = [0; 4096];
        let step = inflate(&mut state, rest, &mut piece, MZFlush::None);
        rest = &rest[step.bytes_consumed..];
        if body.len() + step.bytes_written > limit {
            return Err(too_long(limit));
        }
        body.extend_from_slice(&piece[..step.bytes_written]);
        match step.status {
            Ok(MZStatus::Ok) => {}
            Ok(MZStatus::StreamEnd) if rest.starts_with(&trailer(&body)) => return Ok(body),
            _ => return Err(damaged()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn another_implementation_reads_it_and_is_read_unless_cut_or_altered() {
        for body in [Vec::new(), (0..3000).flat_map(|n: u32| n.to_string().into_bytes()).collect()]
        {
            let mut read = Vec::new();
            flate2::read::GzDecoder::new(&pack(&body)[..]).read_to_end(&mut read).unwrap();
            assert_eq!(read, body);
            let builder = flate2::GzBuilder::new().extra([1, 0, 2]).filename("a").comment("b");
            let mut encoder = builder.write(Vec::new(), flate2::Compression::best());
            encoder.write_all(&body).unwrap();
            let mut packed = encoder.finish().unwrap();
            assert_eq!(unpack(&packed, body.len()).unwrap(), body);
            assert!(body.is_empty() || unpack(&packed, body.len() - 1).is_err());
            assert!((0..packed.len()).all(|end| unpack(&packed[..end], usize::MAX).is_err()));
            let check = packed.len() - 5;
            packed[check] ^= 1;
            assert!(unpack(&packed, usize::MAX).is_err());
        }
    }
}
