//! Tokens for `sasl.mechanism=OAUTHBEARER`.

use std::process::{Command, Stdio};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::source::kit::Secret;
use crate::{Error, Remedy, Result, Timestamp};

/// These are leftoff's own settings, which librdkafka must not see.
pub(crate) const TOKEN_KEYS: [&str; 2] =
    ["sasl.oauthbearer.token.file", "sasl.oauthbearer.token.command"];
/// The longest lifetime reported for a token. librdkafka asks for a new token after four fifths of
/// the lifetime.
const LONGEST_LIFE_MS: i64 = 300_000;

/// Gives a fresh token at each call, and may block.
#[derive(Clone)]
pub(crate) struct Tokens(pub Arc<dyn Fn() -> Result<String> + Send + Sync>);

pub(crate) struct Token {
    pub value: Secret,
    pub expiry_ms: i64,
}

impl Tokens {
    /// The token provider that was `given` in code, or else the file or command that the settings
    /// name. `None` unless the mechanism is OAUTHBEARER.
    pub fn of(settings: &[(String, String)], given: Option<&Self>) -> Result<Option<Self>> {
        let last =
            |keys: &[&str]| settings.iter().rfind(|(key, _)| keys.contains(&&**key)).cloned();
        let mechanism = last(&["sasl.mechanism", "sasl.mechanisms"]);
        if !mechanism.is_some_and(|(_, name)| name.eq_ignore_ascii_case("OAUTHBEARER")) {
            return Ok(None);
        }
        match (given, last(&TOKEN_KEYS)) {
            (Some(given), _) => Ok(Some(given.clone())),
            (None, Some((key, value))) => Ok(Some(Self(Arc::new(move || fetch(&key, &value))))),
            (None, None) => Err(Error::invalid(
                "OAUTHBEARER needs a token, and leftoff has no OIDC client to get one",
            )
            .with_remedy(Remedy::configure([TOKEN_KEYS[0]]))
            .with_remedy(Remedy::configure([TOKEN_KEYS[1]]))),
        }
    }

    pub fn next(&self) -> Result<Token> {
        let value = self.0()?.trim().trim_start_matches('\u{feff}').to_owned();
        let latest = Timestamp::now().as_millisecond() + LONGEST_LIFE_MS;
        let expiry_ms = expiry_ms(&value).map_or(latest, |expiry| expiry.min(latest));
        Ok(Token { value: Secret::new(value), expiry_ms })
    }
}

/// Reads the token file or runs the token command. An error leaves out `value`, which may be a
/// token given there by mistake.
fn fetch(key: &str, value: &str) -> Result<String> {
    let failed = || Error::invalid(format!("can't get a token from {key}"));
    if key == TOKEN_KEYS[0] {
        return std::fs::read_to_string(value).map_err(|cause| failed().with_cause(cause));
    }
    let output = Command::new("sh")
        .args(["-c", "--", value])
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output();
    match output.map_err(|cause| failed().with_cause(cause))? {
        output if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        output => Err(failed().with_cause(output.status.to_string())),
    }
}

/// When the token expires, if it is a JSON web token with an `exp` claim.
fn expiry_ms(token: &str) -> Option<i64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()?;
    Some((seconds * 1000.0) as i64)
}
