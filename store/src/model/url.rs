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

/// Finds `scheme://user:password@` and `?password=`. A file's path is no such URL.
fn has_password(url: &str) -> bool {
    let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.contains([':', '/']))
    else {
        return false;
    };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let authority = place.split_once('/').map_or(place, |(authority, _)| authority);
    authority.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'))
        || query.split('&').any(|pair| pair.starts_with("password="))
}

#[cfg(test)]
mod tests {
    use super::has_password;

    #[test]
    fn a_password_is_told_from_ports_users_and_paths() {
        for url in ["x://u:p@h/d", "x://:p@h", "x://u:p@ss@h:1", "x://h/d?slot=s&password=p"] {
            assert!(has_password(url), "{url}");
        }
        for url in ["x://u@h:1,[::1]:2/d", "x://h:1/a:b@c", "x://h:1?k=a@b", "file:/x://u:p@h"] {
            assert!(!has_password(url), "{url}");
        }
    }
}
