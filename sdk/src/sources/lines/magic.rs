//! Telling packed bytes from text by how they start.

/// This many first bytes are enough to tell any packing.
pub(crate) const MAGIC_BYTES: usize = 10;

/// What some bytes are, by their start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Plain,
    /// An [`Unpacker`](super::Unpacker) gives its text.
    Packed,
    /// Packed in the named way, which is not unpacked.
    Foreign(&'static str),
    /// Too few bytes to tell. They hold no newline, and are text if no more come.
    Undecided,
}

/// A packing that is unpacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

struct Magic {
    /// The codec, or the name of a foreign packing.
    codec: Result<Codec, &'static str>,
    bytes: &'static [u8],
    /// The bits of the first bytes that may have any value.
    free_bits: &'static [u8],
}

const fn exact(codec: Result<Codec, &'static str>, bytes: &'static [u8]) -> Magic {
    Magic { codec, bytes, free_bits: &[] }
}

/// Each magic is long enough that no text starts with it: `BZh` and `PK` alone could be words.
const MAGICS: [Magic; 16] = [
    exact(Ok(Codec::Gzip), b"\x1f\x8b"),
    exact(Ok(Codec::Zstd), b"\x28\xb5\x2f\xfd"),
    // A skippable frame, which pzstd starts with.
    Magic { codec: Ok(Codec::Zstd), bytes: b"\x50\x2a\x4d\x18", free_bits: &[0x0f] },
    exact(Ok(Codec::Xz), b"\xfd7zXZ\0"),
    // The block size, and then the first block or the end of an empty stream.
    Magic { codec: Ok(Codec::Bzip2), bytes: b"BZh01AY&SY", free_bits: &[0, 0, 0, 0x0f] },
    Magic { codec: Ok(Codec::Bzip2), bytes: b"BZh0\x17rE8P\x90", free_bits: &[0, 0, 0, 0x0f] },
    exact(Err("lz4"), b"\x04\x22\x4d\x18"),
    exact(Err("lz4"), b"\x02\x21\x4c\x18"),
    exact(Err("zip"), b"PK\x03\x04"),
    exact(Err("7z"), b"7z\xbc\xaf\x27\x1c"),
    exact(Err("compress"), b"\x1f\x9d"),
    exact(Err("lzip"), b"LZIP\x01"),
    exact(Err("lzop"), b"\x89LZO\0"),
    exact(Err("rar"), b"Rar!\x1a\x07"),
    exact(Err("snappy"), b"\xff\x06\0\0sNaPpY"),
    // lzma has no magic, so match its usual properties, any dictionary size and an unknown length.
    Magic {
        codec: Err("lzma"),
        bytes: b"\x5d\0\0\0\0\xff\xff\xff\xff\xff",
        free_bits: &[0, 0, 0, 0xff, 0xff],
    },
];

impl Magic {
    /// Whether `head` matches this magic over the length of the shorter.
    fn agrees_with(&self, head: &[u8]) -> bool {
        let free_bits = self.free_bits.iter().chain(std::iter::repeat(&0));
        head.iter().zip(self.bytes).zip(free_bits).all(|((byte, own), free)| byte & !free == *own)
    }
}

fn agreeing(head: &[u8]) -> impl Iterator<Item = &'static Magic> {
    MAGICS.iter().filter(move |magic| magic.agrees_with(head))
}

/// `head` is the first [`MAGIC_BYTES`] bytes, or all that there are.
pub(crate) fn packing(head: &[u8]) -> Packing {
    match agreeing(head).find(|magic| magic.bytes.len() <= head.len()) {
        Some(magic) => magic.codec.map_or_else(Packing::Foreign, |_| Packing::Packed),
        None if agreeing(head).any(|magic| magic.codec.is_ok()) => Packing::Undecided,
        None => Packing::Plain,
    }
}

/// Whether more bytes could make a magic of `head`, a foreign one included.
pub(super) fn is_part_of_a_magic(head: &[u8]) -> bool {
    agreeing(head).any(|magic| head.len() < magic.bytes.len())
}

impl Codec {
    /// One byte is enough: no two codecs start with the same, and each decoder checks the rest of
    /// its magic.
    pub fn starting_with(byte: u8) -> Option<Self> {
        agreeing(&[byte]).find_map(|magic| magic.codec.ok())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        }
    }
}
