//! What the builder and the URL say.

use std::path::PathBuf;

use super::subject;
use crate::source::kit::{Address, Secret};
use crate::sources::{Tls, UrlOptions};
use crate::{Error, Remedy, Result};

const FORM: &str = "nats[+tls]://HOST[:PORT][,HOST…]/STREAM[?subject=FILTER&subject=…]";
pub(super) const TLS_FIRST: &str = "tls_first";
const KEYS: [&str; 5] = ["user", "password", "token", "nkey", "creds"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Login {
    None,
    Password(String, Secret),
    Token(Secret),
    Nkey(Secret),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Settings {
    pub hosts: Vec<String>,
    pub stream: String,
    pub filters: Vec<String>,
    pub login: Login,
    pub tls: Option<Tls>,
    pub tls_first: bool,
}

impl Settings {
    pub fn new(hosts: Vec<String>, stream: String) -> Self {
        Self { hosts, stream, filters: Vec::new(), login: Login::None, tls: None, tls_first: false }
    }

    pub fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_settings("NATS", &[&KEYS, &Tls::KEYS, &[TLS_FIRST]])?;
        let address = Address::parse(url, FORM, &["subject"])?;
        let settings = Self {
            stream: address.path.trim_end_matches('/').into(),
            filters: address.query.values("subject").map(Into::into).collect(),
            login: login(&address, options)?,
            tls: Tls::from_options(options).or((address.scheme == "nats+tls").then(Tls::new)),
            tls_first: options
                .get(TLS_FIRST)
                .map_or(Ok(false), str::parse)
                .map_err(|_| Error::invalid("tls_first is true or false"))?,
            hosts: address.hosts,
        };
        settings.check().map(|()| settings)
    }

    /// A bad part is not repeated, since it may be a secret in the wrong place.
    pub fn check(&self) -> Result<()> {
        let is_barred = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
        let why = if !self.hosts.iter().all(|host| Address::host_and_port(host).is_some()) {
            "a NATS server is HOST or HOST:PORT"
        } else if !(1..=255).contains(&self.stream.len()) || self.stream.contains(is_barred) {
            "a NATS stream's name is 1 to 255 bytes, with no space and none of . * > / \\"
        } else if !self.filters.iter().all(|filter| subject::is_filter(filter)) {
            "a subject filter is words with dots between, where * is any word and a last > the rest"
        } else {
            return Ok(());
        };
        Err(Error::invalid(why).with_hint(format!("the URL's form is {FORM}")))
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "nats+tls" } else { "nats" };
        let user = match &self.login {
            Login::Password(user, _) => {
                format!("{}@", Address::escape_user(user))
            }
            _ => String::new(),
        };
        let (hosts, stream) = (self.hosts.join(","), Address::escape(&self.stream));
        let mut url = format!("{scheme}://{user}{hosts}/{stream}");
        for (index, filter) in self.filters.iter().enumerate() {
            url += if index == 0 { "?subject=" } else { "&subject=" };
            url += &Address::escape(filter);
        }
        url
    }
}

/// A setting wins over the URL.
fn login(address: &Address, options: &UrlOptions) -> Result<Login> {
    let [user, password, token, nkey, creds] = KEYS.map(|key| options.get(key));
    let mut others = [
        token.map(|token| Login::Token(Secret::new(token))),
        nkey.map(|seed| Login::Nkey(Secret::new(seed))),
        creds.map(|path| Login::File(path.into())),
    ]
    .into_iter()
    .flatten();
    if let Some(login) = others.next() {
        return match others.next().is_none() && user.or(password).is_none() {
            true => Ok(login),
            false => Err(Error::invalid("NATS takes one login: password, token, nkey or creds")),
        };
    }
    let password = password.map(Secret::new).or(address.password.clone());
    match (user.or(address.user.as_deref()), password) {
        (None, None) => Ok(Login::None),
        (Some(user), Some(password)) => Ok(Login::Password(user.into(), password)),
        // NATS's own clients read the word in `nats://WORD@host` as a token, so it must not be
        // stored as a user's name.
        (Some(token), None) if user.is_none() => Ok(Login::Token(Secret::new(token))),
        _ => Err(Error::invalid("a NATS user and password go together")
            .with_remedy(Remedy::configure(["user", "password"]))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_url_parses_back_and_holds_no_secret() {
        let url = "nats+tls://a%3A%2Fb:hunter2@h:1,[::1]/S%25?subject=a.*&subject=b%26.>";
        let settings = Settings::from_url(url, &UrlOptions::new()).unwrap();
        assert_eq!(settings.url(), url.replace(":hunter2", ""));
        let options = UrlOptions::new().set("password", "hunter2");
        assert_eq!(Settings::from_url(&settings.url(), &options).unwrap(), settings);
    }

    #[test]
    fn a_lone_word_before_the_host_is_a_token_and_is_not_stored() {
        let settings = Settings::from_url("nats://hunter2@h/S", &UrlOptions::new()).unwrap();
        assert_eq!(settings.login, Login::Token(Secret::new("hunter2")));
        assert_eq!(settings.url(), "nats://h/S");
    }
}
