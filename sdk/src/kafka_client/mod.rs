//! What the Kafka source and the Kafka sink share: addresses, names and tokens.

mod token;

pub(crate) use self::token::{TOKEN_KEYS, Tokens};
use crate::source::kit::Address;
use crate::{Error, Remedy, Result};

/// Initialises OpenSSL. Call it before any Kafka client is made.
///
/// If OpenSSL initialises itself, it frees its state when the process exits. A client that is still
/// disconnecting then crashes, even with no TLS, as it gets its random numbers from OpenSSL.
pub(crate) fn start_openssl() {
    openssl_sys::init();
}

// The list is not repeated in an error, as it may hold a login.
pub(crate) fn check_brokers(brokers: &str) -> Result<()> {
    if brokers.contains('@') {
        return Err(Error::invalid("a Kafka address can't hold a login, as the store keeps it")
            .with_remedy(Remedy::configure(["sasl.username", "sasl.password"])));
    }
    match brokers.split(',').all(|broker| Address::host_and_port(broker).is_some()) {
        true => Ok(()),
        false => Err(Error::invalid("the Kafka brokers are not a list of host:port")
            .with_hint("for example kafka://one:9092,two:9092/orders")),
    }
}

/// Reads `kafka://BROKERS/TOPICS?QUERY`. The path has no slash at its end.
pub(crate) fn address(url: &str, form: &str, keys: &[&str]) -> Result<Address> {
    // Look for a login before parsing: a password may hold the characters that separate a URL's
    // parts.
    if url.contains('@') {
        check_brokers(url)?;
    }
    let mut address = Address::parse(url, form, keys)?;
    if address.scheme != "kafka" {
        return Err(Address::refuse("must start with kafka://", form));
    }
    address.path.truncate(address.path.strip_suffix('/').unwrap_or(&address.path).len());
    Ok(address)
}

pub(crate) fn check_topic(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_plain && (1..=249).contains(&name.len()) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::invalid(format!("{name:?} is no name for a Kafka topic"))
        .with_hint("a name has 1 to 249 letters, digits, dots, dashes and underscores"))
}
