//! The sinks that come with leftoff, for a [`Pipeline`](crate::Pipeline).
//!
//! | sink | feature | guarantee |
//! |---|---|---|
//! | `File` | `file` | exactly once |
//! | `Dir` | `file` | exactly once |
//! | `Kafka` | `kafka` | exactly once, for readers of committed records |
//! | `Sqlite` | `sqlite` | exactly once |
//! | `Command` | `file` | at least once |
//! | `Stream` | `file` | at least once |

#[cfg(feature = "file")]
mod command;
#[cfg(feature = "file")]
mod dir;
#[cfg(feature = "file")]
mod file;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(all(test, feature = "file"))]
mod sim;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "file", feature = "kafka", feature = "sqlite"))]
mod state;
#[cfg(feature = "file")]
mod store_folder;
#[cfg(feature = "file")]
mod stream;
#[cfg(any(feature = "file", feature = "kafka", feature = "sqlite"))]
mod url;

#[cfg(feature = "kafka")]
pub use self::kafka::Kafka;
#[cfg(feature = "sqlite")]
pub use self::sqlite::Sqlite;
#[cfg(any(feature = "file", feature = "kafka", feature = "sqlite"))]
pub use self::url::{UrlOptions, from_url};
#[cfg(feature = "file")]
pub use self::{
    command::Command,
    dir::{Compression, Dir},
    file::File,
    stream::Stream,
};

/// Closes what an interrupted run left open, when this run has another sink. Its last records would
/// otherwise be there twice, or stay hidden.
#[cfg(any(feature = "file", feature = "kafka", feature = "sqlite"))]
pub(crate) fn close_interrupted_runs(context: &crate::sink::Context) -> crate::Result<()> {
    #[cfg(feature = "file")]
    file::close_interrupted_runs(&crate::disk::OsDisk, context.store(), None)?;
    #[cfg(feature = "file")]
    dir::close_interrupted_run(context)?;
    #[cfg(feature = "sqlite")]
    sqlite::close_interrupted_run(context)?;
    #[cfg(feature = "kafka")]
    kafka::warn_of_interrupted_run(context)?;
    Ok(())
}
