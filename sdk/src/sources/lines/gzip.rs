//! Unpacking gzip as its bytes arrive.

use flate2::{Decompress, DecompressError, FlushDecompress, Status};

/// Unpacks any number of gzip members, one after another.
#[derive(Default)]
pub(crate) struct Gunzip {
    /// `None` between members.
    member: Option<Decompress>,
}

impl Gunzip {
    /// Whether a text that starts with `head` is gzip, or may yet turn out to be.
    pub fn recognises(head: &[u8]) -> bool {
        matches!(head, [0x1f] | [0x1f, 0x8b, ..])
    }

    /// Unpacks into the spare capacity of `out`, and says how much of `input` that took. It needs
    /// more input once a call takes nothing and adds nothing.
    pub fn push(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, DecompressError> {
        let member = match &mut self.member {
            Some(member) => member,
            // Tape blocks and some writers pad with zeros.
            None if input.first().is_none_or(|byte| *byte == 0) => {
                return Ok(input.iter().take_while(|byte| **byte == 0).count());
            }
            None => self.member.insert(Decompress::new_gzip(15)),
        };
        let before = member.total_in();
        let status = member.decompress_vec(input, out, FlushDecompress::None)?;
        let taken = (member.total_in() - before) as usize;
        if status == Status::StreamEnd {
            self.member = None;
        }
        Ok(taken)
    }

    /// Whether the input so far ends where a member does, with its checksum passed.
    pub fn is_whole(&self) -> bool {
        self.member.is_none()
    }
}
