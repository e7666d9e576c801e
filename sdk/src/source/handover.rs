//! State that a source passes on to its next run.

use std::any::Any;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use parking_lot::Mutex;

/// A place that outlasts the restarts and reloads of one pipeline of a [set](crate::Pipelines). A source
/// keeps there what would be lost between two runs, such as the descriptors of deleted files.
#[derive(Clone, Default)]
pub struct Handover(Arc<Mutex<Option<Box<dyn Any + Send>>>>);

impl Handover {
    /// Leaves `own` there, and gives what was left before, if that has the same type.
    pub fn swap<T: Any + Send>(&self, own: T) -> Option<T> {
        let before = self.0.lock().replace(Box::new(own));
        before?.downcast().ok().map(|before| *before)
    }
}

// The value under the lock is only ever replaced whole, so a panic can't leave it half changed.
impl UnwindSafe for Handover {}
impl RefUnwindSafe for Handover {}

impl fmt::Debug for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handover").finish_non_exhaustive()
    }
}
