//! Which splits a consumer reads.

use std::fmt;
use std::sync::Arc;

use crate::SplitId;

type IsWanted = dyn Fn(&SplitId) -> bool + Send + Sync;

/// The application's filter on splits. The driver calls it, so that the state machine runs no
/// application code.
#[derive(Clone, Default)]
pub(crate) struct Filter(Option<Arc<IsWanted>>);

impl Filter {
    pub fn new(is_wanted: impl Fn(&SplitId) -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(is_wanted)))
    }

    pub fn takes(&self, split: &SplitId) -> bool {
        self.0.as_ref().is_none_or(|is_wanted| is_wanted(split))
    }

    pub fn takes_all(&self) -> bool {
        self.0.is_none()
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}
