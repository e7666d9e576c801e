//! One log, with its writer, its rotator and its mirror: a tool that replaces the file with a
//! longer copy. Each tells the oracle what it does.

use std::collections::VecDeque;
use std::time::Duration;

use super::fs::{Fs, NodeId};
use super::history::{Act, Folder, Habits, Mirror, Naming, Writer};
use super::ledger::{Ledger, SAME_LINE};
use super::script::RecordWriter;
use crate::sources::lines::pack;

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const ENDINGS: [&str; 4] = [".gz", ".zst", ".xz", ".bz2"];
const PREALLOCATED_BYTES: usize = 3000;

/// One call of a rotator or a mirror. The reader may come between any two.
#[derive(Debug)]
enum Op {
    Rename(String, String),
    Unlink(String),
    Create(String),
    /// Copies what `to` lacks of `from`, or only a part of that unless it `is_last`.
    Copy {
        from: String,
        to: String,
        is_last: bool,
    },
    /// The log's file is no longer the one that its writer should write to.
    Retire,
    Truncate,
    /// Reads all of the first file, and writes half of its archive to the second.
    BeginPacking(String, String),
    EndPacking(String, String),
    Empty(String),
    Append(String, Vec<u8>),
    Reopen,
}

pub(super) struct Log {
    pub habits: Habits,
    pub path: String,
    pub ledger: Ledger,
    /// Takes the ledger's place where records have several lines.
    pub writer: Option<RecordWriter>,
    name: char,
    header: Vec<u8>,
    /// The writer's file and offset, and the rest of the line that it is in.
    file: Option<NodeId>,
    offset: usize,
    rest_of_line: Vec<u8>,
    needs_header: bool,
    is_late: bool,
    /// The rotated files' numbers in the order of rotation, and whether each is packed.
    rotated: VecDeque<(usize, bool)>,
    rotations: usize,
    ops: VecDeque<Op>,
    /// When the rotator or the mirror will be done at the latest.
    deadline: Option<Duration>,
    is_mirroring: bool,
    archive: (Vec<u8>, Vec<u8>),
}

impl Log {
    pub fn new(name: char, habits: Habits, header_lines: usize, fs: &mut Fs) -> Self {
        let header_lines = if habits.writer == Writer::Heartbeat { 0 } else { header_lines };
        let header = (0..header_lines).flat_map(|line| format!("#{line:-<98}\n").into_bytes());
        let mut log = Self {
            habits,
            path: format!("/logs/{name}.log"),
            ledger: Ledger::new(name, habits, header_lines),
            writer: None,
            name,
            header: header.collect(),
            file: None,
            offset: 0,
            rest_of_line: Vec::new(),
            needs_header: true,
            is_late: false,
            rotated: VecDeque::new(),
            rotations: 0,
            ops: VecDeque::new(),
            deadline: None,
            is_mirroring: false,
            archive: Default::default(),
        };
        fs.links.insert(format!("/links/{name}"), log.path.clone());
        log.ledger.lacks_births = !fs.has_births;
        log.ledger.has_look_alike_inodes = fs.reuses_inodes && !fs.has_births;
        log.reopen(fs);
        for _ in 0..habits.rotated_before {
            log.act(Act::Write { lines: 3, same: 0, half: false }, fs);
            log.act(Act::Rotate { ops: u8::MAX }, fs);
            log.finish(fs);
        }
        log
    }

    pub fn act(&mut self, act: Act, fs: &mut Fs) {
        let is_plain = self.habits.writer == Writer::Appends;
        match act {
            Act::Write { lines, same, half } => self.write(lines, same, half, fs),
            Act::Proceed { ops } => self.proceed(ops, fs),
            Act::Reopen if !self.is_mirroring && self.is_late => self.reopen(fs),
            Act::Rotate { ops } => {
                self.finish(fs);
                self.plan_rotation(fs);
                self.proceed(ops, fs);
            }
            Act::Crash if !self.rest_of_line.is_empty() && self.is_at_rest() => {
                self.rest_of_line.clear();
                self.ledger.tear_last_line();
                self.plan_rotation(fs);
                self.finish(fs);
            }
            Act::Mirror { way, lines, ops } if is_plain => {
                self.finish(fs);
                if !self.ledger.may_mirror(fs.has_births) {
                    return;
                }
                self.write(1, 0, false, fs);
                self.plan_mirror(way, lines, fs);
                self.proceed(ops, fs);
            }
            Act::Hole if is_plain && self.is_at_rest() => {
                self.write(1, 0, false, fs);
                self.put(&[0; 600], fs);
                self.ledger.note_hole();
                self.write(1, 0, false, fs);
            }
            Act::Cut { lines } if is_plain && self.is_at_rest() && !self.needs_header => {
                let file = self.file.unwrap();
                let ends = fs.nodes[file].bytes.split_inclusive(|byte| *byte == b'\n');
                let kept = ends.take(self.header.len() / 100 + usize::from(lines));
                let len = kept.filter(|line| line.ends_with(b"\n")).map(<[u8]>::len).sum();
                fs.set_len(file, len);
                self.rest_of_line.clear();
                self.ledger.note_cut(&fs.nodes[file].bytes);
            }
            Act::CutHalfLine if is_plain && self.is_at_rest() && !self.rest_of_line.is_empty() => {
                let (file, bytes) = (self.file.unwrap(), &fs.nodes[self.file.unwrap()].bytes);
                let len = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
                fs.set_len(file, len);
                self.rest_of_line.clear();
                self.ledger.withdraw_last_line();
            }
            _ => {}
        }
    }

    /// Writes the rest of every record that is begun.
    pub fn end_records(&mut self, fs: &mut Fs) {
        self.write(0, 0, false, fs);
        while self.writer.as_mut().is_some_and(RecordWriter::winds_down) {
            self.write(1, 0, false, fs);
        }
    }

    pub fn is_mid_line(&self) -> bool {
        !self.rest_of_line.is_empty()
    }

    pub fn is_at_rest(&self) -> bool {
        self.ops.is_empty() && !self.is_late
    }

    pub fn keep_deadline(&mut self, fs: &mut Fs, until: Duration) {
        if self.deadline.is_some_and(|deadline| deadline <= until) {
            self.finish(fs);
        }
    }

    /// Ends the rotation or the mirroring that is under way.
    pub fn finish(&mut self, fs: &mut Fs) {
        self.proceed(u8::MAX, fs);
        if self.is_late {
            self.reopen(fs);
        }
        self.deadline = None;
    }

    /// Loses a part of what was not synced. `keeps` of 256 says how much is left.
    pub fn cut_power(&mut self, keeps: u8, fs: &mut Fs) {
        self.finish(fs);
        self.write(0, 0, false, fs);
        let (file, len) = (self.file.unwrap(), self.offset_in(fs));
        let node = &fs.nodes[file];
        let len = len.min(node.bytes.len());
        let start = node.bytes.iter().position(|byte| *byte != 0).unwrap_or(len);
        let synced = node.synced.max(start + self.header.len()).min(len);
        let from = synced + (len - synced) * usize::from(keeps) / 256;
        let ends_line = |at: &usize| *at == 0 || node.bytes[at - 1] == b'\n';
        let kept = (from..len).find(ends_line).unwrap_or(len);
        if kept < len && self.habits.writer != Writer::Heartbeat {
            let (lost, size) = (node.bytes[kept..len].to_vec(), node.bytes.len());
            fs.set_len(file, kept);
            fs.set_len(file, if self.habits.writer == Writer::Preallocates { size } else { kept });
            self.offset = kept;
            self.ledger.note_power_cut(&lost);
        }
    }

    fn offset_in(&self, fs: &Fs) -> usize {
        match self.habits.writer {
            Writer::Appends | Writer::Heartbeat => fs.nodes[self.file.unwrap()].bytes.len(),
            Writer::KeepsOffset | Writer::Preallocates => self.offset,
        }
    }

    fn put(&mut self, bytes: &[u8], fs: &mut Fs) {
        let (file, at) = (self.file.unwrap(), self.offset_in(fs));
        self.offset = at + bytes.len();
        if self.habits.writer == Writer::Preallocates && self.offset >= fs.nodes[file].bytes.len() {
            fs.set_len(file, (self.offset + 1).next_multiple_of(PREALLOCATED_BYTES));
        }
        if !bytes.is_empty() {
            fs.write(file, at, bytes);
        }
    }

    fn write(&mut self, lines: u8, same: u8, half: bool, fs: &mut Fs) {
        if self.is_mirroring {
            return;
        }
        let mut bytes = std::mem::take(&mut self.rest_of_line);
        if let Some(writer) = &mut self.writer {
            (0..lines).for_each(|_| bytes.extend(writer.next_line()));
            if half {
                let mut line = writer.next_line();
                self.rest_of_line = line.split_off(line.len() / 2);
                bytes.extend(line);
            }
            return self.put(&bytes, fs);
        }
        if std::mem::take(&mut self.needs_header) {
            bytes.extend(&self.header);
            self.ledger.note_header();
        }
        if self.habits.writer == Writer::Heartbeat {
            (0..usize::from(lines) * 9).for_each(|_| bytes.extend(self.ledger.same_line()));
            return self.put(&bytes, fs);
        }
        for _ in 0..lines {
            bytes.extend(self.ledger.new_line(self.is_late));
        }
        (0..if lines > 0 { same } else { 0 }).for_each(|_| bytes.extend(self.ledger.same_line()));
        if half {
            let mut line = self.ledger.new_line(self.is_late);
            self.rest_of_line = line.split_off(SAME_LINE.len().min(line.len() - 3));
            bytes.extend(line);
        }
        self.put(&bytes, fs);
    }

    fn reopen(&mut self, fs: &mut Fs) {
        if let Some(old) = self.file {
            let rest = std::mem::take(&mut self.rest_of_line);
            self.put(&rest, fs);
            fs.nodes[old].opens -= 1;
        }
        let file = fs.names.get(&self.path).copied().unwrap_or_else(|| fs.create(&self.path));
        fs.nodes[file].opens += 1;
        (self.file, self.offset) = (Some(file), fs.nodes[file].bytes.len());
        if std::mem::take(&mut self.is_late) {
            self.needs_header = true;
            self.ledger.begin_generation();
            fs.pass(Duration::from_millis(1));
        }
        self.put(&[], fs);
    }

    fn rotated_path(&self, (rotation, is_packed): (usize, bool)) -> String {
        let folder = match self.habits.folder {
            Folder::Same => "/logs",
            Folder::Below => "/logs/old",
            Folder::Named | Folder::Unknown => "/far",
        };
        let (name, day) = (self.name, 20_260_101 + rotation / 28 * 100 + rotation % 28);
        let name = match self.habits.naming {
            Naming::Numbers => format!("{name}.log.{}", self.rotations - rotation),
            Naming::Dates => format!("{name}.log-{day}"),
            Naming::DatesWithin => format!("{name}-2026-03-01T08-{rotation:02}-00.log"),
            Naming::Days => format!("{name}.log.{}", DAYS[rotation % 7]),
            Naming::Unrelated => format!("old-{:x}-{name}x", rotation * 7919 % 251),
        };
        let ending = self.habits.packing.filter(|_| is_packed).map_or("", |p| ENDINGS[p.kind]);
        format!("{folder}/{name}{ending}")
    }

    fn plan_packing(&mut self) {
        let (Some(packing), Some(&(rotation, false))) = (self.habits.packing, self.rotated.back())
        else {
            return;
        };
        let [from, to] = [false, true].map(|is_packed| self.rotated_path((rotation, is_packed)));
        let made = if packing.renames { format!("{from}.tmp") } else { to.clone() };
        self.ops.push_back(Op::Create(made.clone()));
        self.ops.push_back(Op::BeginPacking(from.clone(), made.clone()));
        self.ops.push_back(Op::EndPacking(from.clone(), made.clone()));
        self.ops.extend(packing.renames.then_some(Op::Rename(made, to)));
        self.ops.push_back(Op::Unlink(from));
        *self.rotated.back_mut().unwrap() = (rotation, true);
    }

    /// Queues a rotation's operations, in the order that logrotate does them.
    fn plan_rotation(&mut self, fs: &mut Fs) {
        fs.pass(Duration::from_millis(3));
        self.ledger.note_start_of_rotation();
        self.deadline = Some(fs.steady + Duration::from_secs(3));
        self.plan_packing();
        let before = Vec::from_iter(self.rotated.iter().map(|file| self.rotated_path(*file)));
        self.rotations += 1;
        for (from, file) in before.into_iter().zip(self.rotated.clone()) {
            let to = self.rotated_path(file);
            self.ops.extend((from != to).then_some(Op::Rename(from, to)));
        }
        self.rotated.push_back((self.rotations - 1, false));
        let (from, to) = (self.path.clone(), self.rotated_path((self.rotations - 1, false)));
        if self.habits.copies {
            self.ops.push_back(Op::Create(to.clone()));
            let copy = |is_last| Op::Copy { from: from.clone(), to: to.clone(), is_last };
            self.ops.extend([copy(false), copy(true), Op::Truncate]);
        } else {
            self.ops.extend([Op::Retire, Op::Rename(from.clone(), to)]);
            self.ops.extend(self.habits.creates.then_some(Op::Create(from)));
        }
        if self.habits.packing.is_some_and(|packing| !packing.is_delayed) {
            self.plan_packing();
        }
        while self.rotated.len() > self.habits.keeps {
            let oldest = self.rotated.pop_front().unwrap();
            self.ops.push_back(Op::Unlink(self.rotated_path(oldest)));
        }
    }

    fn plan_mirror(&mut self, way: Mirror, lines: u8, fs: &mut Fs) {
        (self.is_mirroring, self.deadline) = (true, Some(fs.steady + Duration::from_millis(700)));
        let (path, backup) = (self.path.clone(), format!("{}~", self.path));
        let mut text = fs.nodes[self.file.unwrap()].bytes.clone();
        (0..lines).for_each(|_| text.extend(self.ledger.new_line(false)));
        self.ledger.note_mirror();
        let to = match way {
            Mirror::HiddenTemporary => format!("/logs/.{}.log.Xy12", self.name),
            Mirror::Temporary => format!("{path}.tmp"),
            _ => path.clone(),
        };
        match way {
            Mirror::HiddenTemporary | Mirror::Temporary => {
                self.ops.push_back(Op::Create(to.clone()))
            }
            Mirror::RenamesToBackup => {
                self.ops.extend([Op::Rename(path.clone(), backup), Op::Create(to.clone())])
            }
            Mirror::InPlace => self.ops.push_back(Op::Empty(to.clone())),
            Mirror::InPlaceWithBackup => {
                let copy = Op::Copy { from: path.clone(), to: backup.clone(), is_last: true };
                self.ops.extend([Op::Create(backup), copy, Op::Empty(to.clone())]);
            }
        }
        // Programs write whole blocks.
        let rest = text.split_off(text.len().min(8192));
        self.ops.extend([Op::Append(to.clone(), text), Op::Append(to.clone(), rest)]);
        self.ops.extend((to != path).then_some(Op::Rename(to, path)));
        self.ops.push_back(Op::Reopen);
    }

    fn proceed(&mut self, count: u8, fs: &mut Fs) {
        for _ in 0..count {
            let Some(op) = self.ops.pop_front() else { return };
            self.run(op, fs);
        }
    }

    fn run(&mut self, op: Op, fs: &mut Fs) {
        // A program that writes a header into the emptied file has heard of the rotation.
        if !self.header.is_empty() && matches!(op, Op::Copy { is_last: true, .. } | Op::Truncate) {
            let rest = std::mem::take(&mut self.rest_of_line);
            self.put(&rest, fs);
        }
        match op {
            Op::Rename(from, to) => fs.rename(&from, &to),
            Op::Unlink(path) => fs.unlink(&path),
            // The writer may have made the file before the rotator.
            Op::Create(path) if path == self.path && fs.names.contains_key(&path) => {}
            Op::Create(path) => drop(fs.create(&path)),
            Op::Copy { from, to, is_last } => {
                let (from, to) = (fs.names[&from], fs.names[&to]);
                let (done, len) = (fs.nodes[to].bytes.len(), fs.nodes[from].bytes.len());
                let part = fs.nodes[from].bytes[done..if is_last { len } else { len / 2 }].to_vec();
                fs.append(to, &part);
                fs.sync(to);
                if is_last && !self.rest_of_line.is_empty() {
                    self.ledger.tear_last_line();
                }
                if is_last && !self.is_mirroring {
                    self.ledger.note_copy();
                }
            }
            Op::Retire => {
                let rename = self.ops.pop_front().unwrap();
                self.run(rename, fs);
                self.is_late = true;
                self.ledger.note_rotation();
            }
            Op::Truncate => {
                fs.set_len(self.file.unwrap(), 0);
                fs.moves += 1;
                if !self.rest_of_line.is_empty() {
                    self.ledger.tear_last_line();
                }
                self.needs_header = self.habits.writer != Writer::KeepsOffset;
                self.ledger.note_rotation();
                self.ledger.begin_generation();
            }
            Op::BeginPacking(from, to) => {
                let text = fs.nodes[fs.names[&from]].bytes.clone();
                let mut packed = pack(self.habits.packing.unwrap().kind, &text);
                self.archive = (packed.split_off(packed.len() / 2), text);
                fs.append(fs.names[&to], &packed);
                if self.is_late && !self.rest_of_line.is_empty() {
                    self.ledger.tear_last_line();
                }
            }
            Op::EndPacking(from, to) => {
                let ((rest, text), to) = (std::mem::take(&mut self.archive), fs.names[&to]);
                fs.append(to, &rest);
                fs.nodes[to].written_ns = fs.nodes[fs.names[&from]].written_ns;
                fs.nodes[to].unpacked = Some(text);
            }
            Op::Empty(path) => fs.set_len(fs.names[&path], 0),
            Op::Append(path, bytes) => {
                fs.append(fs.names[&path], &bytes);
                fs.sync(fs.names[&path]);
            }
            Op::Reopen => {
                self.is_mirroring = false;
                self.reopen(fs);
            }
        }
    }
}
