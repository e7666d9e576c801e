//! `scheme://[user[:password]@]host[:port][,host…][/path][?key=value&…]`.
//!
//! The `url` crate reads these otherwise than people mean them: it takes one host, cuts an MQTT
//! filter at its `#`, and removes `..` from an S3 prefix.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Secret;
use crate::{Error, Result};

/// A source's URL in parts, with its `%` escapes undone.
#[derive(Clone, Debug)]
pub(in crate::sources) struct Address {
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// As written, with ports and the brackets of an IPv6 address. At least one.
    pub hosts: Vec<String>,
    /// Without its first slash.
    pub path: String,
    query: Vec<(String, String)>,
}

impl Address {
    /// Reads a URL whose query may hold `keys`. `form` shows the right way in an error, which
    /// repeats nothing of `url`: any part of a mistyped one may be a password.
    pub fn parse(url: &str, form: &str, keys: &[&str]) -> Result<Self> {
        let bad = |why: &str| Self::refuse(why, form);
        let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
            Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
            _ => Err(bad("has a bad % escape")),
        };
        let (scheme, rest) = url.split_once("://").ok_or_else(|| bad("lacks its ://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Else a password with a slash in it could pass for a port and a path, and be stored.
        if path.contains('@') || query.contains('@') {
            return Err(bad("has an @ after a / or ?; write / as %2F, ? as %3F and @ as %40"));
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').map_or((login, None), |(u, p)| (u, Some(p)));
        if !hosts.split(',').all(|host| Self::host_and_port(host).is_some()) {
            return Err(bad("has a bad host or port"));
        }
        let mut pairs = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((key, value)) = pair.split_once('=').filter(|(key, _)| keys.contains(key))
            else {
                return Err(match keys {
                    [] => bad("takes nothing after a ?"),
                    _ => bad(&format!("takes only {} after its ?", keys.join(", "))),
                });
            };
            pairs.push((key.to_owned(), decode(value)?));
        }
        Ok(Self {
            scheme: scheme.into(),
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: password.map(decode).transpose()?.map(Secret),
            hosts: hosts.split(',').map(Into::into).collect(),
            path: decode(path)?,
            query: pairs,
        })
    }

    /// The error for a URL that `why`.
    pub fn refuse(why: &str, form: &str) -> Error {
        Error::invalid(format!("the URL {why}")).with_hint(format!("its form is {form}"))
    }

    /// Every value that the query gives `key`.
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.query.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The last value that the query gives `key`.
    pub fn value<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.values(key).last()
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
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte);
        (!host.is_empty() && host.bytes().all(allowed)).then_some((host, port))
    }

    /// `text` as [`parse`](Self::parse) reads it back from a path or a query's value.
    pub fn escape(text: &str) -> String {
        const MARKS: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'&').add(b'?').add(b'@');
        utf8_percent_encode(text, MARKS).to_string()
    }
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
        assert_eq!(Vec::from_iter(address.values("k")), ["1", odd]);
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
