//! One suite of checks for every [`Source`], ours and yours.
//!
//! It runs real consumers on a real store, and holds the source to one meaning of "next": a stop
//! anywhere, even inside a batch, loses no record and repeats none. A source that
//! [can't seek](crate::source::Capabilities::cannot_seek) may repeat.

mod checks;
mod rig;
mod watchdog;

use std::path::Path;

use self::rig::Rig;
use self::watchdog::Watchdog;
use crate::Result;
use crate::source::Source;

/// An empty log on a real server, and the means to write to it. Each check gets a new one.
///
/// The suite does not need these futures to be `Send`.
#[expect(async_fn_in_trait, reason = "the suite awaits them in place")]
pub trait Fixture {
    /// The source under test.
    type Source: Source;

    /// A new source for this log. It must see all that was appended so far.
    fn source(&self) -> Self::Source;

    /// Writes at least `count` more records, over several splits if it can, and returns the value
    /// that each will be delivered with.
    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>>;

    /// Whether a source sees records that are appended after it was made.
    fn grows_while_read(&self) -> bool {
        true
    }

    /// Whether a record can still be read once its checkpoint is durable. If the server discards
    /// it then, the suite resets only to records that were not acked.
    fn keeps_committed_records(&self) -> bool {
        true
    }

    /// The part of a delivered value to compare with what [`append`](Self::append) returned.
    fn essence(&self, value: &[u8]) -> Vec<u8> {
        value.to_vec()
    }

    /// Makes every record so far expire, and returns true; or false if the server has no such thing.
    async fn expire(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Replaces the log by a new, empty one of the same name, and returns true; or false if that
    /// is not something that the source reports as replaced.
    async fn replace(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Copies the server's data as a backup would, and returns true; or false if it can't.
    async fn back_up(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Puts the server back to that copy.
    async fn restore(&mut self) -> Result<()> {
        Ok(())
    }

    /// The passwords and tokens that [`source`](Self::source) is given.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Runs every check, each on a new fixture and with a new store under `scratch`. Returns the names
/// of the checks that don't apply to this source, for the caller to assert on. The checks of
/// [fixed positions](crate::source::Capabilities::fixed_positions) are run only for a source that
/// declares them, and their names are never returned. Nor are the names of the checks that need
/// [`Fixture::back_up`] or [`Fixture::secrets`].
///
/// A check that has waited 3 seconds for the source or the fixture says so on stderr, past the test
/// harness's capture, and again at least every 15 seconds.
///
/// # Panics
/// If a check fails, as a test does, naming the check. One fails too if it waits for one thing for
/// 120 seconds, or as many as the variable `LEFTOFF_CONFORMANCE_PATIENCE` says.
pub async fn run<F: Fixture>(
    scratch: impl AsRef<Path>,
    mut new_fixture: impl AsyncFnMut() -> F,
) -> Vec<&'static str> {
    let (mut not_applicable, mut has_fixed_positions) = (Vec::new(), true);
    macro_rules! check {
        ($($name:ident),+ $(,)?) => {$(
            let name = stringify!($name);
            let watchdog = Watchdog::new(name);
            let fixture = watchdog.wait_for("a new fixture", new_fixture()).await;
            let mut rig = Rig::new(watchdog, &scratch.as_ref().join(name), fixture);
            has_fixed_positions &= rig.source().capabilities().has_fixed_positions();
            match Box::pin(checks::$name(&mut rig)).await {
                Ok(true) => {}
                Ok(false) => not_applicable.push(name),
                Err(error) => panic!("{name}: {error:?}"),
            }
            let noting = watchdog.start_notes("the fixture to be dropped");
            drop((rig, noting));
        )+};
    }
    check!(
        reads_every_record_and_then_only_new_ones,
        resumes_after_a_stop_at_any_record,
        unacked_records_come_again,
        nacked_records_come_again_at_once,
        follows_new_records,
        survives_back_pressure_and_closes_under_it,
        latest_is_pinned_before_the_first_record,
        reset_to_a_record_reads_it_first,
        expiry_fails_and_auto_reset_records_a_gap,
        replacement_is_never_read_as_the_same_log,
        a_restored_log_is_never_read_on_in_silence,
        no_secret_reaches_the_store,
    );
    if has_fixed_positions {
        check!(only_a_held_record_comes_again, a_follower_says_when_it_has_caught_up);
        assert!(
            has_fixed_positions,
            "some of the fixture's sources have fixed positions, and some not"
        );
    }
    not_applicable
}
