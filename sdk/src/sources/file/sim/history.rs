//! A history: what kind of machine and logs there are, and what happens to them. It is plain data,
//! so that it can be printed, and shrunk by leaving steps out.

use fastrand::Rng;

use super::events::Fate;
use super::script::Script;

#[derive(Clone, Debug)]
pub(super) struct History {
    pub setup: Setup,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub glob: &'static str,
    pub has_births: bool,
    pub reuses_inodes: bool,
    pub descriptors: isize,
    /// The header that every file starts with has this many lines of 100 bytes.
    pub header_lines: usize,
    pub logs: Vec<Habits>,
    /// How the writers make records of several lines, if they do.
    pub script: Option<Script>,
    /// The reader looks when events and its schedule say so.
    pub has_events: bool,
}

/// How one log is written and rotated.
#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    pub writer: Writer,
    pub line_bytes: usize,
    pub copies: bool,
    pub naming: Naming,
    pub folder: Folder,
    pub packing: Option<Packing>,
    /// How many rotated files are kept.
    pub keeps: usize,
    /// The rotator makes the new file, and does not leave that to the writer.
    pub creates: bool,
    /// How many rotations there were before the reader first ran.
    pub rotated_before: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writer {
    Appends,
    KeepsOffset,
    Preallocates,
    /// Every line is the same.
    Heartbeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Naming {
    /// `a.log.1`
    Numbers,
    /// `a.log-20260301`
    Dates,
    /// `a-2026-03-01T08-00-00.log`
    DatesWithin,
    /// `a.log.Mon`
    Days,
    /// `old-b`
    Unrelated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Folder {
    Same,
    Below,
    /// A folder elsewhere, which `rotated.to` names.
    Named,
    /// A folder elsewhere, which the reader is not told of.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Packing {
    pub kind: usize,
    pub is_delayed: bool,
    /// The archive has a temporary name until it is whole.
    pub renames: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// `act` happens to a log after `after_calls` more calls of the reader, and after earlier acts.
    World {
        log: usize,
        act: Act,
        after_calls: u8,
    },
    SetClock {
        seconds: i32,
    },
    Wait {
        ms: u32,
    },
    CutPower {
        keeps: u8,
    },
    Look,
    LookAt {
        log: usize,
    },
    /// The pending events are delivered, repeated or lost as `Fate` says, and the reader looks if
    /// that is due.
    Events(Fate),
    List,
    Read {
        steps: u8,
    },
    Ack {
        records: u16,
    },
    Nack,
    Reset {
        split: u8,
    },
    Kill,
    /// A new reader takes the open files of the one that it replaces.
    Reload,
    Start,
    /// A whole run that stops at the end.
    RunOnce,
    /// All else stands still until the reader has nothing left to do.
    Drain,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Act {
    /// Writes `lines` numbered lines, then `same` identical ones, and perhaps half a line.
    Write {
        lines: u8,
        same: u8,
        half: bool,
    },
    Reopen,
    /// The writer dies in the midst of a line, and the log is rotated.
    Crash,
    Hole,
    /// Cuts the file back to its header and `lines` lines.
    Cut {
        lines: u8,
    },
    CutHalfLine,
    /// Begins a rotation, and does `ops` of its operations.
    Rotate {
        ops: u8,
    },
    Mirror {
        way: Mirror,
        lines: u8,
        ops: u8,
    },
    Proceed {
        ops: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mirror {
    HiddenTemporary,
    Temporary,
    RenamesToBackup,
    InPlace,
    InPlaceWithBackup,
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

impl Habits {
    fn random(rng: &mut Rng) -> Self {
        use {Folder::*, Naming::*, Writer::*};
        let packing = Packing {
            // The kinds differ only in their decoders, and xz and bzip2 are slow, so those two are
            // rare.
            kind: match rng.u8(..40) {
                0 => 3,
                1 => 2,
                2..8 => 1,
                _ => 0,
            },
            is_delayed: rng.bool(),
            renames: rng.u8(..4) == 0,
        };
        let habits = Self {
            writer: pick(rng, &[Appends, Appends, Appends, Appends, KeepsOffset, Preallocates]),
            line_bytes: pick(rng, &[20, 20, 60, 60, 300, 300, 300, 900, 900, 9000]),
            copies: rng.u8(..3) == 0,
            naming: pick(rng, &[Numbers, Numbers, Numbers, Dates, DatesWithin, Days, Unrelated]),
            folder: pick(rng, &[Same, Same, Same, Same, Same, Below, Below, Named, Unknown]),
            packing: rng.bool().then_some(packing),
            keeps: pick(rng, &[0, 1, 2, 3, 5, 6, 6]),
            creates: rng.u8(..4) != 0,
            rotated_before: pick(rng, &[0, 0, 0, 1, 3]),
        };
        match habits {
            // Content can't tell files of heartbeats apart, so only a plain rename can be followed.
            _ if rng.u8(..30) == 0 => Self {
                writer: Heartbeat,
                copies: false,
                naming: Numbers,
                folder: Same,
                packing: None,
                keeps: 99,
                rotated_before: 0,
                ..habits
            },
            Self { writer: Preallocates, .. } => Self { copies: false, ..habits },
            _ => habits,
        }
    }

    /// Whether only times can order its files, or tell a copy from a generation.
    pub fn relies_on_times(&self) -> bool {
        matches!(self.naming, Naming::Days | Naming::Unrelated) || self.writer == Writer::Heartbeat
    }

    /// Whether a rotated file's name and folder say which log it belongs to.
    pub fn is_traceable(&self) -> bool {
        self.naming != Naming::Unrelated && self.folder != Folder::Unknown
    }
}

impl History {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut setup = Setup {
            glob: pick(rng, &["/logs/?.log", "/logs/?.log", "/logs/*", "/logs/?.log*", "/links/*"]),
            has_births: rng.u8(..3) != 0,
            reuses_inodes: rng.u8(..3) != 0,
            descriptors: pick(rng, &[999, 999, 999, 999, 999, 999, 999, 2]),
            header_lines: pick(rng, &[0, 0, 0, 1, 1, 45]),
            logs: (0..pick(rng, &[1, 1, 1, 2])).map(|_| Habits::random(rng)).collect(),
            script: None,
            has_events: false,
        };
        // A short file that gets both an unrelated name and another inode is another file.
        for log in setup
            .logs
            .iter_mut()
            .filter(|log| log.naming == Naming::Unrelated && setup.glob == "/logs/*")
        {
            (log.copies, log.packing) = (false, None);
        }
        // Each history leaves some kinds of step out, so that the others come more often.
        let weights = [12, 7, 5, 2, 2, 1, 1, 1, 1, 8, 1, 5, 7, 6, 1, 1, 2, 2, 1, 3, 1, 1, 1];
        let weights = Vec::from_iter(weights.into_iter().enumerate().flat_map(|(kind, weight)| {
            let is_basic = weight > 4;
            std::iter::repeat_n(kind, if is_basic || rng.bool() { weight } else { 0 })
        }));
        let is_racy = rng.u8(..3) != 0;
        let steps = (0..rng.usize(10..70)).map(|_| {
            let kind = pick(rng, &weights);
            random_step(rng, kind, setup.logs.len(), is_racy)
        });
        Self { steps: steps.collect(), setup }
    }

    /// A history in which most looks are those that events ask for, with plain or joined records.
    pub fn watched(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed ^ 1);
        let mut history = if rng.u8(..4) == 0 { Self::joined(seed) } else { Self::random(seed) };
        history.setup.has_events = true;
        let fates = [Fate::Told, Fate::Told, Fate::Repeated, Fate::Overflowed, Fate::Dropped];
        let fates = &fates[..rng.usize(1..=5)];
        for step in &mut history.steps {
            if matches!(step, Step::LookAt { .. })
                || (matches!(step, Step::Look) && rng.u8(..4) > 0)
            {
                *step = Step::Events(pick(rng, fates));
            }
        }
        history
    }

    /// A history in which the reader is replaced within its process, and not killed.
    pub fn reloaded(seed: u64) -> Self {
        let mut history = Self::random(seed);
        let stops = history.steps.iter_mut().filter(|step| matches!(step, Step::Kill | Step::Nack));
        stops.for_each(|step| *step = Step::Reload);
        history
    }

    /// A history whose writers make records of several lines, and in which nothing excuses a loss:
    /// every rotated file can be traced, and stays until its records are delivered.
    pub fn joined(seed: u64) -> Self {
        let (Self { mut setup, mut steps }, rng) = (Self::random(seed), &mut Rng::with_seed(!seed));
        setup.script = Some(Script::random(rng));
        setup.glob = pick(rng, &["/logs/?.log", "/logs/?.log*", "/links/*"]);
        (setup.header_lines, setup.has_births, setup.descriptors) = (0, true, 999);
        for log in &mut setup.logs {
            log.naming = pick(rng, &[Naming::Numbers, Naming::Dates, Naming::DatesWithin]);
            log.packing = log.packing.map(|packing| Packing { is_delayed: true, ..packing });
            (log.writer, log.folder) = (Writer::Appends, Folder::Same);
            (log.keeps, log.rotated_before) = (99, 0);
        }
        steps.retain_mut(|step| match step {
            // A copy may cut a line in two, or miss one, and no reader could mend that.
            Step::World { act: Act::Rotate { ops }, log, .. } if setup.logs[*log].copies => {
                (*ops = u8::MAX, true).1
            }
            Step::World { act: Act::Write { half, .. }, log, .. } => {
                (*half &= !setup.logs[*log].copies, true).1
            }
            Step::World { act, .. } => {
                matches!(act, Act::Rotate { .. } | Act::Proceed { .. } | Act::Reopen)
            }
            Step::Reset { .. } | Step::CutPower { .. } | Step::SetClock { .. } => false,
            _ => true,
        });
        Self { setup, steps }
    }
}

fn random_step(rng: &mut Rng, kind: usize, logs: usize, is_racy: bool) -> Step {
    use Mirror::*;
    let log = rng.usize(..logs);
    let ops = if rng.bool() { u8::MAX } else { rng.u8(..8) };
    let act = match kind {
        0 => Act::Write {
            lines: pick(rng, &[0, 1, 1, 2, 5, 9, 20]),
            same: pick(rng, &[0, 0, 0, 3]),
            half: rng.u8(..5) == 0,
        },
        1 => Act::Rotate { ops },
        2 => Act::Proceed { ops: rng.u8(1..4) },
        3 => Act::Reopen,
        4 => {
            let way = pick(
                rng,
                &[HiddenTemporary, Temporary, RenamesToBackup, InPlace, InPlaceWithBackup],
            );
            Act::Mirror { way, lines: rng.u8(..4), ops }
        }
        5 => Act::Crash,
        6 => Act::Hole,
        7 => Act::Cut { lines: pick(rng, &[0, 0, 1, 6]) },
        8 => Act::CutHalfLine,
        9 => return Step::Look,
        10 => return Step::LookAt { log },
        11 => return Step::List,
        12 => return Step::Read { steps: rng.u8(1..12) },
        13 => return Step::Ack { records: pick(rng, &[0, 1, 3, 10, 999, 999]) },
        14 => return Step::Nack,
        15 => return Step::Reset { split: rng.u8(..) },
        16 => return Step::Kill,
        17 => return Step::Start,
        18 => return Step::RunOnce,
        19 => return Step::Wait { ms: pick(rng, &[3, 100, 1100, 6000]) },
        20 => return Step::CutPower { keeps: rng.u8(..) },
        21 => return Step::SetClock { seconds: pick(rng, &[-86_400, -3600, -2, 3600]) },
        _ => return Step::Drain,
    };
    let after_calls = if is_racy && rng.bool() {
        pick(rng, &[1, 1, 2, 3, 5, 8, 13, 21, 34]) + rng.u8(..3)
    } else {
        0
    };
    Step::World { log, act, after_calls }
}
