//! The errors and notices for files that are held or passed over.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::consulting::Findings;
use super::track::{FilePlace, Flaw, State, Track};
use super::{Effect, Tracker};

use crate::sources::file::disk::{Disk, FileId, Kind};
use crate::sources::file::join::LongRecord;
use crate::sources::file::mark::{Gap, Identity};
use crate::sources::file::pattern::Selection;
use crate::sources::file::scan::{Logs, Scan};
use crate::sources::file::table::Refusal;
use crate::sources::file::text::Ending;
use crate::sources::file::{Map, Set};
use crate::sources::lines::TooLong;
use crate::{Error, ErrorKind, Position, Remedy, ResetTo, Result};

#[derive(Default)]
pub(super) struct Troubles {
    /// The consumer may not have the current list of holds.
    pub are_stale: bool,
    /// The files that a split may be in and that can't be read, as the current look finds them.
    pub refused: Vec<FileId>,
    /// Errors for files and folders that a split's file may be in, and that can't even be examined.
    hidden: Vec<Error>,
    /// What the last scan could not examine, and what the last verdicts could not read.
    unexamined: Vec<Error>,
    unread: Vec<Error>,
    /// Archives that stop before their first byte of text, and so have no split.
    stubs: Vec<Stub>,
    notices: BTreeSet<String>,
    told_notices: BTreeSet<String>,
    /// Whether some glob matches a file.
    has_match: bool,
}

struct Stub {
    file: FileId,
    /// Its log has gone on in another file.
    is_retired: bool,
    has_notice: bool,
    error: Option<Error>,
}

impl Troubles {
    pub fn forget_what_was_told(&mut self) {
        self.are_stale = true;
        self.told_notices.clear();
        self.stubs.iter_mut().for_each(|stub| stub.has_notice = false);
    }

    /// Notes the matches that a scan passed over.
    pub fn note_scan<D: Disk>(&mut self, scan: &Scan<'_, D>, selection: &Selection) {
        let passed =
            |path: &Path, why| format!("{} is not read: {why}", selection.shown(path).display());
        self.notices =
            scan.special.iter().map(|path| passed(path, "it is not a regular file")).collect();
        let closed = scan.closed_files.iter().filter(|(path, _)| selection.matches(path));
        let mut errors =
            Vec::from_iter(closed.map(|(path, cause)| unreadable(&selection.shown(path), cause)));
        for folder in &scan.closed_folders {
            match scan
                .failure_in(folder)
                .filter(|cause| cause.kind() != io::ErrorKind::PermissionDenied)
            {
                Some(cause) => errors.push(unreadable(&selection.shown(folder), cause)),
                // Only a notice: the folder may hold no match, and most disks have an unreadable
                // `lost+found`.
                None => drop(self.notices.insert(passed(folder, "permission denied"))),
            }
        }
        for glob in &scan.unmatched {
            self.notices.insert(format!("no file matches {} yet", glob.display()));
        }
        self.has_match = scan.unmatched.len() < selection.globs.len();
        self.are_stale |= differ(&self.unexamined, &errors);
        self.unexamined = errors;
    }

    /// Whether a split's file may be there after all, in a place that we can't see into.
    pub fn note_hidden<D: Disk>(
        &mut self,
        known: &Identity,
        scan: &Scan<'_, D>,
        selection: &Selection,
    ) -> bool {
        let file = scan.closed_files.iter().find(|(path, _)| **path == *known.path);
        let folders = [&known.path, &known.log].into_iter().filter_map(|path| path.parent());
        let mut closed = file
            .map(|(path, cause)| (&**path, cause))
            .into_iter()
            .chain(folders.filter_map(|folder| Some((folder, scan.failure_in(folder)?))));
        let error = closed.next().map(|(path, cause)| unreadable(&selection.shown(path), cause));
        let is_wanted = selection.matches(&known.matched);
        error.map(|error| self.hidden.extend(is_wanted.then_some(error))).is_some()
    }
}

fn differ(some: &[Error], others: &[Error]) -> bool {
    !some.iter().map(Error::to_string).eq(others.iter().map(Error::to_string))
}

impl<D: Disk> Tracker<D> {
    pub(super) fn note_troubles(&mut self, found: &Findings, scan: &Scan<'_, D>) {
        self.troubles.note_scan(scan, &self.selection);
        let mut errors = std::mem::take(&mut self.troubles.hidden);
        let new = found.outcome.refused.iter().map(|file| found.ids[*file]);
        for id in BTreeSet::from_iter(new.chain(std::mem::take(&mut self.troubles.refused))) {
            let Some(file) = self.table.files.get(&id) else { continue };
            let entry = &file.entry;
            let shown = self.selection.shown(entry.matched.as_ref().unwrap_or(&entry.path));
            match &file.sample {
                Some(Err(Refusal::Io(cause))) => errors.push(unreadable(&shown, cause)),
                Some(Err(Refusal::Packing(packing))) => {
                    let message = format!(
                        "{} is packed with {packing}, which is not unpacked",
                        shown.display()
                    );
                    let hint = "unpack it, or pack it with gzip, zstd, xz or bzip2";
                    errors
                        .push(Error::invalid(message).with_hint(hint).with_remedy(exclude(&shown)));
                }
                _ => {}
            }
        }
        self.troubles.are_stale |= differ(&self.troubles.unread, &errors);
        self.troubles.unread = errors;
        self.note_stubs(found);
    }

    fn note_stubs(&mut self, found: &Findings) {
        let is_stub = |at: &usize| {
            let sample = self.table.files.get(&found.ids[*at]).and_then(|file| file.sample());
            sample.is_some_and(|s| s.is_empty() && s.tail.ending == Some(Ending::Unfinished))
                && found.files[*at].is_named
                && (found.files[*at].entry.matched.is_some() || found.outcome.refused.contains(at))
        };
        let mut stubs = Vec::from_iter((0..found.ids.len()).filter(is_stub));
        if !stubs.is_empty() {
            // An archive that is being packed from a file beside it hides no lines.
            let named = found.files.iter().filter(|file| file.is_named);
            let plain = named.filter(|file| !file.entry.has_packed_name());
            let plain = Set::from_iter(plain.map(|file| file.entry.stem()));
            let owned = Set::from_iter(self.tracks.values().filter_map(|track| track.file));
            stubs.retain(|at| {
                !owned.contains(&found.ids[*at]) && !plain.contains(found.files[*at].entry.stem())
            });
        }
        let before = self.troubles.stubs.drain(..).map(|stub| (stub.file, stub));
        let mut before = Map::from_iter(before);
        for at in stubs {
            let file = found.ids[at];
            let is_retired = found.outcome.current[found.files[at].log].is_some();
            let new = Stub { file, is_retired, has_notice: false, error: None };
            self.troubles.stubs.push(Stub { is_retired, ..before.remove(&file).unwrap_or(new) });
        }
        self.troubles.are_stale |= before.values().any(|stub| stub.error.is_some());
    }

    /// Reports each stub like any other archive that is cut short: with a notice while it may still
    /// grow, and else with a hold.
    fn report_stubs(&mut self) {
        let is_bounded = self.is_bounded();
        for stub in self.troubles.stubs.iter_mut().filter(|stub| stub.error.is_none()) {
            let Some(file) = self.table.files.get(&stub.file) else { continue };
            let is_quiet = file.quiet_for(self.looked_at) >= self.settings.rotation_wait;
            let shown = || self.selection.shown(&file.entry.path);
            if self.settings.complete || (stub.is_retired && is_quiet) {
                let message = format!("{} can't be unpacked: it is cut short", shown().display());
                let error = Error::invalid(message).with_hint("put a whole copy in its place");
                stub.error = Some(error.with_remedy(exclude(&shown())));
                self.troubles.are_stale = true;
            } else if (is_quiet || is_bounded) && !std::mem::replace(&mut stub.has_notice, true) {
                self.effects.push_back(Effect::Notice(unfinished_end(&shown(), true)));
            }
        }
    }

    /// Gives the consumer the notices and the holds that it does not have.
    pub(super) fn report_troubles(&mut self) {
        if self.run.is_some() {
            self.report_stubs();
        }
        let Some(run) = &self.run else { return };
        let Troubles { notices, told_notices, .. } = &mut self.troubles;
        if notices != told_notices {
            self.effects.extend(notices.difference(told_notices).cloned().map(Effect::Notice));
            told_notices.clone_from(notices);
        }
        // The first list of holds lets a bounded run end, so it waits until every split is listed.
        let is_early = || {
            run.is_bounded
                && (self.awaits_a_log() || self.tracks.values().any(|track| track.id.is_none()))
        };
        if self.troubles.are_stale && !is_early() {
            self.troubles.are_stale = false;
            let flaws =
                self.tracks.values().filter_map(|track| self.error_of(track, &run.source_name));
            let others = self.troubles.unread.iter().chain(&self.troubles.unexamined).cloned();
            let stubs = self.troubles.stubs.iter().filter_map(|stub| stub.error.clone());
            self.effects.push_back(Effect::Holding(flaws.chain(others).chain(stubs).collect()));
        }
    }

    fn error_of(&self, track: &Track, source: &str) -> Option<Error> {
        let (flaw, id) = track.flaw.as_ref().zip(track.id.as_ref())?;
        let shown = self.selection.shown(&track.mark.identity.path);
        let error = match flaw {
            Flaw::TooLong(line @ TooLong { offset, limit }) => {
                let within = ResetTo::Position(Position::Offset(offset + *limit as u64));
                line.in_text(shown.display(), Some(Remedy::reset(id, within)))
            }
            Flaw::LongRecord(LongRecord { start, end }) => {
                let after = Remedy::reset(id, ResetTo::Position(Position::Offset(*end)));
                let long = TooLong { offset: *start, limit: self.joining.most_bytes };
                long.of_record(shown.display(), after)
            }
            Flaw::Damaged(how) => {
                let (shown, offset) = (shown.display(), track.mark.offset);
                let message = format!("{shown} can't be unpacked past byte {offset}: {how}");
                let hint = "if the lines so far were intact, put a whole copy in its place \
                            (once its rest is skipped, a copy is read from its start)";
                Error::invalid(message).with_hint(hint).with_remedy(Remedy::delete(id))
            }
        };
        Some(error.with_source_name(source).with_split(id))
    }

    fn has_excluded_match(&self) -> bool {
        let mut scan = Scan::new(&*self.disk, &self.selection, Logs::new());
        let mut paths = self.selection.globs.iter().flat_map(|glob| scan.walk(glob));
        paths.any(|(path, _)| self.selection.excludes(&path) && self.disk.stat(&path).is_ok())
    }

    /// Refuses a first listing that has nothing to read.
    pub(super) fn check_matches(&self) -> Result<()> {
        let is_folder =
            |path: &Path| self.disk.stat(path).is_ok_and(|stamp| stamp.kind == Kind::Folder);
        let not_found =
            |message, hint: String| Err(Error::new(ErrorKind::NotFound, message).with_hint(hint));
        if let Some(glob) = self.selection.globs.iter().find(|glob| is_folder(&glob.text)) {
            let hint = format!("for its files, give '{}'", glob.text.join("*").display());
            // A shell that expands `logs/*` names the folders in it too.
            if self.selection.globs.len() == 1 || !self.troubles.has_match {
                return not_found(format!("{} is a folder", glob.text.display()), hint);
            }
        }
        let is_found = |track: &Track| {
            track.is_selected
                && track.state != State::Ended
                && !matches!(track.place, FilePlace::Gone | FilePlace::Unknown)
        };
        let is_held = !self.troubles.unread.is_empty() || !self.troubles.unexamined.is_empty();
        if self.settings.waits_for_matches
            || self.troubles.has_match
            || is_held
            || self.tracks.values().any(|track| is_found(track))
        {
            return Ok(());
        }
        let globs =
            Vec::from_iter(self.selection.globs.iter().map(|glob| glob.text.to_string_lossy()));
        let globs = globs.join(" or ");
        match self.troubles.notices.iter().find(|notice| !notice.starts_with("no file matches")) {
            Some(why) => {
                not_found(format!("no file that can be read matches {globs}"), why.clone())
            }
            None if self.has_excluded_match() => not_found(
                format!("every file that matches {globs} is excluded"),
                "narrow the option `exclude`".into(),
            ),
            None => {
                let bases = self.selection.bases.iter().map(|base| base.to_string_lossy());
                not_found(
                    format!("no file matches {globs}"),
                    format!("looked in {}", Vec::from_iter(bases).join(" and ")),
                )
            }
        }
    }
}

pub(super) fn unreadable(shown: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            Error::invalid(format!("{} is not read: permission denied", shown.display()))
                .with_hint("give this user the right to read it")
        }
        kind => Error::io(
            format!("{} can't be read", shown.display()),
            io::Error::new(kind, cause.to_string()),
        )
        .with_hint("mend the disk or its mount"),
    }
    .with_remedy(exclude(shown))
}

fn exclude(shown: &Path) -> Remedy {
    Remedy::Exclude { glob: glob::Pattern::escape(&shown.to_string_lossy()) }
}

pub(super) fn unfinished_end(shown: &Path, is_packed: bool) -> String {
    let shown = shown.display();
    match is_packed {
        true => format!("{shown} is cut short or still being written; its rest is awaited"),
        false => format!(
            "{shown} ends in a line with no newline, which is held until it has one \
             (the option `complete` reads it now)"
        ),
    }
}

pub(super) fn unfinished_record(shown: &Path) -> String {
    format!(
        "the last record of {} may go on, so it is held until the next one starts \
         (the option `complete` reads it now)",
        shown.display()
    )
}

pub(super) fn describe_gap(gap: Gap, log: &Path) -> String {
    let how = match gap {
        Gap::Nowhere => "has a successor, and the file that was read is nowhere",
        Gap::Cut => "was cut or copied short of bytes that had been seen and not read",
        Gap::Alike => {
            "held too little to be told from its successors, which may have pushed it out"
        }
        Gap::Unrelated => {
            "was rotated, and a file of a name that is not read may have come after it"
        }
    };
    format!("{} {how}", log.display())
}
