//! One schedule: the driver's part, the operator, the faults, and who acts next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;

use super::application::{Application, Style};
use super::logs::{self, Log, name};
use super::oracle::Lane;
use super::reader::Reader;
use crate::consumer::driver::{Filter, Storage};
use crate::consumer::machine::{
    Answer, Effects, EndedLease, Input, Machine, Request, Settings, Task,
};
use crate::source::Capabilities;
use crate::{Error, ErrorKind, LeaseEnd, Position, Reset, Result, SourceStore, SplitId, Store};

/// All that a crash takes away.
pub struct Process {
    pub machine: Machine,
    pub storage: Storage,
    pub application: Application,
    pub reader: Reader,
    /// What the store's callbacks have said, and the machine has yet to hear.
    news: Arc<Mutex<VecDeque<Input>>>,
    request: Option<Request>,
    answer: Option<Result<Answer>>,
    /// The live leases, each with its split. The machine is never told of the end of any other.
    leases: BTreeMap<u64, SplitId>,
    /// The alarm as the timer last saw it.
    timer: Option<Instant>,
    pub lanes: BTreeMap<u64, Lane>,
}

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub store: SourceStore,
    pub settings: Settings,
    pub style: Style,
    pub logs: Vec<Log>,
    pub process: Process,
    /// Nothing goes wrong any more.
    pub is_calm: bool,
    /// The consumer was restarted after the faults stopped, so it must read all that there is.
    pub is_last_run: bool,
    /// How many steps in 1,000 are faults.
    fault_rate: u32,
    pub steps: u64,
    is_verbose: bool,
}

impl Process {
    fn new(store: &SourceStore, settings: &Settings, now: Instant) -> Self {
        let news = Arc::<Mutex<VecDeque<Input>>>::default();
        let told = news.clone();
        let tell = Arc::new(move |input| told.lock().push_back(input));
        let mut storage =
            Storage::new(store.clone(), settings.clone(), Filter::default(), BTreeMap::new(), tell);
        storage.open().unwrap();
        let (application, reader, request, answer, leases, lanes) = Default::default();
        let (machine, timer) = (Machine::new(settings.clone(), now), Some(now));
        Self { machine, storage, application, reader, news, request, answer, leases, timer, lanes }
    }

    /// Whether the machine has heard all that the store has said.
    pub fn is_told(&self) -> bool {
        self.news.lock().is_empty()
    }
}

impl World {
    pub fn new(store: &Store, seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let capabilities = match rng.u8(..8) {
            0 => Capabilities::new().wants_durable(),
            1 | 2 => Capabilities::new().fixed_positions().server_assigned().wants_durable(),
            _ => Capabilities::new().fixed_positions(),
        };
        let is_group = capabilities.server_assigned;
        let mut settings = Settings::new(&seed.to_string(), capabilities);
        settings.auto_reset = true;
        settings.bounded = rng.u8(..4) == 0;
        settings.until = (rng.u8(..6) == 0).then(|| Position::Offset(rng.u64(..20)).into());
        settings.delivers_progress = rng.u8(..10) == 0;
        settings.most_in_flight.records = rng.choice([1, 5, 20, 1000]).unwrap();
        settings.largest_batch = rng.choice([1, 2, usize::MAX, usize::MAX]).unwrap();
        settings.jitter = rng.f64();
        let style = rng.choice([Style::Acks, Style::Acks, Style::Commits, Style::Workers]).unwrap();
        let (store, now) = (store.source(&settings.name).unwrap(), Instant::now());
        let (logs, process) =
            (logs::make(&mut rng, !is_group), Process::new(&store, &settings, now));
        let fault_rate = rng.choice([5, 20, 60]).unwrap();
        let world = Self {
            rng,
            now,
            store,
            settings,
            style,
            logs,
            process,
            is_calm: false,
            is_last_run: false,
            fault_rate,
            steps: 0,
            is_verbose,
        };
        world.say(format_args!("{style:?} {:?}", world.settings));
        world
    }

    pub fn say(&self, what: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{:>4} {what}", self.steps);
        }
    }

    /// True once in so many times, while things go wrong.
    pub fn sometimes(&mut self, one_in: u32) -> bool {
        !self.is_calm && self.rng.u32(..one_in) == 0
    }

    pub fn run(&mut self) {
        // Each actor has a pace of its own, so that some schedules starve one of them.
        let paces = [(); 5].map(|()| self.rng.choice([1, 3, 3, 8]).unwrap());
        let actors = Vec::from_iter((0..5).flat_map(|actor| vec![actor; paces[actor]]));
        for _ in 0..self.rng.u32(50..300) {
            if self.rng.u32(..1000) < self.fault_rate {
                self.disturb();
            } else if self.sometimes(25) {
                self.now +=
                    Duration::from_millis(self.rng.choice([10, 300, 1000, 11_000]).unwrap());
            } else {
                let first = *self.rng.choice(&actors).unwrap();
                if !(self.act(first) || self.act_in_turn()) {
                    self.append();
                }
            }
        }
        self.calm_down();
        self.check_end();
    }

    /// Returns whether that actor had anything to do.
    fn act(&mut self, actor: usize) -> bool {
        match actor {
            0 => self.tell_news() || self.serve_store(),
            1 => self.ring_timer(),
            2 => self.read(),
            3 => self.take_delivery(),
            _ => self.work(),
        }
    }

    fn act_in_turn(&mut self) -> bool {
        let first = self.rng.usize(..5);
        (0..5).any(|actor| self.act((first + actor) % 5))
    }

    /// Lets the consumer run with no fault, no flush and no restart, unless its run is over.
    fn calm_down(&mut self) {
        self.is_calm = true;
        self.say(format_args!("calm"));
        self.pause(None, false);
        self.run_for(Duration::from_secs(45));
        if self.settings.bounded
            || self.settings.until.is_some()
            || self.process.application.is_leaving
        {
            self.is_last_run = true;
            self.restart();
            self.run_for(Duration::from_secs(45));
        }
    }

    fn run_for(&mut self, time: Duration) {
        let (end, first_step) = (self.now + time, self.steps);
        while self.now < end {
            while self.act_in_turn() {
                assert!(self.steps < first_step + 50_000, "it spins");
            }
            let alarms = [self.process.timer, self.process.application.next_retry(self.now)];
            self.now = alarms.into_iter().flatten().fold(end, Instant::min);
        }
    }

    pub fn restart(&mut self) {
        self.say(format_args!("restart"));
        self.process = Process::new(&self.store, &self.settings, self.now);
    }

    /// Steps the machine, does the driver's part, and checks that no wake-up is missed.
    pub fn step(&mut self, input: Input) -> Effects {
        self.steps += 1;
        let effects = self.apply(input);
        self.check_step();
        effects
    }

    pub fn apply(&mut self, input: Input) -> Effects {
        let process = &mut self.process;
        let is_tick = matches!(input, Input::Tick);
        let mut effects = process.machine.step(self.now, input);
        if effects.wake_timer || is_tick {
            process.timer = process.machine.alarm();
        }
        if let Some(request) = effects.request.take() {
            assert!(process.request.is_none() && process.answer.is_none(), "two requests at once");
            process.request = Some(request);
        }
        process.application.is_asleep &= !effects.wake_application;
        process.application.is_at_end &= !effects.wake_application;
        process.reader.follow(&effects);
        std::mem::take(&mut effects.results).into_iter().for_each(|result| self.end_call(result));
        effects
    }

    fn ring_timer(&mut self) -> bool {
        let is_due = self.process.timer.is_some_and(|at| at <= self.now);
        is_due.then(|| self.step(Input::Tick)).is_some()
    }

    fn tell_news(&mut self) -> bool {
        let Some(input) = self.process.news.lock().pop_front() else { return false };
        if let Input::LeaseEnded(EndedLease { split, lease, why }) = &input {
            if self.process.leases.remove(lease).is_none() {
                return true;
            }
            self.say(format_args!("lease {lease} of {split} ended: {why}"));
        }
        self.step(input);
        true
    }

    /// Performs the request, or later gives its answer.
    fn serve_store(&mut self) -> bool {
        if let Some(answer) = self.process.answer.take() {
            self.say(format_args!("answer: {:?}", answer.as_ref().err()));
            self.step(Input::Answer(answer));
            return true;
        }
        let Some(request) = self.process.request.take() else { return false };
        let fails = !self.is_calm && self.rng.u32(..400) < self.fault_rate;
        let takes_effect = !fails || (matches!(request.task, Task::Commit(..)) && self.rng.bool());
        let mut answer = takes_effect.then(|| self.perform(request));
        if fails && answer.as_ref().is_none_or(Result::is_ok) {
            // As in the real store, a failed write ends every lease, and says nothing of itself.
            self.process.news.lock().clear();
            for (lease, split) in self.process.leases.clone() {
                let ended = EndedLease { split, lease, why: LeaseEnd::Interrupted };
                self.process.news.lock().push_back(Input::LeaseEnded(ended));
            }
            answer = Some(Err(Error::new(ErrorKind::OutcomeUnknown, "the disk failed")));
        }
        self.process.answer = answer;
        true
    }

    fn perform(&mut self, request: Request) -> Result<Answer> {
        let (lanes, has_state) = match &request.task {
            Task::Commit(lanes, state) => (Some(lanes.clone()), !state.is_empty()),
            _ => (None, false),
        };
        let answer = self.process.storage.perform(request)?;
        match &answer {
            Answer::Written => {
                lanes.into_iter().for_each(|lanes| self.note_commit(&lanes, has_state))
            }
            Answer::Renewed(leases) => {
                let renewed =
                    leases.iter().filter_map(|(id, new)| Some((new.as_ref()?.lease, id.clone())));
                self.process.leases.extend(renewed);
            }
            Answer::Leased(leasing) => {
                for (opening, leased) in &leasing.opened {
                    self.process.leases.insert(leased.lease, opening.split.clone());
                    self.note_lease(opening, leased);
                }
            }
            Answer::Recorded(_) => {}
        }
        Ok(answer)
    }

    fn disturb(&mut self) {
        let log = self.rng.usize(..self.logs.len());
        match self.rng.u8(..14) {
            0 | 1 => {
                if let Some(request) = self.process.request.take().filter(|_| self.rng.bool()) {
                    let _ = self.perform(request);
                }
                self.restart();
                if self.rng.u8(..3) == 0 {
                    self.diverge(log);
                }
            }
            2 | 3 => self.reset(log),
            4 => self.expire(log),
            5..9 => self.disturb_reader(log),
            _ => self.disturb_application(log),
        }
    }

    /// Adds records to a random log, or causes a fault if that log is sealed or long. It runs when
    /// no actor has work.
    fn append(&mut self) {
        let (log, count) = (self.rng.usize(..self.logs.len()), self.rng.usize(1..10));
        match self.logs[log].is_sealed || self.logs[log].entries.len() > 40 {
            true => self.disturb(),
            false => self.logs[log].append(&mut self.rng, count),
        }
    }

    fn reset(&mut self, number: usize) {
        if self.store.find(name(number)).unwrap().is_none() {
            return;
        }
        let log = &mut self.logs[number];
        let to = self.rng.u64(log.earliest..=log.end);
        self.store.reset(Reset::new("").set(name(number), Position::Offset(to))).unwrap();
        log.entries.iter_mut().for_each(|e| (e.is_handled, e.is_applied) = (e.is_gap, e.is_gap));
        log.pass_over(to);
        (log.resets, log.group_offset) = (log.resets + 1, None);
        self.say(format_args!("reset {number} to {to}"));
        // Its unread descendants wait again.
        self.logs.iter_mut().for_each(Log::excuse);
        (0..self.logs.len()).for_each(|log| self.check_store(log));
    }

    fn expire(&mut self, number: usize) {
        let log = &mut self.logs[number];
        log.earliest = self.rng.u64(log.earliest..=log.end);
        log.excuse();
        let earliest = log.earliest;
        self.say(format_args!("{number} expires up to {earliest}"));
    }

    /// While the consumer is down, a log loses a tail beyond its checkpoint, and gets another.
    fn diverge(&mut self, number: usize) {
        let log = &mut self.logs[number];
        if log.is_sealed {
            return;
        }
        let cut =
            self.rng.u64(log.stored.max(log.earliest).max(log.group_offset.unwrap_or(0))..=log.end);
        log.entries.truncate(log.index(cut));
        log.end = cut;
        let count = self.rng.usize(..8);
        log.append(&mut self.rng, count);
        log.excuse();
        self.say(format_args!("{number} diverges at {cut}"));
    }
}
