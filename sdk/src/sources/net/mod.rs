//! What the sources that talk to a server share: their URLs, secrets and TLS.

#![cfg_attr(not(feature = "all-sources"), allow(dead_code, reason = "each source uses a part"))]

mod address;
mod tls;

use std::fmt;

pub(super) use self::address::Address;
pub use self::tls::Tls;

/// What follows the hosts in a URL that a source gave to be stored.
pub(super) fn after_hosts(url: &str) -> &str {
    url.splitn(4, '/').nth(3).unwrap_or_default()
}

/// A password or a token. It has no `Display`, and its `Debug` shows nothing of it.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Secret(String);

impl Secret {
    pub fn new(secret: impl Into<String>) -> Self {
        Self(secret.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
