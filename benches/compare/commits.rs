//! Durable commits, from one thread and from many.

use std::path::Path;

use crate::Result;
use crate::measure::{Cost, cost, ensure};
use crate::stores::{self, Changes, Contender, FLOOR, LEFTOFF, LEFTOFF_WITH_IDS, Open, PEERS};

/// Offsets of a topic that has been in use for a while.
const FIRST_OFFSET: u64 = 1_000_000;

/// Contenders that take turns at the same work, so that a disk's slow minute hits them all.
struct Race {
    entrants: Vec<(&'static str, Box<dyn Contender>)>,
    expected: Vec<u64>,
    rng: fastrand::Rng,
}

impl Race {
    fn new(dir: &Path, splits: usize, entrants: &[(&'static str, Open)]) -> Result<Self> {
        let names = stores::names(splits);
        let all = Vec::from_iter((0..splits).map(|split| (split, FIRST_OFFSET)));
        let open = |(name, open): &(&'static str, Open)| {
            let contender = open(&tempfile::tempdir_in(dir)?.keep(), names)?;
            contender.commit(&all)?;
            Ok((*name, contender))
        };
        let entrants = entrants.iter().map(open).collect::<Result<_>>()?;
        Ok(Self {
            entrants,
            expected: vec![FIRST_OFFSET; splits],
            rng: fastrand::Rng::with_seed(1),
        })
    }

    fn advance(&mut self, split: usize) -> (usize, u64) {
        self.expected[split] += self.rng.u64(1..1000);
        (split, self.expected[split])
    }

    /// Advances `count` different splits, picked at random.
    fn random_commit(&mut self, count: usize) -> Vec<(usize, u64)> {
        let mut splits = Vec::new();
        while splits.len() < count {
            splits.extend(
                Some(self.rng.usize(..self.expected.len())).filter(|s| !splits.contains(s)),
            );
        }
        splits.into_iter().map(|split| self.advance(split)).collect()
    }

    /// Gives each a turn, in a random order, and adds what it took to its total.
    fn round(&mut self, totals: &mut [Cost], turn: impl Fn(&dyn Contender) -> Result) -> Result {
        let mut order = Vec::from_iter(0..self.entrants.len());
        self.rng.shuffle(&mut order);
        for index in order {
            totals[index] += cost(|| turn(&*self.entrants[index].1))?;
        }
        Ok(())
    }

    /// Checks that each holds what was committed, and returns their names.
    fn finish(self) -> Result<Vec<&'static str>> {
        let check = |(name, contender): (&'static str, Box<dyn Contender>)| {
            let holds = contender.read_back()?.is_none_or(|offsets| offsets == self.expected);
            ensure(holds, &format!("{name} lost a commit")).map(|()| name)
        };
        self.entrants.into_iter().map(check).collect()
    }
}

fn commit_all(contender: &dyn Contender, commits: &[impl AsRef<Changes>]) -> Result {
    commits.iter().try_for_each(|changes| contender.commit(changes.as_ref()))
}

pub fn one_thread(dir: &Path) -> Result {
    // Three times what the journal holds, so three folds are paid for.
    const ROUNDS: usize = 31;
    const COMMITS_A_TURN: usize = 100;
    let commits = (ROUNDS * COMMITS_A_TURN) as f64;
    for (splits, changed) in [(1000, 1), (1000, 100), (100_000, 100)] {
        let mut race =
            Race::new(dir, splits, &[&[FLOOR, LEFTOFF, LEFTOFF_WITH_IDS][..], &PEERS].concat())?;
        let mut totals = vec![Cost::default(); race.entrants.len()];
        for _ in 0..ROUNDS {
            let work = Vec::from_iter((0..COMMITS_A_TURN).map(|_| race.random_commit(changed)));
            race.round(&mut totals, |contender| commit_all(contender, &work))?;
        }
        println!("\ndurable commit, {changed} of {splits} splits (mean of {commits})");
        println!("  {:<18} {:>9} {:>9} {:>12}", "", "µs", "× floor", "KiB written");
        for (name, total) in race.finish()?.into_iter().zip(&totals) {
            let micros = total.time.as_secs_f64() * 1e6 / commits;
            let ratio = total.time.div_duration_f64(totals[0].time);
            let written = total.written_bytes as f64 / 1024.0 / commits;
            println!("  {name:<18} {micros:>9.1} {ratio:>9.2} {written:>12.1}");
        }
    }
    Ok(())
}

pub fn many_threads(dir: &Path) -> Result {
    const THREADS: usize = 64;
    const ROUNDS: usize = 4;
    const COMMITS_A_THREAD: usize = 100;
    let mut race = Race::new(dir, 1000, &[&[LEFTOFF][..], &PEERS].concat())?;
    let [mut alone, mut together] = [(); 2].map(|()| vec![Cost::default(); race.entrants.len()]);
    let (mut commits_alone, mut commits_together) = (0, 0);
    for _ in 0..ROUNDS {
        let work = Vec::from_iter((0..1000).map(|_| race.random_commit(1)));
        race.round(&mut alone, |contender| commit_all(contender, &work))?;
        commits_alone += work.len();

        let own = |split| Vec::from_iter((0..COMMITS_A_THREAD).map(|_| [race.advance(split)]));
        let work = Vec::from_iter((0..THREADS).map(own));
        race.round(&mut together, |contender| {
            std::thread::scope(|scope| {
                let threads =
                    work.iter().map(|own| scope.spawn(move || commit_all(contender, own)));
                Vec::from_iter(threads)
                    .into_iter()
                    .try_for_each(|t| t.join().map_err(|_| "panicked")?)
            })
        })?;
        commits_together += THREADS * COMMITS_A_THREAD;
    }
    println!("\ndurable commits a second, each thread to a split of its own");
    println!("  {:<18} {:>9} {:>11} {:>7}", "", "1 thread", "64 threads", "gain");
    for (name, (alone, together)) in race.finish()?.into_iter().zip(alone.iter().zip(together)) {
        let one = commits_alone as f64 / alone.time.as_secs_f64();
        let many = commits_together as f64 / together.time.as_secs_f64();
        println!("  {name:<18} {one:>9.0} {many:>11.0} {:>7.1}", many / one);
    }
    Ok(())
}
