//! Finding a password where `psql` would.

use std::io::Read;
use std::path::PathBuf;

use super::settings::{Settings, host_and_port};
use crate::source::kit::Secret;
use crate::{Error, Remedy, Result};

const MOST_FILE_BYTES: u64 = 1 << 20;

pub(super) fn find(settings: &Settings, host: &str) -> Result<Secret> {
    let variable = || std::env::var("PGPASSWORD").ok().filter(|text| !text.is_empty());
    if let Some(password) = settings.password.clone().or_else(|| variable().map(Secret::new)) {
        return Ok(password);
    }
    let (host, port) = host_and_port(host)?;
    let wanted = [host, &port.to_string(), &settings.database, &settings.user];
    look_up(&password_file()?, wanted).ok_or_else(|| {
        Error::invalid(format!("Postgres wants a password for {:?}", settings.user))
            .with_hint("give it in PGPASSWORD or ~/.pgpass")
            .with_remedy(Remedy::configure(["password"]))
    })
}

/// Empty if there is none.
fn password_file() -> Result<String> {
    let usual = || Some(std::env::home_dir()?.join(".pgpass"));
    let path = std::env::var_os("PGPASSFILE").map(PathBuf::from).or_else(usual);
    let Some(path) = path.filter(|path| path.is_file()) else { return Ok(String::new()) };
    let shown = path.display();
    let unreadable = |cause| Error::invalid(format!("can't read {shown}")).with_cause(cause);
    let file = std::fs::File::open(&path).map_err(unreadable)?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata().map_err(unreadable)?) & 0o077 != 0 {
        return Err(Error::invalid(format!("other users have access to {shown}"))
            .with_hint(format!("chmod 600 {shown}")));
    }
    let mut bytes = Vec::new();
    file.take(MOST_FILE_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The password on the first line of `host:port:database:user:password` that matches.
fn look_up(file: &str, wanted: [&str; 4]) -> Option<Secret> {
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut chars) = (vec![String::new()], line.chars());
        while let Some(char) = chars.next() {
            match char {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.push(chars.next().unwrap_or(char)),
                _ => fields.last_mut()?.push(char),
            }
        }
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.get(4).filter(|_| fits).map(Secret::new)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let file = "#h:1:d:u:no\nh:1\nh:2:d:u:no\n\\:\\:1:*:d:u:a\\:b\\\\\r\n*:*:*:u:any\n";
        assert_eq!(look_up(file, ["::1", "1", "d", "u"]), Some(Secret::new("a:b\\")));
        assert_eq!(look_up(file, ["h", "1", "d", "u"]), Some(Secret::new("any")));
        assert_eq!(look_up(file, ["h", "1", "d", "v"]), None);
    }
}
