//! Keeping secrets out of messages.

use std::fmt;

/// Parts of the names of settings whose values are never shown.
const SECRET: [&str; 7] = ["password", "passphrase", "secret", "jaas", ".pem", ".config", "token"];

/// A password or a token. It has no `Display`, and its `Debug` shows nothing of it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Hides a text.
    pub fn new(secret: impl Into<String>) -> Self {
        Self(secret.into())
    }

    /// The text, for the server alone.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A client's `text` with the values of secret `settings` hidden. A setting is secret if its name
/// says so, or if its value holds `password=`, as when two settings were run together.
pub fn redact(settings: &[(String, String)], text: &str) -> String {
    let is_secret =
        |key: &str| SECRET.iter().any(|part| key.contains(part)) && !key.ends_with(".file");
    let secrets = settings.iter().filter(|(key, value)| {
        (is_secret(key) && !value.is_empty()) || value.contains("password=")
    });
    secrets.fold(text.to_owned(), |text, (_, secret)| text.replace(secret, "[hidden]"))
}
