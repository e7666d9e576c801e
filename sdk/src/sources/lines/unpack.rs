//! Unpacking bytes as they arrive, until they are text.
//!
//! What comes out depends on the bytes alone, and never on how they were cut into calls. Offsets
//! in the text are stored, so they must mean the same in every run.

use super::decoder::Decoder;
use super::magic::{Codec, MAGIC_BYTES, Packing, is_part_of_a_magic, packing};

/// How many packings may lie one inside another. Each may hold a window of its own.
const MOST_LAYERS: usize = 3;
/// How much one layer unpacks at a time for the next.
const RELAY_BYTES: usize = 32 << 10;
/// An inner layer may take this much input, plus [`MOST_BYTES_PER_TEXT_BYTE`] for each byte of text
/// that it gives. Without a limit, a few bytes could unpack to terabytes of padding within one
/// call.
const MOST_BYTES_WITHOUT_TEXT: u64 = 16 << 20;
const MOST_BYTES_PER_TEXT_BYTE: u64 = 1024;

/// Unpacks any number of gzip, zstd, xz and bzip2 streams, one after another.
#[derive(Default)]
pub(crate) struct Unpacker {
    /// How many layers lie around this one.
    depth: usize,
    /// `None` between streams.
    stream: Option<Decoder>,
    payload: Payload,
    /// The next layer. It outlasts each stream, so that a new stream does not renew its allowance.
    inner: Option<Box<InnerLayer>>,
    /// Unpacked bytes, of which those from `passed` on have yet to be passed on.
    held: Vec<u8>,
    passed: usize,
    /// The start of a magic number that the last streams ended in, and that had to be given out as
    /// text.
    short_text: Vec<u8>,
    /// Damage that was found. It is reported once all text before it has been passed on.
    damage: Option<String>,
}

/// What a stream unpacks to.
#[derive(Default)]
enum Payload {
    /// Not known yet. The first bytes are held until they show whether it is packed.
    Unknown,
    #[default]
    Text,
    Packed,
}

struct InnerLayer {
    unpacker: Unpacker,
    /// How much more input the layer may take without giving text.
    allowance: u64,
}

impl Unpacker {
    /// Unpacks into the spare capacity of `out`, and says how much of `input` that took. With room
    /// in `out`, it needs more input once a call takes nothing and adds nothing.
    ///
    /// # Errors
    /// Why the rest can't be unpacked, from then on. The text before that place stays in `out`.
    pub fn push(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, String> {
        let mut rest = input;
        while out.len() < out.capacity() && (self.pass_on(out)? || self.unpack(&mut rest, out)?) {}
        Ok(input.len() - rest.len())
    }

    /// Whether the input so far ends where a stream does, with its checksums passed and all of its
    /// text given out.
    pub fn is_whole(&self) -> bool {
        self.stream.is_none()
            && self.damage.is_none()
            && self.passed == self.held.len()
            && !self.is_within_inner_stream()
    }

    fn is_within_inner_stream(&self) -> bool {
        self.inner.as_ref().is_some_and(|inner| !inner.unpacker.is_whole())
    }

    /// Moves held bytes towards `out`, and says whether anything changed.
    fn pass_on(&mut self, out: &mut Vec<u8>) -> Result<bool, String> {
        let (held, before) = (&self.held[self.passed..], out.len());
        let taken = match self.payload {
            Payload::Unknown => return self.identify_payload(),
            Payload::Text => {
                out.extend_from_slice(&held[..held.len().min(out.capacity() - before)]);
                out.len() - before
            }
            Payload::Packed => {
                self.inner.get_or_insert_with(|| InnerLayer::within(self.depth)).push(held, out)?
            }
        };
        self.passed += taken;
        if self.passed == self.held.len() {
            self.held.clear();
            self.passed = 0;
        }
        Ok(taken > 0 || out.len() > before)
    }

    /// Decides from the held bytes whether the payload is text or packed, and says whether it
    /// could. At a stream's end it must decide, as no other stream may follow.
    fn identify_payload(&mut self) -> Result<bool, String> {
        let joined = [&self.short_text[..], &self.held].concat();
        let part = [&joined, &self.held].into_iter().find(|head| is_part_of_a_magic(head));
        if part.is_some() && self.stream.is_some() {
            return Ok(false);
        }
        let is_packed = |head| matches!(packing(head), Packing::Packed | Packing::Foreign(_));
        if !self.short_text.is_empty() && is_packed(&joined) {
            return Err("it holds packed bytes whose start is cut across two streams".into());
        }
        self.payload = match packing(&self.held) {
            Packing::Plain | Packing::Undecided => Payload::Text,
            Packing::Foreign(name) => {
                return Err(format!("it holds {name}, which is not unpacked"));
            }
            Packing::Packed if self.depth + 1 == MOST_LAYERS => {
                return Err(format!("it is packed more than {MOST_LAYERS} times over"));
            }
            Packing::Packed => Payload::Packed,
        };
        self.short_text = part.cloned().unwrap_or_default();
        Ok(true)
    }

    /// Takes from `input` once nothing held can be passed on, and says whether anything changed.
    fn unpack(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<bool, String> {
        if let Some(damage) = &self.damage {
            return Err(damage.clone());
        }
        let Some(stream) = &mut self.stream else { return Ok(self.start_stream(input)) };
        let target = match self.payload {
            Payload::Text => out,
            Payload::Unknown => with_room(&mut self.held, MAGIC_BYTES),
            Payload::Packed => with_room(&mut self.held, RELAY_BYTES),
        };
        let before = target.len();
        match stream.push(input, target) {
            Ok((0, false)) if target.len() == before && input.is_empty() => return Ok(false),
            // No library is known to do this, but a caller would offer the same bytes for ever.
            Ok((0, false)) if target.len() == before => {
                (self.stream, self.damage) = (None, Some("its packing is damaged".into()));
            }
            Ok((taken, is_over)) => {
                *input = &input[taken..];
                self.stream.take_if(|_| is_over);
            }
            Err(damage) => (self.stream, self.damage) = (None, Some(damage)),
        }
        Ok(true)
    }

    /// Starts the next stream, and says whether `input` had anything but padding.
    fn start_stream(&mut self, input: &mut &[u8]) -> bool {
        // Tape blocks and some writers pad with zeros.
        *input = &input[input.iter().take_while(|byte| **byte == 0).count()..];
        let Some(first) = input.first() else { return false };
        let codec = Codec::starting_with(*first)
            .ok_or_else(|| "its packing is damaged (other bytes follow a stream)".to_owned());
        match codec.and_then(Decoder::new) {
            Ok(stream) => self.stream = Some(stream),
            Err(damage) => self.damage = Some(damage),
        }
        // Archives that were joined may each be packed a different number of times.
        if !self.is_within_inner_stream() {
            self.payload = Payload::Unknown;
        }
        true
    }
}

impl InnerLayer {
    fn within(outer_depth: usize) -> Box<Self> {
        let unpacker = Unpacker { depth: outer_depth + 1, ..Unpacker::default() };
        Box::new(Self { unpacker, allowance: MOST_BYTES_WITHOUT_TEXT })
    }

    fn push(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, String> {
        let (before, allowed) = (out.len(), self.allowance.min(input.len() as u64) as usize);
        let taken = self.unpacker.push(&input[..allowed], out)?;
        let earned = (out.len() - before) as u64 * MOST_BYTES_PER_TEXT_BYTE;
        self.allowance = (self.allowance - taken as u64).saturating_add(earned);
        if self.allowance == 0 && taken < input.len() {
            let most_mib = MOST_BYTES_WITHOUT_TEXT >> 20;
            return Err(format!("it holds more than {most_mib} MiB of packing with no text"));
        }
        Ok(taken)
    }
}

fn with_room(buffer: &mut Vec<u8>, bytes: usize) -> &mut Vec<u8> {
    buffer.reserve_exact(bytes);
    buffer
}
