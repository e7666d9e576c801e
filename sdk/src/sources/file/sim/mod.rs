//! The real source on a simulated machine, beside an oracle that knows every line.
//!
//! `history` says what happens, `log` and `world` do it on the file system of `fs`, `reader` plays
//! the consumer and the store, `events` the kernel's events, `ledger` takes notes, and `oracle` judges. Where records
//! have several lines, `script` writes and judges them. A history that fails
//! is shrunk and printed.
//!
//! `LEFTOFF_SIM_HISTORIES` says how many to run, and `LEFTOFF_SIM_SEED` from which seed on. It
//! stops at the first failure, or after `LEFTOFF_SIM_FAILURES`.

mod events;
mod fs;
mod history;
mod ledger;
mod log;
mod oracle;
mod reader;
mod script;
mod world;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use self::events::Fate;
use self::fs::NodeId;
use self::history::{Folder, Habits, History, Setup, Step};
use self::ledger::number_of;
use self::oracle::Check;
use self::reader::Reader;
use self::world::{SimDisk, World};

/// A reader that is not at rest after this many rounds never will be.
const MOST_ROUNDS: usize = 400;

struct Simulation<'a> {
    setup: &'a Setup,
    disk: SimDisk,
    reader: Reader,
    /// The files that the running reader has had the chance to hold open.
    held: BTreeSet<NodeId>,
}

impl<'a> Simulation<'a> {
    fn new(setup: &'a Setup) -> Self {
        let disk = SimDisk(Arc::new(Mutex::new(World::new(setup))));
        Self { setup, reader: Reader::new(disk.clone(), setup), disk, held: BTreeSet::new() }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.disk.0.lock()
    }

    fn try_run(&mut self, steps: &[Step]) -> Check {
        catch_unwind(AssertUnwindSafe(|| self.run(steps))).unwrap_or_else(|_| Err("a panic".into()))
    }

    fn run(&mut self, steps: &[Step]) -> Check {
        let matched = self.lines_in(|path, _| self.reader.matches(path));
        let logs = matched.iter().enumerate();
        logs.for_each(|(log, lines)| self.world().logs[log].ledger.note_first_start(lines));
        self.start()?;
        for step in steps.iter().chain([&Step::Drain]) {
            if let Some(mut trace) = self.reader.trace.take() {
                trace.extend([self.describe_files(), format!("* {step:?}")]);
                self.reader.trace = Some(trace);
            }
            self.step(*step)?;
        }
        Ok(())
    }

    fn describe_files(&self) -> String {
        let fs = &self.world().fs;
        let file = |(path, node): (&String, &NodeId)| {
            let stamp = fs.stamp(*node);
            format!("{path} (inode {}, {} bytes)", stamp.inode.number, stamp.bytes)
        };
        format!("on disk: {}", Vec::from_iter(fs.names.iter().map(file)).join(", "))
    }

    fn step(&mut self, step: Step) -> Check {
        self.world().pass(Duration::from_millis(1));
        if !self.reader.is_up() || self.setup.descriptors < 99 {
            self.world().logs.iter_mut().for_each(|log| log.ledger.note_blindness());
        }
        match step {
            Step::World { log, act, after_calls } => {
                let mut world = self.world();
                let is_now = after_calls == 0 && world.pending.is_empty();
                world.pending.push_back((after_calls, log, act));
                if is_now || !self.reader.is_up() && world.pending.len() > 6 {
                    world.act_now();
                }
            }

            Step::SetClock { .. } if self.setup.logs.iter().any(Habits::relies_on_times) => {}
            Step::SetClock { seconds } => {
                let mut world = self.world();
                world.settle();
                world.logs.iter_mut().for_each(|log| log.ledger.lacks_births |= seconds < 0);
                world.fs.wall_ns =
                    world.fs.wall_ns.saturating_add_signed(i64::from(seconds) * 1_000_000_000);
            }
            Step::Wait { ms } => {
                self.before_pause(ms > 100);
                self.world().pass(Duration::from_millis(ms.into()));
            }
            Step::CutPower { keeps } => {
                self.kill();
                let World { logs, fs, .. } = &mut *self.world();
                logs.iter_mut().for_each(|log| log.cut_power(keeps, fs));
            }
            Step::Look => self.look()?,
            Step::LookAt { log } => {
                let path = self.world().logs[log].path.clone();
                self.reader.look(Some(&path))?;
            }
            Step::Events(fate) => self.reader.hear(fate)?,
            Step::List => self.reader.list()?,
            Step::Read { steps } => (0..steps).try_for_each(|_| self.reader.read().map(drop))?,
            Step::Ack { records } => self.reader.ack(records)?,
            Step::Nack => self.reader.nack()?,
            Step::Reset { split } => self.reader.reset(split)?,
            Step::Kill => self.kill(),
            Step::Reload if self.reader.is_up() => {
                self.world().logs.iter_mut().for_each(|log| log.ledger.note_blindness());
                self.reader.start(false)?
            }
            Step::Reload => {}
            Step::Start => self.start()?,
            Step::RunOnce => self.run_once()?,
            Step::Drain => self.drain()?,
        }
        Ok(())
    }

    /// A container's line may take any time, but a stack trace ends once its file is quiet.
    fn before_pause(&mut self, is_long: bool) {
        if is_long && self.setup.script.is_some_and(|script| script.is_multiline) {
            self.world().end_records();
        }
    }

    fn kill(&mut self) {
        self.reader.kill();
        self.held.clear();
        self.world().logs.iter_mut().for_each(|log| log.ledger.note_blindness());
    }

    fn start(&mut self) -> Check {
        if self.reader.is_up() { Ok(()) } else { self.reader.start(false) }
    }

    fn look(&mut self) -> Check {
        let before = self.world().fs.moves;
        let files = self.world().fs.names.clone();
        let has_log = |path: &str| {
            let world = self.world();
            world.fs.names.contains_key(&world.logs[log_of(path)].path)
        };
        // Other folders are looked at only once something has happened in the log's own.
        let is_far_copy = |path: &str| {
            let log = self.setup.logs[log_of(path)];
            log.copies && log.folder != Folder::Same && path != self.world().logs[log_of(path)].path
        };
        let is_used = |node: &NodeId| !self.world().fs.nodes[*node].bytes.is_empty();
        let files = Vec::from_iter(files.into_iter().filter(|(path, node)| {
            self.is_in_reach(path) && is_used(node) && has_log(path) && !is_far_copy(path)
        }));
        self.reader.look(None)?;
        if self.reader.is_up() && self.world().fs.moves == before && self.setup.descriptors > 99 {
            self.held.extend(files.into_iter().map(|(_, node)| node));
            self.world()
                .logs
                .iter_mut()
                .for_each(|log| log.ledger.note_calm_look(!log.is_at_rest()));
        }
        Ok(())
    }

    /// Whether the manual promises that a file of this name is found.
    fn is_in_reach(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap();
        let log = self.setup.logs[log_of(path)];
        let is_backup = name.starts_with('.') || name.ends_with('~') || name.ends_with(".log.tmp");
        self.reader.matches(path) || name[1..] == *".log" || (log.is_traceable() && !is_backup)
    }

    /// One turn of the reader's loop, with an output that takes everything.
    fn round(&mut self, pause: Duration) -> Check {
        if self.setup.has_events {
            self.reader.hear(Fate::Told)?;
            self.world().pass(pause.max(Duration::from_millis(200)));
            self.reader.hear(Fate::Told)?;
        } else {
            self.world().pass(pause);
            self.look()?;
        }
        self.reader.list()?;
        for _ in 0..100_000 {
            let has_more = self.reader.read()?;
            self.reader.ack(u16::MAX)?;
            if !has_more {
                return Ok(());
            }
        }
        Err("the reader never stops reading".into())
    }

    fn run_once(&mut self) -> Check {
        self.before_pause(true);
        self.kill();
        self.reader.start(true)?;
        for round in 0..MOST_ROUNDS {
            if self.reader.is_at_end() {
                self.kill();
                return Ok(());
            }
            self.round(Duration::from_millis(if round < 4 { 20 } else { 900 }))?;
        }
        Err("a run that should stop at the end does not".into())
    }

    fn drain(&mut self) -> Check {
        self.world().settle();
        self.world().end_records();
        self.start()?;
        // Each pause outlasts one of the reader's waits. A file out of sight takes the longest.
        let has_far = self.setup.logs.iter().any(|log| !log.is_traceable());
        for pause in [0, 6, 6, if has_far { 400 } else { 0 }] {
            self.round(Duration::from_secs(pause))?;
            for round in 0.. {
                match round {
                    _ if self.reader.is_idle() => break,
                    MOST_ROUNDS => return Err("the reader never comes to rest".into()),
                    _ => self.round(Duration::from_millis(400))?,
                }
            }
        }
        if self.setup.script.is_some() {
            return self.check_records();
        }
        // A file that a longer copy has replaced is let go of.
        if self.world().logs.iter().any(|log| log.ledger.was_mirrored()) {
            self.held.clear();
        }
        let reachable = self.lines_in(|path, node| {
            self.held.contains(&node) || (!path.is_empty() && self.is_in_reach(path))
        });
        let on_disk = self.lines_in(|path, _| !path.is_empty() && !path.ends_with('~'));
        self.held.clear();
        let mut world = self.world();
        let logs = world.logs.iter_mut().zip(reachable.iter().zip(&on_disk));
        logs.into_iter().try_for_each(|(log, (reachable, on_disk))| {
            let is_mid_line = log.is_mid_line();
            log.ledger
                .check_at_rest(reachable, on_disk, is_mid_line)
                .map_err(|why| format!("{}: {why}", log.path))
        })
    }

    /// Checks that every written record was delivered, and that no position stays behind one.
    fn check_records(&mut self) -> Check {
        self.world()
            .logs
            .iter()
            .flat_map(|log| &log.writer)
            .try_for_each(|writer| writer.check_at_rest())?;
        self.reader.check_positions()
    }

    /// For each log, the lines of the files that are `wanted`. A file with no name has an empty path.
    fn lines_in(&self, wanted: impl Fn(&str, NodeId) -> bool) -> Vec<Vec<usize>> {
        let fs = &self.world().fs;
        let mut lines = vec![Vec::new(); self.setup.logs.len()];
        for (id, node) in fs.nodes.iter().enumerate() {
            let path = fs.names.iter().find(|(_, node)| **node == id).map_or("", |(path, _)| path);
            if wanted(path, id) {
                let text = node.unpacked.as_ref().unwrap_or(&node.bytes);
                let numbers = text.split(|byte| *byte == b'\n').filter_map(number_of);
                numbers.for_each(|(log, number)| lines[log].push(number));
            }
        }
        lines
    }
}

/// Which log a file or a split is of.
fn log_of(path: &str) -> usize {
    let name = path.rsplit('/').next().unwrap().trim_start_matches('.');
    usize::from(name.starts_with('b') || name.contains("-bx"))
}

fn check(history: &History) -> Check {
    Simulation::new(&history.setup).try_run(&history.steps)
}

/// Removes every step that a failing history can do without and still fail.
fn shrink(mut history: History) -> History {
    loop {
        let before = history.steps.len();
        for at in (0..before).rev() {
            let mut shorter = history.clone();
            shorter.steps.remove(at);
            if check(&shorter).is_err() {
                history = shorter;
            }
        }
        if history.steps.len() == before {
            return history;
        }
    }
}

fn report(seed: u64, history: History) -> String {
    let history = shrink(history);

    let mut simulation = Simulation::new(&history.setup);
    simulation.reader.trace = Some(Vec::new());
    let failure = simulation.try_run(&history.steps).unwrap_err();
    let mut trace = simulation.reader.trace.take().unwrap();
    trace.push(simulation.describe_files());
    let mut last_files = String::new();
    trace.retain(|line| {
        !line.starts_with("on disk") || std::mem::replace(&mut last_files, line.clone()) != *line
    });
    format!("LEFTOFF_SIM_SEED={seed}: {failure}\n{:?}\n  {}\n", history.setup, trace.join("\n  "))
}

#[test]
fn no_history_loses_repeats_or_reorders_a_line() {
    check_many(History::random, 1500);
}

#[test]
fn no_history_cuts_loses_or_repeats_a_joined_record() {
    check_many(History::joined, 600);
}

#[test]
fn no_history_loses_a_held_file_at_a_reload() {
    check_many(History::reloaded, 500);
}

#[test]
fn no_history_suffers_from_late_lost_or_repeated_events() {
    check_many(History::watched, 1000);
}

/// Each of these catches a planted fault that the first seeds miss.
#[test]
fn the_histories_that_reach_rare_rules_pass() {
    let random = [2719, 14978, 20251, 25921, 33899, 49358, 71387, 133175, 169496, 260601, 291216];
    let histories = random.map(|seed| (seed, History::random(seed)));
    for (seed, history) in histories.into_iter().chain([(4886, History::watched(4886))]) {
        assert!(check(&history).is_ok(), "{}", report(seed, history));
    }
}

fn check_many(history: fn(u64) -> History, usual_count: u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) =
        (setting("LEFTOFF_SIM_SEED", 0), setting("LEFTOFF_SIM_HISTORIES", usual_count));
    let (next, failures) = (AtomicU64::new(first), Mutex::new(Vec::new()));
    let work = || {
        while failures.lock().len() < setting("LEFTOFF_SIM_FAILURES", 1) as usize {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= first + count {
                break;
            }
            if check(&history(seed)).is_err() {
                let report = report(seed, history(seed));
                failures.lock().push(report);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (ran, failures) = (next.into_inner().min(first + count) - first, failures.into_inner());
    assert!(
        failures.is_empty(),
        "{} of {ran} histories failed\n\n{}",
        failures.len(),
        failures.join("\n")
    );
    println!("{ran} histories");
}
