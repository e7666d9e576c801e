//! Writers of stack traces and of containers' logs, and their oracle: each stream's records come
//! whole, once and in order.

use std::collections::VecDeque;

use fastrand::Rng;

use super::oracle::Check;
use crate::sources::file::join::Joining;

const TIME: &str = "2026-03-01T08:00:00.000000001Z";
const STREAMS: [&str; 2] = ["stdout", "stderr"];

#[derive(Clone, Copy, Debug)]
pub(super) struct Script {
    seed: u64,
    pub is_multiline: bool,
    runtime: Option<Runtime>,
    /// The most lines in a record, and pieces in a line.
    most_parts: usize,
}

#[derive(Clone, Copy, Debug)]
enum Runtime {
    Cri,
    Docker,
}

impl Script {
    pub fn random(rng: &mut Rng) -> Self {
        let runtime = [None, Some(Runtime::Cri), Some(Runtime::Docker)][rng.usize(..3)];
        let is_multiline = runtime.is_none() || rng.bool();
        Self { seed: rng.u64(..), is_multiline, runtime, most_parts: [2, 3, 6][rng.usize(..3)] }
    }

    pub fn joining(self) -> Joining {
        let mut joining = Joining { is_container: self.runtime.is_some(), ..Joining::default() };
        self.is_multiline.then(|| joining.set_pattern(r"^record \d+$").unwrap());
        joining
    }
}

pub(super) struct RecordWriter {
    script: Script,
    rng: Rng,
    count: usize,
    /// For each stream: the file's lines that are yet to be written, and the records yet to come.
    unwritten: [VecDeque<String>; 2],
    expected: [VecDeque<String>; 2],
    /// The next line is to be one of a record that is begun.
    is_winding_down: bool,
    /// A possible gap is recorded. No record is joined across that, so the rest is not judged.
    pub has_gap: bool,
}

impl RecordWriter {
    pub fn new(script: Script, log: usize) -> Self {
        let (unwritten, expected, is_winding_down, has_gap) = Default::default();
        let rng = Rng::with_seed(script.seed ^ log as u64);
        Self { script, rng, count: log * 1_000_000, unwritten, expected, is_winding_down, has_gap }
    }

    /// Whether a record is partly written. If so, the next line will continue that record.
    pub fn winds_down(&mut self) -> bool {
        self.is_winding_down = self.unwritten.iter().any(|lines| !lines.is_empty());
        self.is_winding_down
    }

    pub fn next_line(&mut self) -> Vec<u8> {
        let stream = match std::mem::take(&mut self.is_winding_down) {
            true => usize::from(self.unwritten[0].is_empty()),
            false => usize::from(self.script.runtime.is_some() && self.rng.u8(..3) == 0),
        };
        if self.unwritten[stream].is_empty() {
            self.begin_record(stream);
        }
        self.unwritten[stream].pop_front().unwrap().into_bytes()
    }

    fn begin_record(&mut self, stream: usize) {
        let Script { is_multiline, runtime, most_parts, .. } = self.script;
        self.count += 1;
        let more = if is_multiline { self.rng.usize(..most_parts) } else { 0 };
        let more = (0..more).map(|line| format!("  at line {line} of record {}", self.count));
        let lines = Vec::from_iter([format!("record {}", self.count)].into_iter().chain(more));
        self.expected[stream].push_back(lines.join("\n"));
        for line in lines {
            let count = if runtime.is_some() { self.rng.usize(1..=most_parts) } else { 1 };
            for piece in 0..count {
                let text = &line[line.len() * piece / count..line.len() * (piece + 1) / count];
                let (is_last, name) = (piece + 1 == count, STREAMS[stream]);
                // No two lines of a real log have the same time.
                let time =
                    TIME.replace("000000001", &format!("{:09}", self.rng.u32(..1_000_000_000)));
                self.unwritten[stream].push_back(match runtime {
                    None => format!("{text}\n"),
                    Some(Runtime::Cri) => format!("{time} {name} {} {text}\n", if is_last { 'F' } else { 'P' }),
                    Some(Runtime::Docker) => {
                        let end = if is_last { r"\n" } else { "" };
                        format!("{{\"log\":\"{text}{end}\",\"stream\":\"{name}\",\"time\":\"{time}\"}}\n")
                    }
                });
            }
        }
    }

    pub fn give(&mut self, record: &[u8], stream: Option<&[u8]>) -> Check {
        let expected = self.expected[usize::from(stream == Some(b"stderr"))].pop_front();
        match String::from_utf8_lossy(record) {
            _ if self.has_gap => Ok(()),
            _ if stream.is_some() != self.script.runtime.is_some() => {
                Err("a record has no stream".into())
            }
            record if Some(&*record) == expected.as_deref() => Ok(()),
            record => Err(format!("{record:?} came, and not {expected:?}")),
        }
    }

    pub fn check_at_rest(&self) -> Check {
        self.expected
            .iter()
            .flatten()
            .find(|_| !self.has_gap)
            .map_or(Ok(()), |lost| Err(format!("{lost:?} is lost")))
    }
}
