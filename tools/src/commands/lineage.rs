//! `leftoff lineage`. Nothing here recurses, and the output is linear in the splits and edges.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::path::Path;

use leftoff::{Admin, Inherit, Result, Split, SplitId, Status};

use crate::natural;
use crate::output::{self, or_dash};
use crate::plain::plain;

/// A branch deeper than this continues as a tree of its own. Otherwise the total indentation would
/// grow with the square of the depth.
const DEEPEST: usize = 12;

#[derive(Debug, clap::Args)]
pub(crate) struct Lineage {
    /// The source's name in the store
    source: String,

    /// A tree to read, or a graph for Graphviz
    #[arg(long, value_enum, default_value_t = Format::Tree)]
    format: Format,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Tree,
    Dot,
}

impl Lineage {
    pub fn run(self, store: &Path) -> Result<()> {
        let snapshot = Admin::new(store).snapshot()?;
        snapshot.source(&self.source)?;
        let mut splits = snapshot.splits(&self.source).collect::<Result<Vec<_>>>()?;
        drop(snapshot);
        splits.sort_by(|a, b| natural::order(a.id(), b.id()));
        let graph = Graph::new(&splits);
        output::print(|out| match self.format {
            Format::Tree => graph.write_tree(out),
            Format::Dot => graph.write_dot(out, &self.source),
        })
    }
}

/// A source's lineage. Splits are referred to by their index in `splits`.
struct Graph<'a> {
    splits: &'a [Split],
    places: HashMap<&'a SplitId, usize>,
    children: Vec<Vec<usize>>,
}

/// A line of the tree that is yet to be written.
struct Branch {
    place: usize,
    indent: String,
    depth: usize,
    is_last: bool,
}

impl<'a> Graph<'a> {
    fn new(splits: &'a [Split]) -> Self {
        let places = HashMap::from_iter(splits.iter().map(Split::id).zip(0..));
        let mut graph = Self { splits, places, children: vec![Vec::new(); splits.len()] };
        for (child, split) in splits.iter().enumerate() {
            for parent in split.parents().iter().filter_map(|id| graph.places.get(id)) {
                graph.children[*parent].push(child);
            }
        }
        graph
    }

    /// A merge is drawn under the last of its parents, so every split comes after its ancestors.
    fn write_tree(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut parents_to_come = vec![0_usize; self.splits.len()];
        self.children.iter().flatten().for_each(|child| parents_to_come[*child] += 1);
        let roots = Vec::from_iter((0..self.splits.len()).filter(|at| parents_to_come[*at] == 0));
        for root in roots {
            let mut tops = VecDeque::from([root]);
            while let Some(top) = tops.pop_front() {
                match top == root {
                    true => writeln!(out, "{}", self.describe(top))?,
                    false => writeln!(out, "{} (continued)", self.name(top))?,
                }
                let mut work = Vec::from_iter(self.branches(top, "", 1));
                while let Some(Branch { place, indent, depth, is_last }) = work.pop() {
                    let (joint, below) =
                        if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                    parents_to_come[place] -= 1;
                    if parents_to_come[place] > 0 {
                        writeln!(out, "{indent}{joint}merges into {}, below", self.name(place))?;
                    } else if depth == DEEPEST && !self.children[place].is_empty() {
                        writeln!(
                            out,
                            "{indent}{joint}{}  (continued below)",
                            self.describe(place)
                        )?;
                        tops.push_back(place);
                    } else {
                        writeln!(out, "{indent}{joint}{}", self.describe(place))?;
                        work.extend(self.branches(place, &(indent + below), depth + 1));
                    }
                }
            }
        }
        Ok(())
    }

    /// The children, last first, as a stack takes them.
    fn branches(&self, parent: usize, indent: &str, depth: usize) -> impl Iterator<Item = Branch> {
        self.children[parent].iter().rev().enumerate().map(move |(from_end, place)| Branch {
            place: *place,
            indent: indent.into(),
            depth,
            is_last: from_end == 0,
        })
    }

    fn name(&self, place: usize) -> std::borrow::Cow<'a, str> {
        plain(self.splits[place].id())
    }

    fn describe(&self, place: usize) -> String {
        let split = &self.splits[place];
        let mut line = format!("{}  {}", self.name(place), state(split));
        let mut parents = Vec::from_iter(split.parents());
        parents.sort_by(|a, b| natural::order(a, b));
        let name = |id: &&SplitId| match self.places.contains_key(id) {
            true => plain(id).into_owned(),
            false => format!("{} (dropped)", plain(id)),
        };
        match parents[..] {
            [] => {}
            [parent] if self.places.contains_key(parent) => {}
            [parent] => line += &format!("  child of {}", name(&parent)),
            _ => {
                line +=
                    &format!("  merge of {}", Vec::from_iter(parents.iter().map(name)).join(", "))
            }
        }
        if split.inherit() == Inherit::Fresh {
            line += "  fresh log";
        }
        line
    }

    fn write_dot(&self, out: &mut dyn Write, source: &str) -> io::Result<()> {
        writeln!(out, "digraph {} {{\n  node [shape=box];", dot_id(source))?;
        for split in self.splits {
            let style = match split.status() {
                Status::Active => "bold",
                Status::Waiting => "rounded",
                Status::Deleted => "dashed",
                _ => "solid",
            };
            let (id, label) = (dot_id(split.id()), dot_label(split.id()));
            writeln!(out, "  {id} [label=\"{label}\\n{}\", style={style}];", state(split))?;
            for parent in split.parents() {
                let from = dot_id(parent);
                if !self.places.contains_key(parent) {
                    let label = dot_label(parent);
                    writeln!(out, "  {from} [label=\"{label}\\ndropped\", style=dotted];")?;
                }
                let fresh = if split.inherit() == Inherit::Fresh { " [label=fresh]" } else { "" };
                writeln!(out, "  {from} -> {id}{fresh};")?;
            }
        }
        writeln!(out, "}}")
    }
}

fn state(split: &Split) -> String {
    format!("{}  {}", split.status(), or_dash(split.checkpoint()))
}

/// Backslashes are doubled first, so that two names never share an id.
fn dot_id(name: &str) -> String {
    format!("\"{}\"", plain(&name.replace('\\', r"\\")).replace('"', "\\\""))
}

/// In a label, Graphviz expands both backslashes and HTML entities.
fn dot_label(name: &str) -> String {
    plain(name).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}
