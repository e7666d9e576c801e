//! One packed stream, through the library for its codec.

use liblzma::stream as xz;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer};

use super::magic::Codec;

/// The largest dictionary or window that a stream may ask for, which bounds memory. 128 MiB is
/// zstd's default in long mode, and twice what xz takes at its highest level.
const MOST_WINDOW_LOG: u32 = 27;
/// liblzma counts its own state along with the dictionary.
const MOST_XZ_BYTES: u64 = (1 << MOST_WINDOW_LOG) + (1 << 20);
const ZSTD_BLOCK_HEADER_BYTES: usize = 3;

pub(super) enum Decoder {
    Gzip(flate2::Decompress),
    Zstd(Zstd),
    Xz(xz::Stream),
    Bzip2(bzip2::Decompress),
}

/// How much input a call took, and whether that ended the stream.
type Progress = (usize, bool);

impl Decoder {
    pub fn new(codec: Codec) -> Result<Self, String> {
        Ok(match codec {
            Codec::Gzip => Self::Gzip(flate2::Decompress::new_gzip(15)),
            Codec::Zstd => Self::Zstd(Zstd::new()?),
            Codec::Xz => {
                Self::Xz(xz::Stream::new_stream_decoder(MOST_XZ_BYTES, 0).map_err(xz_failure)?)
            }
            Codec::Bzip2 => Self::Bzip2(bzip2::Decompress::new(false)),
        })
    }

    /// Unpacks into the spare capacity of `out`, of which there must be some.
    pub fn push(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, String> {
        match self {
            Self::Gzip(stream) => {
                let before = stream.total_in();
                let status = stream.decompress_vec(input, out, flate2::FlushDecompress::None);
                let status = status.map_err(|cause| damaged(Codec::Gzip, cause))?;
                Ok(((stream.total_in() - before) as usize, status == flate2::Status::StreamEnd))
            }
            Self::Zstd(stream) => stream.push(input, out),
            Self::Xz(stream) => {
                let before = stream.total_in();
                let status = stream.process_vec(input, out, xz::Action::Run).map_err(xz_failure)?;
                Ok(((stream.total_in() - before) as usize, status == xz::Status::StreamEnd))
            }
            Self::Bzip2(stream) => {
                let before = stream.total_in();
                let is_over = match stream.decompress_vec(input, out) {
                    Ok(bzip2::Status::MemNeeded) => return Err(out_of_memory(Codec::Bzip2)),
                    Ok(status) => status == bzip2::Status::StreamEnd,
                    Err(cause) => return Err(damaged(Codec::Bzip2, cause)),
                };
                Ok(((stream.total_in() - before) as usize, is_over))
            }
        }
    }
}

pub(super) struct Zstd {
    context: DCtx<'static>,
    /// How much input libzstd last asked for.
    wanted_bytes: usize,
    /// The last call filled its output, so more text may be waiting.
    has_text: bool,
}

impl Zstd {
    fn new() -> Result<Self, String> {
        let mut context = DCtx::try_create().ok_or_else(|| out_of_memory(Codec::Zstd))?;
        context.set_parameter(DParameter::WindowLogMax(MOST_WINDOW_LOG)).map_err(zstd_failure)?;
        Ok(Self { context, wanted_bytes: 0, has_text: false })
    }

    /// A call to libzstd that fails does not say what text it wrote. So no call both gives out one
    /// block's text and reads anything after that block.
    fn push(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, String> {
        if self.has_text {
            let before = out.len();
            let progress = self.call(&[], out)?;
            if progress.1 || out.len() > before {
                return Ok(progress);
            }
        }
        // libzstd fails after a few calls that make no progress, which looks at an idle file would
        // cause.
        if input.is_empty() {
            return Ok((0, false));
        }
        let count = self.wanted_bytes.saturating_sub(ZSTD_BLOCK_HEADER_BYTES);
        self.call(&input[..count.clamp(1, input.len())], out)
    }

    fn call(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, String> {
        let (mut input, filled) = (InBuffer::around(input), out.len());
        let wanted =
            self.context.decompress_stream(&mut OutBuffer::around_pos(out, filled), &mut input);
        self.wanted_bytes = wanted.map_err(zstd_failure)?;
        self.has_text = out.len() == out.capacity();
        Ok((input.pos(), self.wanted_bytes == 0))
    }
}

fn zstd_failure(code: zstd_safe::ErrorCode) -> String {
    use zstd_safe::zstd_sys::ZSTD_ErrorCode::{
        ZSTD_error_dictionary_wrong, ZSTD_error_frameParameter_windowTooLarge,
        ZSTD_error_memory_allocation,
    };
    match code.wrapping_neg() {
        code if code == ZSTD_error_frameParameter_windowTooLarge as usize => {
            too_large(Codec::Zstd, "window")
        }
        code if code == ZSTD_error_memory_allocation as usize => out_of_memory(Codec::Zstd),
        code if code == ZSTD_error_dictionary_wrong as usize => {
            "its zstd needs the dictionary that it was packed with".into()
        }
        _ => damaged(Codec::Zstd, zstd_safe::get_error_name(code)),
    }
}

fn xz_failure(cause: xz::Error) -> String {
    match cause {
        xz::Error::MemLimit => too_large(Codec::Xz, "dictionary"),
        xz::Error::Mem => out_of_memory(Codec::Xz),
        cause => damaged(Codec::Xz, cause),
    }
}

fn damaged(codec: Codec, cause: impl std::fmt::Display) -> String {
    format!("its {} is damaged ({cause})", codec.name())
}

fn too_large(codec: Codec, part: &str) -> String {
    format!("its {} needs a {part} of more than {} MiB", codec.name(), 1 << (MOST_WINDOW_LOG - 20))
}

fn out_of_memory(codec: Codec) -> String {
    format!("there is not enough memory to unpack its {}", codec.name())
}
