mod splitting;
mod unpacking;

use std::io::Write;

use liblzma::stream::{Check, Filters, LzmaOptions, MatchFinder, Stream};
use zstd::zstd_safe::CParameter;

/// `text` as one stream of gzip, zstd, xz or bzip2, for a `kind` from 0 to 3. Each has its
/// checksum, its fastest settings and its smallest dictionary.
pub(crate) fn pack(kind: usize, text: &[u8]) -> Vec<u8> {
    fn fed<W: Write>(mut encoder: W, text: &[u8]) -> W {
        encoder.write_all(text).unwrap();
        encoder
    }
    let out = Vec::new();
    match kind {
        0 => fed(flate2::write::GzEncoder::new(out, flate2::Compression::fast()), text).finish(),
        1 => {
            // Told the length, libzstd makes its tables and its window no larger than the text.
            let mut encoder = zstd::bulk::Compressor::new(1).unwrap();
            encoder.set_parameter(CParameter::ChecksumFlag(true)).unwrap();
            encoder.compress(text)
        }
        2 => {
            let mut options = LzmaOptions::new_preset(0).unwrap();
            options.dict_size(4096).match_finder(MatchFinder::HashChain3);
            let stream = Stream::new_stream_encoder(Filters::new().lzma2(&options), Check::Crc32);
            fed(liblzma::write::XzEncoder::new_stream(out, stream.unwrap()), text).finish()
        }
        3 => fed(bzip2::write::BzEncoder::new(out, bzip2::Compression::fast()), text).finish(),
        _ => panic!("there is no packing {kind}"),
    }
    .unwrap()
}
