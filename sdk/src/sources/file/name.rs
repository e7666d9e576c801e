//! What a file's name says about rotation. No I/O.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The fewest digits that are taken for a date. `worker-2.log` is no rotation of `worker.log`.
const DATE_DIGITS: usize = 8;
const PACKED: [&str; 8] = [".gz", ".zst", ".xz", ".bz2", ".lz4", ".lz", ".zip", ".Z"];
const BACKUP: [&str; 4] = ["~", ".bak", ".orig", ".tmp"];
/// A day or a month may be written by its first three letters.
const WORDS: [&str; 21] = [
    "old",
    "prev",
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A file's name, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    /// `app.log`, for `app.log`, `app.log.2.gz`, `app.2.log`, `app.log-20260301` and `app.log~`.
    pub log: OsString,
    pub role: Role,
    /// How much of the name is left without the ending that packing adds.
    unpacked_len: usize,
    /// The number or date comes before the extension, as in `worker.1.log`, so it may be part of a
    /// log's own name and not a sign of rotation.
    pub is_ambiguous: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The log's own name, which its writer opens.
    Current,
    Rotated(Age),
    /// An editor's or a sync tool's copy.
    Backup,
}

/// The age that a rotated name gives. Within one variant, the older generation sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Age {
    Number(Reverse<u32>),
    /// The date's runs of digits, as numbers.
    Date(Vec<u128>),
    /// The name gives no order.
    Unknown,
}

impl Name {
    /// Parses a name, taking any number or date as a sign of rotation.
    pub fn of(path: &Path) -> Self {
        Self::read(path, false)
    }

    /// Takes an ambiguous number or date for a part of the log's own name.
    pub fn literal(path: &Path) -> Self {
        Self::read(path, true)
    }

    /// Parses an ambiguous name so that it belongs to `log`, if it can.
    pub fn within(path: &Path, log: &Path) -> Self {
        Some(Self::literal(path))
            .filter(|name| Some(&*name.log) == log.file_name())
            .unwrap_or_else(|| Self::of(path))
    }

    fn read(path: &Path, is_literal: bool) -> Self {
        let whole = path.file_name().unwrap_or_default().as_bytes();
        let backup_of = without_backup_number(whole).or_else(|| without_ending(whole, &BACKUP));
        let name = backup_of.unwrap_or(whole);
        let name = without_ending(name, &PACKED).unwrap_or(name);
        let (stem, extension) = name.split_at(name.iter().rposition(|c| *c == b'.').unwrap_or(0));
        let (outer, has_word) = (without_counter(name), is_word(extension) && !stem.is_empty());
        let inner = without_counter(stem).filter(|_| outer.is_none() && !has_word);
        let is_ambiguous = inner.is_some();
        let (log, role) = match (outer, inner.filter(|_| !is_literal)) {
            (Some((name, age)), _) => (name.to_vec(), Role::Rotated(age)),
            (None, _) if has_word => (stem.to_vec(), Role::Rotated(Age::Unknown)),
            (None, Some((stem, age))) => ([stem, extension].concat(), Role::Rotated(age)),
            (None, None) if backup_of.is_some() => (name.to_vec(), Role::Backup),
            (None, None) if name != whole => (name.to_vec(), Role::Rotated(Age::Unknown)),
            (None, None) => (name.to_vec(), Role::Current),
        };
        Self { log: OsString::from_vec(log), role, unpacked_len: name.len(), is_ambiguous }
    }

    pub fn is_rotated(&self) -> bool {
        matches!(self.role, Role::Rotated(_))
    }

    /// `path`, whose name this is, less what packing or a backup added to it.
    pub fn unpacked<'a>(&self, path: &'a Path) -> &'a OsStr {
        let added = path.file_name().unwrap_or_default().len() - self.unpacked_len;
        let bytes = path.as_os_str().as_bytes();
        OsStr::from_bytes(&bytes[..bytes.len() - added])
    }
}

/// The path of the log that `path` is a generation of.
pub(super) fn log_of(path: &Path) -> PathBuf {
    path.with_file_name(Name::of(path).log)
}

pub(super) fn is_name_of(path: &Path, log: &Path) -> bool {
    path.with_file_name(Name::within(path, log).log) == log
}

fn without_ending<'a>(name: &'a [u8], endings: &[&str]) -> Option<&'a [u8]> {
    let mut rests = endings.iter().filter_map(|ending| name.strip_suffix(ending.as_bytes()));
    rests.find(|rest| !rest.is_empty())
}

/// `name` less the `.~3~` of `cp --backup=numbered`.
fn without_backup_number(name: &[u8]) -> Option<&[u8]> {
    let name = name.strip_suffix(b"~")?;
    let digits = name.iter().rev().take_while(|c| c.is_ascii_digit()).count();
    without_ending(&name[..name.len() - digits], &[".~"])
}

fn is_word(extension: &[u8]) -> bool {
    let Some(given) = extension.strip_prefix(b".") else { return false };
    let is = |word: &[u8]| given.eq_ignore_ascii_case(word);
    WORDS.iter().any(|word| is(word.as_bytes()) || is(&word.as_bytes()[..3]))
}

/// `name` less a number or a date at its end, and the age that this gives.
fn without_counter(name: &[u8]) -> Option<(&[u8], Age)> {
    let is_separator = |c: &u8| b".-_".contains(c);
    let is_part = |c: &&u8| c.is_ascii_digit() || is_separator(c) || b":T".contains(c);
    let run = name.len() - name.iter().rev().take_while(is_part).count();
    let date = (run.max(1)..name.len()).find(|at| is_separator(&name[*at]))?;
    if name[date..].iter().filter(|c| c.is_ascii_digit()).count() >= DATE_DIGITS {
        let runs = name[date..].split(|c| !c.is_ascii_digit());
        let numbers = Vec::from_iter(runs.filter_map(|run| str::from_utf8(run).ok()?.parse().ok()));
        // A date that starts with its day does not sort.
        let starts_with_year = numbers.first().is_some_and(|first| *first > 31);
        return Some((
            &name[..date],
            if starts_with_year { Age::Date(numbers) } else { Age::Unknown },
        ));
    }
    let dot = name.iter().rposition(|c| *c == b'.').filter(|dot| *dot >= date)?;
    let number = str::from_utf8(&name[dot + 1..]).ok()?.parse().ok()?;
    Some((&name[..dot], Age::Number(Reverse(number))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn age(name: &str) -> Age {
        let Name { log, role: Role::Rotated(age), .. } = Name::of(name.as_ref()) else {
            panic!("{name} is not rotated")
        };
        assert_eq!(log, "app.log", "{name}");
        age
    }

    #[test]
    fn numbers_and_dates_order_the_generations() {
        let oldest_first: [&[_]; 4] = [
            &["app.log.12.gz", "app.log.9.xz", "app.3.log", "app.log.1"],
            &["app.log-20251231.zst", "app.log-20260301", "app.log-20260301-120000.tmp"],
            &["app.2026-03-01.9.log.bz2", "app-2026-03-01-10.log", "app.log.2026-03-02_08.gz"],
            &["app-2026-03-01T08-00-00.999.log", "app-2026-03-01T08-00-01.000.log"],
        ];
        for names in oldest_first {
            assert!(names.windows(2).all(|pair| age(pair[0]) < age(pair[1])), "{names:?}");
        }
        for name in ["app.log.gz", "app.log.old", "app.log.Mon.gz", "app.log.01-03-2026"] {
            assert_eq!(age(name), Age::Unknown);
        }
    }

    #[test]
    fn backups_lead_back_to_their_log() {
        for name in ["app.log~", "app.log.bak", "app.log.~12~", "app.log.tmp"] {
            let Name { log, role, .. } = Name::of(name.as_ref());
            assert_eq!((log, role), ("app.log".into(), Role::Backup), "{name}");
        }
    }

    #[test]
    fn number_or_date_before_the_extension_can_be_read_both_ways() {
        for name in ["worker.1.log", "10.0.0.1.log", "app-20261201.log"] {
            assert!(Name::of(name.as_ref()).is_rotated());
            for (ending, role) in
                [("", Role::Current), ("~", Role::Backup), (".gz", Role::Rotated(Age::Unknown))]
            {
                let literal = Name::literal(format!("{name}{ending}").as_ref());
                assert_eq!(
                    (literal.log, literal.role, literal.is_ambiguous),
                    (name.into(), role, true)
                );
            }
            let rotated = Name::of(format!("{name}.1").as_ref());
            assert_eq!((rotated.log, rotated.is_ambiguous), (name.into(), false));
        }
    }

    #[test]
    fn numbered_instances_are_logs_of_their_own() {
        for name in ["worker-2.log", "part_00017", "20260301.log", "app2.log", ".1", ".gz", "~"] {
            assert_eq!(log_of(name.as_ref()), Path::new(name));
        }
    }
}
