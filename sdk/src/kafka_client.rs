//! What the Kafka source and the Kafka sink share: addresses, names and secrets.

use crate::{Error, Remedy, Result};

/// Parts of the names of settings whose values are never shown.
const SECRET: [&str; 7] = ["password", "passphrase", "secret", "jaas", ".pem", ".config", "token"];

/// `text` without the secrets among a client's settings.
pub(crate) fn redact(settings: &[(String, String)], text: &str) -> String {
    let is_secret = |key: &str| SECRET.iter().any(|part| key.contains(part));
    let secrets = settings.iter().filter(|(key, value)| is_secret(key) && !value.is_empty());
    secrets.fold(text.to_owned(), |text, (_, secret)| text.replace(secret, "[hidden]"))
}

// The list is not repeated in an error, as it may hold a login.
pub(crate) fn check_brokers(brokers: &str) -> Result<()> {
    if brokers.contains('@') {
        return Err(Error::invalid("a Kafka address can't hold a login, as the store keeps it")
            .with_remedy(Remedy::configure(["sasl.username", "sasl.password"])));
    }
    let is_address = |address: &str| {
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => (host, port),
            _ => (address, "9092"),
        };
        let (name, marks) = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ipv6) => (ipv6, ":.%"),
            None => (host, "-._"),
        };
        !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
            && port.parse::<std::num::NonZeroU16>().is_ok()
    };
    match brokers.split(',').all(is_address) {
        true => Ok(()),
        false => Err(Error::invalid("the Kafka brokers are not a list of host:port")
            .with_hint("for example kafka://one:9092,two:9092/orders")),
    }
}

pub(crate) fn check_topic(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_plain && (1..=249).contains(&name.len()) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::invalid(format!("{name:?} is no name for a Kafka topic"))
        .with_hint("a name has 1 to 249 letters, digits, dots, dashes and underscores"))
}
