//! What the user said, and its URL.

use crate::source::kit::{Address, Secret};
use crate::sources::{Tls, UrlOptions};
use crate::{Error, Remedy, Result};

const FORM: &str = "pulsar[+ssl]://HOST[:PORT][,HOST…]/TENANT/NAMESPACE/TOPIC[?subscription=NAME]";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    pub hosts: String,
    /// `TENANT/NAMESPACE/TOPIC`.
    pub topic: String,
    pub login: Option<Login>,
    pub tls: Option<Tls>,
    pub subscription: Option<String>,
    pub reader_prefix: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Login {
    Token(Secret),
    TokenFile(std::path::PathBuf),
    Password(String, Secret),
}

impl Settings {
    pub fn new(hosts: String, topic: String) -> Self {
        let topic = topic.strip_prefix("persistent://").unwrap_or(&topic).into();
        Self {
            hosts,
            topic,
            login: None,
            tls: None,
            subscription: None,
            reader_prefix: "leftoff".into(),
        }
    }

    pub fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_settings(
            "Pulsar",
            &[&["token", "token_file", "user", "password", "reader_prefix"], &Tls::KEYS],
        )?;
        let address = Address::parse(url, FORM, &["subscription"])?;
        let tls = match (address.scheme == "pulsar+ssl", Tls::from_options(options)) {
            (true, tls) => Some(tls.unwrap_or_default()),
            (false, None) => None,
            (false, Some(_)) => return Err(Address::refuse("needs pulsar+ssl:// for TLS", FORM)),
        };
        let user = options.get("user").or(address.user.as_deref());
        let password = options.get("password").map(Secret::new).or(address.password.clone());
        let token = options.get("token").map(|token| Login::Token(Secret::new(token)));
        let token = token.or(options.get("token_file").map(|path| Login::TokenFile(path.into())));
        let login = match (token, user, password) {
            (None, None, None) => None,
            (Some(token), None, None) => Some(token),
            (None, Some(user), Some(password)) => Some(Login::Password(user.into(), password)),
            _ => {
                return Err(Error::invalid("a Pulsar login is a token, or a user and a password")
                    .with_remedy(Remedy::configure(["token"]))
                    .with_remedy(Remedy::configure(["user", "password"])));
            }
        };
        let subscription = address.query.value("subscription").map(Into::into);
        let plain = Self::new(address.hosts.join(","), address.path);
        let mut settings = Self { login, tls, subscription, ..plain };
        options.get("reader_prefix").inspect(|prefix| settings.reader_prefix = (*prefix).into());
        settings.check().map(|()| settings)
    }

    /// A bad value is not repeated, since it may be a secret in the wrong place.
    pub fn check(&self) -> Result<()> {
        let refuse = |why| Err(Error::invalid(why).with_hint(format!("the URL's form is {FORM}")));
        let is_name = |name: &str| !name.is_empty() && !name.chars().any(char::is_control);
        if !self.hosts.split(',').all(|host| Address::host_and_port(host).is_some()) {
            return refuse("a Pulsar broker's address is HOST[:PORT]");
        }
        if self.topic.split('/').count() != 3 || !self.topic.split('/').all(is_name) {
            return refuse("a Pulsar topic is TENANT/NAMESPACE/TOPIC, as in public/default/orders");
        }
        if !self.subscription.as_deref().is_none_or(is_name) {
            return refuse("a Pulsar subscription needs a name");
        }
        Ok(())
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "pulsar+ssl" } else { "pulsar" };
        let mut url = format!("{scheme}://{}/{}", self.hosts, Address::escape(&self.topic));
        if let Some(name) = &self.subscription {
            url += &format!("?subscription={}", Address::escape(name));
        }
        url
    }

    /// The name of the broker's authentication method, and what it is given.
    pub fn credentials(&self) -> Result<Option<(&'static str, Secret)>> {
        let has_certificate = self.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
        Ok(match &self.login {
            Some(Login::Token(token)) => Some(("token", token.clone())),
            Some(Login::TokenFile(path)) => {
                let unread =
                    |cause| Error::invalid("can't read the token's file").with_cause(cause);
                Some((
                    "token",
                    Secret::new(
                        std::fs::read_to_string(path)
                            .map_err(unread)?
                            .trim()
                            .trim_start_matches('\u{feff}'),
                    ),
                ))
            }
            Some(Login::Password(user, password)) => {
                Some(("basic", Secret::new(format!("{user}:{}", password.expose()))))
            }
            None => has_certificate.then(|| ("tls", Secret::new(""))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_url_is_the_same_source_without_its_login() {
        let stored = "pulsar+ssl://a:1,[::1]/t/n/odd%20%3F?subscription=a%26b";
        let given = stored.replace("://", "://me:hunter2@");
        let settings = Settings::from_url(&given, &UrlOptions::new()).unwrap();
        assert_eq!(settings.url(), stored);
        assert_eq!(settings.credentials().unwrap(), Some(("basic", Secret::new("me:hunter2"))));
        let again = Settings::from_url(stored, &UrlOptions::new()).unwrap();
        assert_eq!(again, Settings { login: None, ..settings });
    }

    #[test]
    fn a_bad_url_or_setting_is_refused_without_its_secret() {
        for (url, key, cause) in [
            ("pulsar://h/hunter2", "token", "TENANT/NAMESPACE/TOPIC"),
            ("pulsar://h/t//x", "token", "TENANT/NAMESPACE/TOPIC"),
            ("pulsar://h/t/n/x?subscription=", "token", "needs a name"),
            ("pulsar://h/t/n/x?token=hunter2", "token", "only subscription"),
            ("pulsar://me:hunter2@h/t/n/x", "token", "a token, or a user"),
            ("pulsar://h/t/n/x", "password", "a token, or a user"),
            ("pulsar://h/t/n/x", "ssl.ca.location", "pulsar+ssl://"),
            ("pulsar://h/t/n/x", "jwt", "no setting jwt"),
        ] {
            let error = Settings::from_url(url, &UrlOptions::new().set(key, "hunter2"));
            let text = format!("{:#}", error.unwrap_err());
            assert!(text.contains(cause) && !text.contains("hunter2"), "{url}: {text}");
        }
    }
}
