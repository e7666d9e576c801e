//! `scheme://[user[:password]@]host[:port][,host…][/path][?key=value&…]`.
//!
//! The `url` crate reads these otherwise than people mean them: it takes one host, cuts an MQTT
//! filter at its `#`, and removes `..` from an S3 prefix.

use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Secret;
use crate::{Error, Result};

/// A URL in parts, with its `%` escapes undone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Address {
    /// What comes before `://`.
    pub scheme: String,
    /// The name before the `@`, unless it is empty.
    pub user: Option<String>,
    /// What follows the user and a colon.
    pub password: Option<Secret>,
    /// As written, with ports and the brackets of an IPv6 address. At least one.
    pub hosts: Vec<String>,
    /// Without its first slash.
    pub path: String,
    /// What follows the `?`.
    pub query: Query,
}

/// The `key=value` pairs of a URL.
#[derive(Clone, Debug)]
pub struct Query(Vec<(String, String)>);

fn decode(text: &str, form: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Address::refuse("has a bad % escape", form)),
    }
}

impl Query {
    /// Reads a query that may hold `keys`. See [`Address::parse`] for `form`.
    pub fn parse(query: &str, form: &str, keys: &[&str]) -> Result<Self> {
        let read = |pair: &str| match pair.split_once('=').filter(|(key, _)| keys.contains(key)) {
            Some((key, value)) => Ok((key.to_owned(), decode(value, form)?)),
            None if keys.is_empty() => Err(Address::refuse("takes nothing after a ?", form)),
            None => {
                Err(Address::refuse(&format!("takes only {} after its ?", keys.join(", ")), form))
            }
        };
        query.split('&').filter(|pair| !pair.is_empty()).map(read).collect::<Result<_>>().map(Self)
    }

    /// Every value that it gives `key`.
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The last value that it gives `key`.
    pub fn value<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.values(key).last()
    }

    /// The value that it gives `key`, or an error if there are two.
    pub fn only<'a>(&'a self, key: &'a str) -> Result<Option<&'a str>> {
        match self.values(key).count() {
            0 | 1 => Ok(self.value(key)),
            _ => Err(Error::invalid(format!("the URL takes only one {key}"))),
        }
    }
}

impl Address {
    /// Reads a URL whose query may hold `keys`. `form` shows the right way in an error, which
    /// repeats nothing of `url`: any part of a mistyped one may be a password.
    pub fn parse(url: &str, form: &str, keys: &[&str]) -> Result<Self> {
        let bad = |why: &str| Self::refuse(why, form);
        let decode = |text: &str| decode(text, form);
        let (scheme, rest) = url.split_once("://").ok_or_else(|| bad("lacks its ://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Without this check, a password with a slash could pass for a port and a path, and be
        // stored.
        if path.contains('@') || query.contains('@') {
            return Err(bad("has an @ after a / or ?; write / as %2F, ? as %3F and @ as %40"));
        }
        if path.to_ascii_lowercase().contains("password=") {
            return Err(bad("has a password in its path; if that is a name, write its = as %3D"));
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').map_or((login, None), |(u, p)| (u, Some(p)));
        let hosts = Vec::from_iter(hosts.split(',').map(|host| host.trim().to_owned()));
        if !hosts.iter().all(|host| Self::host_and_port(host).is_some()) {
            return Err(bad("has a bad host or port"));
        }
        Ok(Self {
            query: Query::parse(query, form, keys)?,
            scheme: scheme.into(),
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: password.map(decode).transpose()?.map(Secret::new),
            hosts,
            path: decode(path)?,
        })
    }

    /// The error for a bad URL. `why` ends the sentence "the URL …", and `form` shows the right
    /// way.
    pub fn refuse(why: &str, form: &str) -> Error {
        Error::invalid(format!("the URL {why}")).with_hint(format!("its form is {form}"))
    }

    /// The parts of `host[:port]`, the host without brackets; or `None` if it is no such thing.
    pub fn host_and_port(text: &str) -> Option<(&str, Option<u16>)> {
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']')?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let port = match port {
            "" => None,
            _ => Some(port.strip_prefix(':')?.parse().ok().filter(|port| *port > 0)?),
        };
        let marks: &[u8] = if text.starts_with('[') { b"-._:%" } else { b"-._" };
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || marks.contains(&byte);
        (!host.is_empty() && host.bytes().all(allowed)).then_some((host, port))
    }

    /// Escapes `text` for a path or a query's value, so that [`parse`](Self::parse) reads it back
    /// unchanged.
    pub fn escape(text: &str) -> String {
        const MARKS: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'&').add(b'?').add(b'@');
        let text = utf8_percent_encode(text, MARKS).to_string();
        if text.to_ascii_lowercase().contains("password=") {
            text.replace('=', "%3D")
        } else {
            text
        }
    }

    /// Escapes a user's name for the login of a URL.
    pub fn escape_user(user: &str) -> String {
        Self::escape(user).replace(':', "%3A").replace('/', "%2F")
    }
}

/// What follows the hosts in a URL that a source gave to be stored.
pub fn after_hosts(url: &str) -> &str {
    url.splitn(4, '/').nth(3).unwrap_or_default()
}

/// Refuses a path that looks like a server's address in an unsupported form. Errors about a file
/// show its path, and such an address may hold a password.
pub fn check_is_path(path: &Path) -> Result<()> {
    let text = path.to_string_lossy().to_ascii_lowercase();
    let has_login = text.split('/').any(|part| part.contains('@') && part.contains(':'));
    let is_address =
        has_login || ["://", "password=", "pwd="].iter().any(|mark| text.contains(mark));
    if !is_address || path.exists() {
        return Ok(());
    }
    Err(Error::invalid("a path looks like a server's address, so it is not shown").with_hint(
        "write a URL with no jdbc: before it and no quotes inside it, such as \
         postgres://USER@HOST/DATABASE?publication=NAME&slot=NAME; or put file: before a path",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_comes_apart_with_its_escapes_undone() {
        let odd = "a/../é %&?@#";
        let escaped = Address::escape(odd);
        let url = format!("x://me:p%2F@ss@a:1,[::1]:2,b/{escaped}?k=1&k={escaped}");
        let address = Address::parse(&url, "", &["k"]).unwrap();
        assert_eq!(address.user.as_deref(), Some("me"));
        assert_eq!(address.password, Some(Secret::new("p/@ss")));
        assert_eq!(address.hosts, ["a:1", "[::1]:2", "b"]);
        assert_eq!(Address::host_and_port(&address.hosts[1]), Some(("::1", Some(2))));
        assert_eq!(address.path, odd);
        assert_eq!(Vec::from_iter(address.query.values("k")), ["1", odd]);
        assert!(!format!("{address:?}").contains("@ss"));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for (url, cause) in [
            ("x:hunter2", "://"),
            ("x:///a", "host or port"),
            ("x://me:hunter2/a", "host or port"),
            ("x://h:99999/a", "host or port"),
            ("x://me:1/hunter2@h/a", "%2F"),
            ("x://me:1?k=hunter2@h/a", "%3F"),
            ("x://h/a?password=hunter2", "only k"),
            ("x://me:hunter2%FF@h/a", "escape"),
        ] {
            let text = format!("{:#}", Address::parse(url, "x://host", &["k"]).unwrap_err());
            assert!(text.contains(cause) && !text.contains("hunter2"), "{url}: {text}");
        }
    }
}
