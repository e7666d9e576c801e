//! What a checkpoint says about a file, and its bytes in the store. No I/O.
//!
//! The identity and the detail each start with a version and a byte of flags. Numbers of eight
//! bytes follow, little-endian. The identity of version 2 then has two lists of digests, each after
//! a byte that counts them, and four paths with a NUL between them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::disk::Inode;
use super::name::{Name, log_of};
use super::print::{HEAD_BYTES, Print};
use crate::{Checkpoint, Error, Position, Result, SplitId};

const VERSION: u8 = 2;
/// The length of a mark's bytes in a checkpoint's detail. What `join` keeps comes after them.
pub(super) const DETAIL_BYTES: usize = 66;
/// The most digests in each of a mark's lists.
pub(super) const MOST_DIGESTS: usize = 8;

/// All that is known of one split's file. Offsets and prints are of unpacked bytes, so they still
/// hold once the file is packed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FileMark {
    pub offset: u64,
    pub identity: Identity,
    /// The bytes that were read last. They end past the offset if a batch was acked part-way.
    /// `None` if an operator gave the offset, which may then be anywhere.
    pub check: Option<Print>,
    /// The last whole lines that a look has seen.
    pub seen: Print,
    /// The file is packed, and its text may go on past what was read and seen.
    pub has_more: bool,
    /// The [seal](super::sample::Sample::seal) of the packed file that was read to its end, or 0.
    /// Version 1 stored the file's size here, which matches no seal, so such a file is unpacked
    /// once more.
    pub seal: u64,
    /// The time of the last look that found the file.
    pub found_ns: u64,
    /// The file could not be found. If it turns up, a new split goes on from this mark.
    pub is_lost: bool,
    /// A possible gap that is not in the history yet.
    pub gap: Option<Gap>,
    /// How many possible gaps have been sent, modulo 4. The stored count shows whether the last one
    /// was committed.
    pub gaps_sent: u8,
}

/// The part of a mark that outlasts a reset. Its paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    /// Rises from split to split, so that it orders them whatever becomes of their files.
    pub generation: u64,
    pub inode: Inode,
    pub head: Print,
    /// The inode number of the log's folder. A change in it shows that the folder was copied.
    pub folder: u64,
    /// The base of the glob that matched the file. The other paths are stored relative to it.
    pub base: Arc<Path>,
    /// The path that the glob matched: the file's own, a link's, or its log's.
    pub matched: Arc<Path>,
    /// The path that its writer opens.
    pub log: Arc<Path>,
    /// Where the file was last seen.
    pub path: Arc<Path>,
    pub older: Older,
    /// The digests of copies that hold only a first part of the file.
    pub copies: Vec<u64>,
}

/// The rotated files of a log that no glob matches, and that are from before it was followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Older {
    /// The digests of the newest such files.
    Digests(Vec<u64>),
    WrittenBy(u64),
}

/// Why lines may have been lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    /// The file has a successor, and is itself nowhere.
    Nowhere = 1,
    /// The file, or the copy that is left of it, lacks bytes that a look had seen.
    Cut,
    /// The file held too little to tell it from its successors.
    Alike,
    /// A file of an unrelated name may be a generation between it and its successor.
    Unrelated,
}

impl Identity {
    /// For a file at `path` of which nothing is known.
    pub fn at(base: &Arc<Path>, path: Arc<Path>) -> Self {
        let log = Some(log_of(&path)).filter(|log| log.as_os_str() != path.as_os_str());
        Self {
            generation: 0,
            inode: Inode::default(),
            head: Print::at(0),
            folder: 0,
            base: base.clone(),
            matched: path.clone(),
            log: log.map_or_else(|| path.clone(), Arc::from),
            path,
            older: Older::WrittenBy(u64::MAX),
            copies: Vec::new(),
        }
    }

    pub fn name(&self) -> Name {
        Name::within(&self.path, &self.log)
    }

    /// This identity with its paths below `base`, for a folder that was copied or mounted
    /// elsewhere.
    pub fn moved_to(&self, base: &Arc<Path>) -> Self {
        let [matched, log, path] =
            [&self.matched, &self.log, &self.path].map(|path| base.join(self.stored(path)).into());
        Self { base: base.clone(), matched, log, path, ..self.clone() }
    }

    fn stored<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.base).unwrap_or(path)
    }

    fn encode(&self) -> Vec<u8> {
        let Self { generation, inode, head, folder, .. } = *self;
        let (flag, older) = match &self.older {
            Older::Digests(digests) => (0, &digests[..]),
            Older::WrittenBy(time_ns) => (1, std::slice::from_ref(time_ns)),
        };
        let [start, len, hash] = numbers_of(head);
        let mut bytes = vec![VERSION, flag];
        put(&mut bytes, &[generation, inode.number, inode.born_ns, start, len, hash, folder]);
        for digests in [older, &self.copies] {
            bytes.push(digests.len() as u8);
            put(&mut bytes, digests);
        }
        bytes.extend(self.base.as_os_str().as_bytes());
        // A path that is the same as the one before it is left out.
        let mut before = self.base.as_os_str();
        for path in [&self.matched, &self.log, &self.path] {
            bytes.push(0);
            if std::mem::replace(&mut before, path.as_os_str()) != path.as_os_str() {
                bytes.extend(self.stored(path).as_os_str().as_bytes());
            }
        }
        bytes
    }

    fn decode(flag: u8, mut bytes: &[u8]) -> Option<Self> {
        let [generation, number, born_ns, start, len, hash, folder] = take(&mut bytes)?;
        let mut list = || {
            let count = usize::from(*bytes.split_off_first()?);
            let digests = (0..count).map(|_| take(&mut bytes).map(|[digest]| digest));
            digests.collect::<Option<Vec<_>>>().filter(|_| count <= MOST_DIGESTS)
        };
        let (older, copies) = (list()?, list()?);
        let older =
            if flag == 0 { Older::Digests(older) } else { Older::WrittenBy(*older.first()?) };
        let mut paths = bytes.split(|byte| *byte == 0).map(path_of);
        let base = Arc::<Path>::from(paths.next()?);
        let mut after = |before: &Arc<Path>| match paths.next()? {
            same if same.as_os_str().is_empty() => Some(before.clone()),
            path => Some(base.join(path).into()),
        };
        let matched = after(&base)?;
        let log = after(&matched)?;
        let path = after(&log)?;
        let (inode, head) = (Inode { number, born_ns }, print(start, len, hash)?);
        Some(Self { generation, inode, head, folder, base, matched, log, path, older, copies })
    }

    /// Version 1 has one path, from a base that it does not name. The split's name starts with that
    /// base as the user gave it.
    fn decode_version_1(named: &Path, has_left_glob: bool, mut bytes: &[u8]) -> Option<Self> {
        let [number, born_ns, len, hash, folder, since_ns] = take(&mut bytes)?;
        let path = path_of(bytes);
        let depth = if path.is_absolute() { 1 } else { path.components().count() };
        let base = Arc::from(named.ancestors().nth(depth).unwrap_or(Path::new("/")));
        let known = Self::at(&base, base.join(path).into());
        Some(Self {
            generation: since_ns,
            inode: Inode { number, born_ns },
            head: print(0, len, hash)?,
            folder,
            matched: if has_left_glob { named.into() } else { known.path.clone() },
            older: Older::WrittenBy(since_ns),
            ..known
        })
    }
}

impl FileMark {
    /// At the start of a file.
    pub fn new(identity: Identity) -> Self {
        Self {
            offset: 0,
            identity,
            check: Some(Print::at(0)),
            seen: Print::at(0),
            has_more: false,
            seal: 0,
            found_ns: 0,
            is_lost: false,
            gap: None,
            gaps_sent: 0,
        }
    }

    /// How far the file must go to hold all that was read.
    pub fn read_end(&self) -> u64 {
        self.check.map_or(0, |check| check.end())
    }

    /// Whether the mark knows no byte of the file.
    pub fn is_blank(&self) -> bool {
        self.identity.head.is_empty() && self.seen.is_empty() && self.read_end() == 0
    }

    /// Whether lines are known to come after the offset, or an operator has said that some do.
    pub fn has_unread(&self) -> bool {
        self.has_more || self.check.is_none() || self.seen.end() > self.offset
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let checkpoint = Checkpoint::new(Position::Offset(self.offset));
        checkpoint.with_identity(self.identity.encode()).with_detail(self.detail())
    }

    pub fn detail(&self) -> Vec<u8> {
        let flags = [self.is_lost, self.has_more, self.check.is_none()];
        let gap = self.gaps_sent << 3 | self.gap.map_or(0, |gap| gap as u8);
        let flags = flags.into_iter().rev().fold(gap, |bits, flag| bits << 1 | u8::from(flag));
        let mut bytes = vec![VERSION, flags];
        put(&mut bytes, &numbers_of(self.check.unwrap_or_default()));
        put(&mut bytes, &numbers_of(self.seen));
        put(&mut bytes, &[self.seal, self.found_ns]);
        bytes
    }

    /// Reads the mark in a checkpoint. A relative split name starts from `working_folder`.
    ///
    /// # Errors
    /// Some other kind of source wrote the checkpoint.
    pub fn of(
        id: &SplitId,
        checkpoint: Option<&Checkpoint>,
        working_folder: &Path,
    ) -> Result<Self> {
        let start = Checkpoint::new(Position::Beginning);
        Self::decode(id, checkpoint.unwrap_or(&start), working_folder).ok_or_else(|| {
            Error::invalid(format!("the checkpoint of {id:?} is not that of a file"))
                .with_split(id)
                .with_hint("give these files a source name of their own")
        })
    }

    fn decode(id: &str, checkpoint: &Checkpoint, working_folder: &Path) -> Option<Self> {
        let named = || working_folder.join(without_number(id).map_or(id, |(path, _)| path));
        let identity = match checkpoint.identity() {
            [] => Identity::at(&Path::new("/").into(), named().into()),
            [1, flag, bytes @ ..] => Identity::decode_version_1(&named(), *flag != 0, bytes)?,
            [VERSION, flag, bytes @ ..] => Identity::decode(*flag, bytes)?,
            _ => return None,
        };
        let mut mark = Self::new(identity);
        mark.offset = match checkpoint.position() {
            Position::Beginning => 0,
            position => position.offset()?,
        };
        match checkpoint.detail() {
            [] => mark.check = None,
            [1, is_lost, bytes @ ..] => {
                let [start, len, hash, end, seal] = take(&mut &*bytes)?;
                mark.check = Some(print(start, len, hash)?);
                (mark.has_more, mark.is_lost) = (end == u64::MAX, *is_lost != 0);
                // Version 1 stored the file's size as `end`, which may include half a line or
                // unwritten space.
                mark.seen = Print::at(if mark.has_more { 0 } else { end });
                mark.seal = seal;
            }
            [VERSION, flags, bytes @ ..] => {
                let [a, b, c, start, len, hash, seal, found_ns] = take(&mut &*bytes)?;
                mark.check = Some(print(a, b, c)?).filter(|_| flags & 4 == 0);
                (mark.is_lost, mark.has_more) = (flags & 1 != 0, flags & 2 != 0);
                let gaps = [Gap::Nowhere, Gap::Cut, Gap::Alike, Gap::Unrelated];
                mark.gap = gaps.into_iter().find(|gap| *gap as u8 == flags >> 3 & 7);
                mark.gaps_sent = flags >> 6;
                (mark.seen, mark.seal) = (print(start, len, hash)?, seal);
                mark.found_ns = found_ns;
            }
            _ => return None,
        }
        if let Older::WrittenBy(since_ns) = mark.identity.older {
            mark.found_ns = if mark.found_ns == 0 { since_ns } else { mark.found_ns };
        }
        Some(mark)
    }
}

/// The path and the number in a name such as `app.log#2`.
pub(super) fn without_number(id: &str) -> Option<(&str, u64)> {
    let (path, number) = id.rsplit_once('#')?;
    Some((path, number.parse::<u32>().ok()?.into()))
}

fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn numbers_of(print: Print) -> [u64; 3] {
    [print.start, print.len as u64, print.hash]
}

fn print(start: u64, len: u64, hash: u64) -> Option<Print> {
    let is_sane = len <= HEAD_BYTES as u64 && start <= i64::MAX as u64;
    is_sane.then_some(Print { start, len: len as usize, hash })
}

pub(super) fn put(bytes: &mut Vec<u8>, numbers: &[u64]) {
    bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
}

pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let (numbers, _) = bytes.split_off(..8 * N)?.as_chunks();
    Some(std::array::from_fn(|at| u64::from_le_bytes(numbers[at])))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: u64 = 0x4bea_afaf_fdda_c41e;

    fn bytes(numbers: &[u64]) -> Vec<u8> {
        numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
    }

    fn decoded(stored: &Checkpoint) -> Result<FileMark> {
        FileMark::of(&"logs/app.log#2".into(), Some(stored), "/srv".as_ref())
    }

    fn example() -> FileMark {
        let at =
            Identity::at(&Path::new("/srv/logs").into(), Path::new("/srv/logs/app.log").into());
        let identity = Identity {
            inode: Inode { number: 7, born_ns: 8 },
            head: Print::of_head(0, b"one\n"),
            folder: 9,
            path: Path::new("/srv/logs/app.log.1").into(),
            ..at
        };
        let check = Some(Print::of_tail(100, b"one\n"));
        FileMark {
            offset: 104,
            check,
            seal: 50,
            found_ns: 10,
            is_lost: true,
            ..FileMark::new(identity)
        }
    }

    #[test]
    fn the_bytes_of_version_1_are_read() {
        let stored = Checkpoint::new(Position::Offset(104))
            .with_identity([&[1, 1], &*bytes(&[7, 8, 4, HASH, 9, 10]), b"app.log.1"].concat())
            .with_detail([&[1, 1], &*bytes(&[100, 4, HASH, 200, 50])].concat());
        let mut mark = FileMark { seen: Print::at(200), ..example() };
        (mark.identity.generation, mark.identity.older) = (10, Older::WrittenBy(10));
        assert_eq!(decoded(&stored).unwrap(), mark);
        assert_eq!(decoded(&mark.checkpoint()).unwrap(), mark);
    }

    #[test]
    fn the_bytes_of_version_2_stay_as_they_are() {
        let (numbers, paths) =
            (bytes(&[3, 7, 8, 0, 4, HASH, 9]), b"/srv/logs\0app.log\0\0app.log.1");
        let identity = [&[2, 0], &*numbers, &[2], &bytes(&[11, 12]), &[1], &bytes(&[13]), paths];
        let stored = Checkpoint::new(Position::Offset(104))
            .with_identity(identity.concat())
            .with_detail([&[2, 0b10011], &*bytes(&[100, 4, HASH, 196, 4, HASH, 50, 10])].concat());
        let seen = Print::of_tail(196, b"one\n");
        let mut mark = FileMark { seen, has_more: true, gap: Some(Gap::Cut), ..example() };
        mark.identity.generation = 3;
        (mark.identity.older, mark.identity.copies) = (Older::Digests(vec![11, 12]), vec![13]);
        assert_eq!((mark.checkpoint(), decoded(&stored).unwrap()), (stored, mark));
    }

    #[test]
    fn bytes_that_are_cut_or_changed_cause_no_panic() {
        let (whole, mut rng) = (example().checkpoint(), fastrand::Rng::with_seed(1));
        let refused = (0..5000).filter(|_| {
            let [identity, detail] = [whole.identity(), whole.detail()].map(|bytes| {
                let mut bytes = bytes.to_vec();
                let at = rng.usize(..bytes.len());
                if rng.bool() {
                    bytes[at] = rng.u8(..)
                } else {
                    bytes.truncate(at)
                }
                bytes
            });
            let mark = decoded(&whole.clone().with_identity(identity).with_detail(detail));
            mark.map(|mark| (mark.has_unread(), mark.checkpoint())).is_err()
        });
        assert!((1..5000).contains(&refused.count()));
    }
}
