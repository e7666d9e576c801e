//! Random lineage against a model that forgets nothing and derives everything by recursion, where
//! the store drops tombstones and hands checkpoints down as it goes.

use std::time::Duration;

use leftoff_store::{Change, Commit, ErrorKind, Inherit, Position, Result, Status};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::support::Scratch;

#[derive(Clone, Debug)]
enum Step {
    Add,
    Advance(Index, u64),
    Finish(Index),
    Delete(Index),
    Lineage {
        parents: Vec<Index>,
        children: usize,
        fresh: bool,
    },
    /// A listing that names the live splits, their parents, and these.
    List(Vec<Index>),
    Gc,
    Reopen {
        crash: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let lineage = |(parents, children, fresh)| Step::Lineage { parents, children, fresh };
    prop_oneof![
        2 => Just(Step::Add),
        8 => (any::<Index>(), 0..50u64).prop_map(|(split, to)| Step::Advance(split, to)),
        4 => any::<Index>().prop_map(Step::Finish),
        8 => any::<Index>().prop_map(Step::Delete),
        6 => (vec(any::<Index>(), 1..3), 1..3usize, prop::bool::weighted(0.2)).prop_map(lineage),
        2 => vec(any::<Index>(), 0..3).prop_map(Step::List),
        3 => Just(Step::Gc),
        1 => any::<bool>().prop_map(|crash| Step::Reopen { crash }),
    ]
}

#[derive(Clone, Debug, Default)]
struct Node {
    parents: Vec<usize>,
    fresh: bool,
    committed: Option<u64>,
    ended: Option<Status>,
    /// Whether the last listing since its deletion named it as a split, and as a parent.
    listed: (bool, bool),
    dropped: bool,
}

#[derive(Default)]
struct Model {
    nodes: Vec<Node>,
    has_listed: bool,
}

impl Model {
    fn has_inherited(&self, n: usize) -> bool {
        self.nodes[n]
            .parents
            .iter()
            .all(|&p| self.nodes[p].ended.is_some() && self.has_inherited(p))
    }

    fn status(&self, n: usize) -> Status {
        let live = if self.has_inherited(n) { Status::Active } else { Status::Waiting };
        self.nodes[n].ended.unwrap_or(live)
    }

    /// `None` is the beginning.
    fn offset(&self, n: usize) -> Option<u64> {
        let node = &self.nodes[n];
        let inherited = || node.parents.iter().map(|&p| self.offset(p)).min().flatten();
        node.committed.or_else(|| inherited().filter(|_| !node.fresh))
    }

    fn position(&self, n: usize) -> Option<Position> {
        let is_child = !self.nodes[n].parents.is_empty();
        let position =
            self.offset(n).map(Position::Offset).or(is_child.then_some(Position::Beginning));
        position.filter(|_| self.has_inherited(n))
    }

    fn may_drop(&self, n: usize) -> bool {
        let children =
            Vec::from_iter((0..self.nodes.len()).filter(|&c| self.nodes[c].parents.contains(&n)));
        let (as_split, as_parent) = self.nodes[n].listed;
        self.nodes[n].ended == Some(Status::Deleted)
            && self.has_inherited(n)
            && children.iter().all(|&child| self.has_inherited(child))
            && !as_split
            && !(children.is_empty() && as_parent)
    }

    /// Takes the step in the store and in the model, and returns both answers.
    fn take(&mut self, step: &Step, scratch: &Scratch) -> (Result<()>, Option<ErrorKind>) {
        let (source, count) = (&scratch.source, self.nodes.len());
        let present = Vec::from_iter((0..count).filter(|&n| !self.nodes[n].dropped));
        match step {
            Step::Advance(index, _) | Step::Finish(index) if !present.is_empty() => {
                let n = *index.get(&present);
                let lease = source.acquire(n.to_string());
                let active = self.status(n) == Status::Active;
                let Step::Advance(_, to) = *step else {
                    self.nodes[n].ended =
                        self.nodes[n].ended.or(active.then_some(Status::Finished));
                    let done = lease.and_then(|lease| source.commit(Commit::new().finish(&lease)));
                    return (done, (!active).then_some(ErrorKind::NotActive));
                };
                let refusal = match active {
                    false => Some(ErrorKind::NotActive),
                    true => (self.offset(n) > Some(to)).then_some(ErrorKind::GoesBack),
                };
                if refusal.is_none() {
                    self.nodes[n].committed = Some(to);
                }
                (lease.and_then(|lease| lease.commit(Position::Offset(to))), refusal)
            }
            Step::Delete(index) if !present.is_empty() => {
                let n = *index.get(&present);
                if self.nodes[n].ended.replace(Status::Deleted) != Some(Status::Deleted) {
                    self.nodes[n].listed = (self.has_listed, true);
                }
                (source.delete(n.to_string()), None)
            }
            Step::Lineage { parents, children, fresh } if count > 0 => {
                let parents = Vec::from_iter(parents.iter().map(|index| index.index(count)));
                let inherit = if *fresh { Inherit::Fresh } else { Inherit::Continue };
                let commit = Commit::new().lineage(
                    names(&parents),
                    names(&Vec::from_iter(count..count + children)),
                    inherit,
                );
                let unknown = parents.iter().any(|&p| self.nodes[p].dropped);
                if !unknown {
                    self.nodes.resize(
                        count + children,
                        Node { parents, fresh: *fresh, ..Node::default() },
                    );
                }
                (source.commit(commit), unknown.then_some(ErrorKind::UnknownParent))
            }
            Step::List(extra) if count > 0 => {
                let live = present.iter().copied().filter(|&n| self.nodes[n].ended.is_none());
                let splits =
                    Vec::from_iter(live.chain(extra.iter().map(|index| index.index(count))));
                let parents =
                    Vec::from_iter(splits.iter().flat_map(|&n| self.nodes[n].parents.clone()));
                for (n, node) in self.nodes.iter_mut().enumerate() {
                    node.listed = (splits.contains(&n), parents.contains(&n));
                }
                self.has_listed = true;
                (source.commit(Commit::new().listing(names(&splits), names(&parents))), None)
            }
            Step::Gc => {
                for n in present {
                    self.nodes[n].dropped = self.may_drop(n);
                }
                (scratch.store.change(Change::gc(Duration::ZERO)).map(drop), None)
            }
            _ => {
                self.nodes.push(Node::default());
                (source.commit(Commit::new().add(count.to_string(), None)), None)
            }
        }
    }
}

fn names(nodes: &[usize]) -> Vec<String> {
    nodes.iter().map(usize::to_string).collect()
}

proptest! {
    #![proptest_config(Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn store_and_model_agree_on_any_history(steps in vec(step(), 1..80)) {
        let (mut scratch, mut model) = (Scratch::new(), Model::default());
        for step in &steps {
            if let Step::Reopen { crash } = step {
                scratch = if *crash { scratch.crash() } else { scratch.reopen() };
            } else {
                let (answer, refusal) = model.take(step, &scratch);
                prop_assert_eq!(answer.err().map(|error| error.kind()), refusal, "{:?}", step);
            }
            let stored = scratch.source.splits().unwrap();
            let stored = stored.iter().map(|s| (s.id().parse().unwrap(), s.status(), s.position().cloned()));
            let mut stored: Vec<(usize, _, _)> = stored.collect();
            stored.sort_by_key(|(n, ..)| *n);
            let expected = (0..model.nodes.len()).filter(|&n| !model.nodes[n].dropped);
            let expected = expected.map(|n| (n, model.status(n), model.position(n)));
            prop_assert_eq!(stored, Vec::from_iter(expected), "after {:?}", step);
        }
    }
}
