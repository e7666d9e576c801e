//! What a file's name says about rotation. No I/O.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The fewest digits that are taken for a date. `worker-2.log` is no rotation of `worker.log`.
const DATE_DIGITS: usize = 8;

/// A path, less what rotation added to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Kin {
    /// `app.log`, for `app.log`, `app.log.2.gz`, `app.2.log` and `app.log-20260301`.
    pub family: PathBuf,
    /// The 2 of `app.log.2`, or 0.
    pub number: u32,
    /// Its own name is not the family's.
    pub is_rotated: bool,
}

impl Kin {
    pub fn of(path: &Path) -> Self {
        let whole = path.file_name().unwrap_or_default().as_bytes();
        let name = whole.strip_suffix(b".gz").filter(|name| !name.is_empty()).unwrap_or(whole);
        let (stem, extension) = name.split_at(name.iter().rposition(|c| *c == b'.').unwrap_or(0));
        let (family, number) = match (without_counter(name), without_counter(stem)) {
            (Some((name, number)), _) => (name.to_vec(), number),
            (None, Some((stem, number))) => ([stem, extension].concat(), number),
            (None, None) => (name.to_vec(), 0),
        };
        let is_rotated = family != whole;
        Self { family: path.with_file_name(OsStr::from_bytes(&family)), number, is_rotated }
    }
}

/// `name` less a number or a date at its end, and that number.
fn without_counter(name: &[u8]) -> Option<(&[u8], u32)> {
    let is_separator = |c: &u8| b".-_".contains(c);
    let is_part = |c: &&u8| c.is_ascii_digit() || is_separator(c) || b":T".contains(c);
    let run = name.len() - name.iter().rev().take_while(is_part).count();
    let date = (run.max(1)..name.len()).find(|at| is_separator(&name[*at]))?;
    if name[date..].iter().filter(|c| c.is_ascii_digit()).count() >= DATE_DIGITS {
        return Some((&name[..date], 0));
    }
    let dot = name.iter().rposition(|c| *c == b'.').filter(|dot| *dot >= date)?;
    Some((&name[..dot], str::from_utf8(&name[dot + 1..]).ok()?.parse().ok()?))
}

/// The path that gzip makes of `path`, or made it from.
pub(super) fn gzip_twin(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    let twin = bytes.strip_suffix(b".gz").map_or_else(|| [bytes, b".gz"].concat(), Vec::from);
    OsStr::from_bytes(&twin).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_lead_back_to_their_family() {
        let names = [
            ("app.log.1", 1),
            ("app.log.12.gz", 12),
            ("app.log.gz", 0),
            ("app.3.log", 3),
            ("app.log-20260301", 0),
            ("app.log.2026-03-01_08.gz", 0),
            ("app-2026-03-01T08-00-00.000.log", 0),
        ];
        for (name, number) in names {
            let expected = Kin { family: "logs/app.log".into(), number, is_rotated: true };
            assert_eq!(Kin::of(&Path::new("logs").join(name)), expected, "{name}");
        }
    }

    #[test]
    fn numbered_instances_are_families_of_their_own() {
        for name in ["worker-2.log", "part_00017", "20260301.log", "app2.log", ".1", ".gz"] {
            assert_eq!(Kin::of(name.as_ref()).family, Path::new(name));
        }
    }
}
