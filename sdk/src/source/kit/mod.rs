//! What any source or sink that talks to a server needs. The built-in ones use this same kit.
//!
//! | to | use |
//! |---|---|
//! | read a URL | [`Address`] |
//! | keep a password out of messages | [`Secret`], [`redact`] |
//! | bind a name to what it reads | [`after_hosts`], with [`bound_to`](super::Capabilities::bound_to) |
//! | tell a refusal from an outage | [`Peer`] |
//! | dial, with or without TLS | `Peer::connect` and `Tls`, with the cargo feature `net` |
//! | do work that blocks, with no thread of its own | [`unblock`], [`sleep_until`] |
//! | try again by itself | [`backoff`] |
//!
//! ```
//! use leftoff::source::kit::{Address, Peer};
//! use leftoff::{Error, ErrorKind};
//!
//! let address = Address::parse("feed://me:secret@hub:7000/news", "feed://HOST/NAME", &[])?;
//! let peer = Peer::new(format!("the feed at {}", address.hosts[0]));
//! let refusal = || Err::<(), _>(Error::invalid("the password is wrong"));
//! assert_eq!(peer.login(refusal()).unwrap_err().kind(), ErrorKind::InvalidInput);
//! peer.login(Ok(()))?;
//! assert_eq!(peer.login(refusal()).unwrap_err().kind(), ErrorKind::Unreachable);
//! # Ok::<(), leftoff::Error>(())
//! ```

mod address;
#[cfg(feature = "net")]
mod dial;
mod peer;
mod secret;
#[cfg(feature = "net")]
mod tls;

use std::time::Duration;

pub use self::address::{Address, Query, after_hosts, check_is_path};
pub use self::peer::Peer;
pub use self::secret::{Secret, redact};
#[cfg(feature = "net")]
pub use self::{
    dial::Socket,
    tls::{Tls, Trust},
};
pub use crate::errors::died;
pub use crate::threads::{sleep_until, unblock};

/// The pause after so many failures in a row: from 50 ms, doubling up to 5 s, with some jitter.
pub fn backoff(failures: u32) -> Duration {
    crate::backoff::backoff(failures, fastrand::f64())
}
