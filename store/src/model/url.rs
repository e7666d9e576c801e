//! What a source's stored URL may hold.

use crate::{Error, Result, limits};

/// A stored URL goes into every dump and some errors, so a password in it is refused.
pub(crate) fn check_url(url: &str) -> Result<()> {
    limits::check("a URL", url.len(), limits::TEXT_BYTES)?;
    if has_password(url) {
        return Err(Error::invalid("the source's URL holds a password, and a store keeps none")
            .with_hint("take it out of the URL, and give it as a client setting"));
    }
    Ok(())
}

/// Looks in the usual places: `user:password@`, and a query key such as `sasl.password`.
fn has_password(url: &str) -> bool {
    let in_address = |address: &str| {
        let (authority, tail) = address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        // A `/` or `?` in a password ends the authority early, so the start of the password looks
        // like a port that is not a number.
        let is_no_port =
            |(_, port): (_, &str)| !port.ends_with(']') && port.parse::<u16>().is_err();
        login.contains(':')
            || (tail.contains('@') && hosts.rsplit_once(':').is_some_and(is_no_port))
    };
    let in_query = |(_, query): (_, &str)| {
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.any(|(key, _)| key.to_ascii_lowercase().ends_with("password"))
    };
    // A file's path may hold anything.
    !url.starts_with("file:")
        && (url.split("://").skip(1).any(in_address) || url.split_once('?').is_some_and(in_query))
}

#[cfg(test)]
mod tests {
    use super::has_password;

    #[test]
    fn a_password_is_told_from_ports_users_and_paths() {
        let logins = ["u:p@h/d", ":p@h", "u:p@ss@h:1", "u:p/q@h", "u:p?q@h", "a:1,x://u:p@b:2/s"];
        let queries = ["h/d?slot=s&password=p", "h/t?sasl.password=p", "h?Password=p"];
        for address in logins.iter().chain(&queries) {
            assert!(has_password(&format!("x://{address}")), "{address}");
        }
        let hosts = ["x://u@h:1,[::1]:2/d", "x://[::1]/a@b", "x://example.com:project/s"];
        let paths = ["x://h:1/a:b@c", "x://h:1?k=a@b&v=password=", "file:/x://u:p@h?password=p"];
        for url in hosts.iter().chain(&paths) {
            assert!(!has_password(url), "{url}");
        }
    }
}
