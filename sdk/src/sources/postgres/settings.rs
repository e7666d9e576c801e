//! Where to connect and what to read, to and from a URL.

use std::path::PathBuf;

use crate::sources::net::{Address, Secret};
use crate::sources::{Tls, UrlOptions};
use crate::{Error, Result};

const FORM: &str = "postgres://USER@HOST[:PORT]/DATABASE?publication=NAME&slot=NAME";
const KEYS: [&str; 6] = ["publication", "slot", "sslmode", "sslrootcert", "sslcert", "sslkey"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Settings {
    pub host: String,
    pub database: String,
    pub user: String,
    pub password: Option<Secret>,
    pub publication: String,
    pub slot: String,
    pub tls: Option<Tls>,
}

impl Settings {
    /// `usual_mode` is the environment's `sslmode`.
    pub fn from_url(url: &str, options: &UrlOptions, usual_mode: Option<String>) -> Result<Self> {
        options.allow_settings("Postgres", &[&["user", "password"], &Tls::KEYS])?;
        let address = Address::parse(url, FORM, &KEYS)?;
        let [host] = &address.hosts[..] else {
            return Err(Address::refuse("has several hosts, and a slot is on one", FORM));
        };
        let given = Tls::from_options(options).unwrap_or_default();
        let file = |key| address.value(key).map(PathBuf::from);
        let tls = Tls {
            ca: given.ca.or(file("sslrootcert").filter(|path| path.as_os_str() != "system")),
            certificate: given.certificate.or(file("sslcert")),
            key: given.key.or(file("sslkey")),
        };
        let has_tls = tls != Tls::new() || address.value("sslrootcert").is_some();
        let requires = |mode: &str| matches!(mode, "require" | "verify-ca" | "verify-full");
        let has_tls = match address.value("sslmode") {
            None => has_tls || usual_mode.is_some_and(|mode| requires(&mode)),
            Some(mode) if requires(mode) => true,
            Some("disable") if !has_tls => false,
            Some("disable") => return Err(Error::invalid("sslmode=disable takes no certificates")),
            Some(_) => {
                return Err(Error::invalid("the URL's sslmode must say whether to use TLS")
                    .with_hint("write sslmode=verify-full or sslmode=disable"));
            }
        };
        let settings = Self {
            host: host.clone(),
            database: address.path.clone(),
            user: options.get("user").or(address.user.as_deref()).unwrap_or_default().into(),
            password: options.get("password").map(Secret::new).or(address.password.clone()),
            publication: address.value("publication").unwrap_or_default().into(),
            slot: address.value("slot").unwrap_or_default().into(),
            tls: has_tls.then_some(tls),
        };
        settings.check().map(|()| settings)
    }

    /// A bad name is not repeated, since it may be a secret in the wrong place.
    pub fn check(&self) -> Result<()> {
        let bad = |why: String| Err(Error::invalid(why).with_hint(format!("the URL is {FORM}")));
        self.host_and_port()?;
        for (what, name) in [
            ("user", &self.user),
            ("database", &self.database),
            ("publication", &self.publication),
            ("slot", &self.slot),
        ] {
            if name.is_empty() {
                return bad(format!("the Postgres source needs a {what}"));
            }
            if name.len() > 63 || name.contains('\0') {
                return bad(format!(
                    "the name of a Postgres {what} has up to 63 bytes, and no NUL"
                ));
            }
        }
        match self.slot.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            true => Ok(()),
            false => bad("a slot's name has only lower-case letters, digits and _".into()),
        }
    }

    pub fn host_and_port(&self) -> Result<(&str, u16)> {
        let (host, port) = Address::host_and_port(&self.host)
            .ok_or_else(|| Error::invalid("a Postgres server's address is HOST or HOST:PORT"))?;
        Ok((host, port.unwrap_or(5432)))
    }

    /// Everything but the password.
    pub fn url(&self) -> String {
        let Self { host, slot, .. } = self;
        let user = Address::escape(&self.user).replace(':', "%3A").replace('/', "%2F");
        let [database, publication] =
            [&self.database, &self.publication].map(|n| Address::escape(n));
        let mut url =
            format!("postgres://{user}@{host}/{database}?publication={publication}&slot={slot}");
        if let Some(Tls { ca, certificate, key }) = &self.tls {
            url += "&sslmode=verify-full";
            for (name, path) in [("sslrootcert", ca), ("sslcert", certificate), ("sslkey", key)] {
                let Some(path) = path else { continue };
                let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
                url += &format!("&{name}={}", Address::escape(&path.to_string_lossy()));
            }
        }
        url
    }
}

/// That part of a stored URL. Another publication would pass over changes, and another slot would
/// take the snapshot again.
pub(super) fn publication_and_slot(url: &str) -> &str {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    query.split("&sslmode=").next().unwrap_or(query)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Settings> {
        Settings::from_url(url, &UrlOptions::new(), None)
    }

    #[test]
    fn the_stored_url_reads_back_as_all_but_the_password() {
        let url = "postgresql://a%3A%2F%40b:hunter2@[::1]:9/d%3Fb?publication=P%26&slot=s&sslrootcert=/c%20a";
        let settings = parse(url).unwrap();
        assert_eq!((&*settings.user, settings.host_and_port().unwrap()), ("a:/@b", ("::1", 9)));
        assert_eq!(settings.tls, Some(Tls::new().ca_file("/c a")));
        assert_eq!(parse(&settings.url()).unwrap(), Settings { password: None, ..settings });
    }

    #[test]
    fn tls_is_used_when_the_url_or_the_environment_requires_it() {
        let has_tls = |query: &str, usual: &str| {
            let url = format!("postgres://u@h/d?publication=p&slot=s{query}");
            Settings::from_url(&url, &UrlOptions::new(), Some(usual.into())).unwrap().tls.is_some()
        };
        assert!(has_tls("&sslmode=require", "disable") && has_tls("", "require"));
        assert!(has_tls("&sslrootcert=system", ""));
        assert!(!has_tls("&sslmode=disable", "require") && !has_tls("", "prefer"));
    }

    #[test]
    fn a_url_that_lacks_a_part_says_which() {
        for (url, cause) in [
            ("postgres://h/d?publication=p&slot=s", "needs a user"),
            ("postgres://u@h?publication=p&slot=s", "needs a database"),
            ("postgres://u@h/d?slot=s", "needs a publication"),
            ("postgres://u@h/d?publication=p", "needs a slot"),
            ("postgres://u@h/d?publication=p&slot=A-b", "lower-case"),
            ("postgres://u@h,i/d?publication=p&slot=s", "several hosts"),
            ("postgres://u@h/d?publication=p&slot=s&sslmode=prefer", "sslmode"),
            ("postgres://u@h/d?publication=p&slot=s&sslmode=disable&sslcert=c", "no certificates"),
        ] {
            let error = parse(url).unwrap_err();
            assert!(error.to_string().contains(cause), "{url}: {error}");
        }
    }
}
