//! Values, their limits and errors, and the rules. Nothing here does I/O or reads a clock.

mod acked;
mod checkpoint;
mod cycle;
mod edit;
mod error;
mod gc;
mod history;
mod lease_end;
pub mod limits;
mod lineage;
mod position;
mod remedy;
mod reset;
mod split;
mod url;

pub use acked::AckedRange;
pub(crate) use acked::AckedRanges;
pub use checkpoint::{Checkpoint, Next, Phase};
pub(crate) use cycle::find_cycle;
pub(crate) use edit::{Edit, Graph};
pub use error::{Error, ErrorKind, Result};
pub(crate) use gc::Listing;
pub(crate) use history::{Author, HistorySpan, RowChange};
pub use history::{HistoryEntry, HistoryKind, SplitChange};
pub use lease_end::LeaseEnd;
pub use position::{Position, Sequence};
pub use remedy::{Remedy, ResetTo};
pub use reset::Reset;
pub use split::{Inherit, SourceInfo, Split, SplitId, Status};
pub(crate) use split::{Listed, Marks, SplitRow, ids, names, timestamp};
pub(crate) use url::check_url;
