//! Where to connect and what to read, to and from a URL.

use std::path::PathBuf;
use std::time::Duration;

use crate::source::kit::{Address, Peer, Secret, Tls, Trust};
use crate::sources::UrlOptions;
use crate::{Error, Result};

const FORM: &str = "postgres://USER@HOST[:PORT][,HOST…]/DATABASE?publication=NAME&slot=NAME";
const KEYS: [&str; 7] =
    ["publication", "slot", "adopt_slot", "sslmode", "sslrootcert", "sslcert", "sslkey"];
/// These have libpq's meanings, and are stored as they are given.
const EXTRA_KEYS: [&str; 4] =
    ["application_name", "connect_timeout", "options", "target_session_attrs"];
const TARGETS: [&str; 6] =
    ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Encryption {
    Disable,
    /// TLS only if the server refuses a login without it.
    Allow,
    /// TLS unless the server refuses a login with it.
    Prefer,
    Require,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    /// The hosts, separated by commas.
    pub hosts: String,
    pub database: String,
    pub user: String,
    pub password: Option<Secret>,
    pub publication: String,
    pub slot: String,
    pub adopts_slot: bool,
    pub encryption: Encryption,
    pub tls: Tls,
    extras: Vec<(&'static str, String)>,
    pub peer: Peer,
}

pub(super) fn host_and_port(host: &str) -> Result<(&str, u16)> {
    let (host, port) = Address::host_and_port(host)
        .ok_or_else(|| Error::invalid("a Postgres server's address is HOST or HOST:PORT"))?;
    Ok((host, port.unwrap_or(5432)))
}

impl Settings {
    pub fn new(hosts: String, database: String) -> Self {
        let (user, password, publication, slot, adopts_slot, extras) = Default::default();
        let (encryption, mut tls, peer) = (Encryption::Prefer, Tls::new(), Peer::new("Postgres"));
        tls.trust = Trust::Anyone;
        Self {
            hosts,
            database,
            user,
            password,
            publication,
            slot,
            adopts_slot,
            encryption,
            tls,
            extras,
            peer,
        }
    }

    /// `variable` looks up an environment variable, such as `PGSSLMODE`.
    pub fn from_url(
        url: &str,
        options: &UrlOptions,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        options.allow_settings("Postgres", &[&["user", "password"], &Tls::KEYS])?;
        let Address { user, password, hosts, path, query, .. } =
            Address::parse(url, FORM, &[&KEYS[..], &EXTRA_KEYS].concat())?;
        let mut tls = Tls::from_options(options).unwrap_or_default();
        let file = |key| query.value(key).map(PathBuf::from);
        (tls.ca, tls.certificate, tls.key) = (
            tls.ca.or(file("sslrootcert")),
            tls.certificate.or(file("sslcert")),
            tls.key.or(file("sslkey")),
        );
        let (has_files, variable) =
            (tls != Tls::new(), |name| variable(name).filter(|text| !text.is_empty()));
        tls.ca = tls.ca.or_else(|| variable("PGSSLROOTCERT").map(Into::into));
        let has_root = tls.ca.is_some();
        let trusts_system = tls.ca.take_if(|path| path.as_os_str() == "system").is_some();
        let mode = query.value("sslmode").map(String::from);
        // With certificate files and no `sslmode`, verify in full: whoever names a certificate
        // means it to be checked.
        let mode = mode
            .or((has_files || trusts_system).then(|| "verify-full".into()))
            .or_else(|| variable("PGSSLMODE"));
        let any_name = if has_root { Trust::Authority } else { Trust::Anyone };
        let encryption;
        (encryption, tls.trust) = match mode.as_deref().unwrap_or("prefer") {
            "disable" if has_files => {
                return Err(Error::invalid("sslmode=disable takes no certificates"));
            }
            "disable" => (Encryption::Disable, any_name),
            // The system's authorities sign for anyone who owns a domain, so trusting them means
            // nothing unless the host's name is checked too.
            "allow" | "prefer" | "require" | "verify-ca" if trusts_system => {
                (Encryption::Require, Trust::Name)
            }
            "allow" => (Encryption::Allow, any_name),
            "prefer" => (Encryption::Prefer, any_name),
            "require" => (Encryption::Require, any_name),
            "verify-ca" if has_root => (Encryption::Require, Trust::Authority),
            "verify-ca" | "verify-full" => (Encryption::Require, Trust::Name),
            _ => {
                return Err(Error::invalid("sslmode, or else PGSSLMODE, is none that libpq has")
                    .with_hint("write disable, allow, prefer, require, verify-ca or verify-full"));
            }
        };
        let adopts_slot = query.value("adopt_slot").map_or(Ok(false), str::parse);
        let settings = Self {
            user: options.get("user").or(user.as_deref()).unwrap_or_default().into(),
            password: options.get("password").map(Secret::new).or(password),
            publication: query.value("publication").unwrap_or_default().into(),
            slot: query.value("slot").unwrap_or_default().into(),
            adopts_slot: adopts_slot.map_err(|_| Error::invalid("adopt_slot is true or false"))?,
            encryption,
            tls,
            extras: EXTRA_KEYS
                .iter()
                .filter_map(|key| Some((*key, query.value(key)?.into())))
                .collect(),
            ..Self::new(hosts.join(","), path)
        };
        settings.check().map(|()| settings)
    }

    pub fn extra(&self, key: &str) -> Option<&str> {
        self.extras.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }

    pub fn application_name(&self) -> &str {
        self.extra("application_name").unwrap_or("leftoff")
    }

    pub fn target(&self) -> &str {
        self.extra("target_session_attrs").unwrap_or("any")
    }

    /// The time allowed to connect to each host. As in libpq, zero or less is no limit.
    pub fn patience(&self) -> Duration {
        let seconds = self.extra("connect_timeout").and_then(|text| text.parse::<i32>().ok());
        seconds.map_or(PATIENCE, |s| Duration::from_secs(if s > 0 { s } else { i32::MAX } as u64))
    }

    /// A bad name is not repeated, since it may be a secret in the wrong place.
    pub fn check(&self) -> Result<()> {
        let bad = |why: String| Err(Error::invalid(why).with_hint(format!("the URL is {FORM}")));
        self.hosts.split(',').try_for_each(|host| host_and_port(host).map(drop))?;
        if !TARGETS.contains(&self.target()) {
            return bad(format!("target_session_attrs is one of {}", TARGETS.join(", ")));
        }
        if self.extra("connect_timeout").is_some_and(|text| text.parse::<i32>().is_err()) {
            return bad("connect_timeout is a whole number of seconds".into());
        }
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

    /// The URL to store. It leaves out the password, and `adopt_slot`, which is for one start only.
    pub fn url(&self) -> String {
        let (Self { hosts, slot, tls, .. }, user) = (self, Address::escape_user(&self.user));
        let [database, publication] =
            [&self.database, &self.publication].map(|n| Address::escape(n));
        let mode = match (self.encryption, tls.trust) {
            (Encryption::Disable, _) => Some("disable"),
            (Encryption::Allow, _) => Some("allow"),
            (Encryption::Prefer, _) => (tls.ca.is_some() || tls.key.is_some()).then_some("prefer"),
            (Encryption::Require, Trust::Anyone) => Some("require"),
            (Encryption::Require, Trust::Authority) => Some("verify-ca"),
            (Encryption::Require, Trust::Name) => Some("verify-full"),
        };
        let files = [("sslrootcert", &tls.ca), ("sslcert", &tls.certificate), ("sslkey", &tls.key)];
        let files = files
            .into_iter()
            .filter(|_| self.encryption != Encryption::Disable)
            .filter_map(|(key, path)| {
                Some((
                    key,
                    std::path::absolute(path.as_ref()?).ok()?.to_string_lossy().into_owned(),
                ))
            });
        let pairs = mode
            .map(|mode| ("sslmode", mode.into()))
            .into_iter()
            .chain(files)
            .chain(self.extras.clone());
        let rest = String::from_iter(
            pairs.map(|(key, value)| format!("&{key}={}", Address::escape(&value))),
        );
        format!("postgres://{user}@{hosts}/{database}?publication={publication}&slot={slot}{rest}")
    }
}

/// The part of a stored URL that checkpoints are bound to. Another publication would skip changes,
/// and another slot would take the snapshot again.
pub(super) fn publication_and_slot(url: &str) -> &str {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    &query[..query.match_indices('&').nth(1).map_or(query.len(), |(end, _)| end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Settings> {
        Settings::from_url(url, &UrlOptions::new(), |_| None)
    }

    #[test]
    fn the_stored_url_reads_back_as_all_but_the_password() {
        let url = "postgres://a%3A%2F%40b:hunter2@[::1]:9,h/d%3Fb?publication=P%26&slot=s&sslmode=verify-ca&sslrootcert=/c%20a&options=-c%20a=b";
        let settings = parse(url).unwrap();
        assert_eq!((&*settings.user, settings.extra("options")), ("a:/@b", Some("-c a=b")));
        assert_eq!(settings.url(), url.replace(":hunter2", ""));
        assert_eq!(publication_and_slot(url), "publication=P%26&slot=s");
    }

    #[test]
    fn sslmode_has_libpq_s_meanings() {
        use Encryption::*;
        for (query, usual, expected) in [
            ("", "", Some((Prefer, Trust::Anyone))),
            ("", "allow", Some((Allow, Trust::Anyone))),
            ("", "verify_full", None),
            ("&sslmode=require", "disable", Some((Require, Trust::Anyone))),
            ("&sslmode=require&sslrootcert=ca", "", Some((Require, Trust::Authority))),
            ("&sslmode=verify-ca&sslrootcert=ca", "", Some((Require, Trust::Authority))),
            ("&sslmode=verify-ca", "", Some((Require, Trust::Name))),
            ("&sslmode=require&sslrootcert=system", "", Some((Require, Trust::Name))),
            ("&sslrootcert=ca", "prefer", Some((Require, Trust::Name))),
            ("&sslmode=disable", "require", Some((Disable, Trust::Anyone))),
        ] {
            let url = format!("postgres://u@h/d?publication=p&slot=s{query}");
            let variable = |name: &str| (name == "PGSSLMODE").then(|| usual.into());
            let settings = Settings::from_url(&url, &UrlOptions::new(), variable).ok();
            assert_eq!(
                settings.map(|it| (it.encryption, it.tls.trust)),
                expected,
                "{query} {usual}"
            );
        }
    }

    #[test]
    fn a_url_that_lacks_a_part_says_which() {
        for (url, cause) in [
            ("postgres://h/d?publication=p&slot=s", "needs a user"),
            ("postgres://u@h?publication=p&slot=s", "needs a database"),
            ("postgres://u@h/d?slot=s", "needs a publication"),
            ("postgres://u@h/d?publication=p", "needs a slot"),
            ("postgres://u@h/d?publication=p&slot=A-b", "lower-case"),
            ("postgres://u@h/d?publication=p&slot=s&target_session_attrs=rw", "read-write"),
            ("postgres://u@h/d?publication=p&slot=s&sslmode=on", "sslmode"),
            ("postgres://u@h/d?publication=p&slot=s&sslmode=disable&sslcert=c", "no certificates"),
        ] {
            let error = parse(url).unwrap_err();
            assert!(error.to_string().contains(cause), "{url}: {error}");
        }
    }
}
