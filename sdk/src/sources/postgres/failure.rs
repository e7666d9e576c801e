//! What the server's errors mean for the caller.

use super::pgoutput::Fields;
use crate::{Error, ErrorKind};

pub(super) const NO_ENTRY_HINT: &str = "check the user, sslmode and the server's pg_hba.conf";

pub(super) fn unreachable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unreachable, message)
}

pub(super) fn garbled() -> Error {
    Error::invalid("the server's answer is not in Postgres's protocol")
        .with_hint("check the host and port, and connect to Postgres itself, not to a pooler")
}

/// The error that an `ErrorResponse` stands for.
pub(super) fn from_server(fields: Fields) -> Error {
    let (code, message, hint) = read(fields);
    explain(&code, &message, hint)
}

/// The error for a warning that the stream is skipping changes made while its publication did not
/// exist. From version 18 on the server only warns of that. Older servers fail, and so does
/// leftoff.
pub(super) fn from_stream_notice(fields: Fields) -> Option<Error> {
    let (code, message, _) = read(fields);
    (code == "55000").then(|| explain("42704", &message, None))
}

fn read(mut fields: Fields) -> (String, String, Option<String>) {
    let (mut code, mut message, mut hint) = (String::new(), String::new(), None);
    while let (Ok(tag @ 1..), Ok(bytes)) = (fields.u8(), fields.until_nul()) {
        // Before the login has succeeded, the text is in the server's own encoding.
        let text = String::from_utf8_lossy(&bytes).into_owned();
        match tag {
            b'C' => code = text,
            b'M' => message = text,
            b'H' => hint = Some(text),
            _ => {}
        }
    }
    (code, message, hint)
}

fn explain(code: &str, message: &str, hint: Option<String>) -> Error {
    let (kind, way_out) = meaning(code);
    let error = Error::new(kind, format!("Postgres says: {message}"));
    way_out.map(String::from).or(hint).into_iter().fold(error, Error::with_hint)
}

fn meaning(code: &str) -> (ErrorKind, Option<&'static str>) {
    use ErrorKind::{InvalidInput, NotFound, Unreachable};
    match code {
        "28P01" => (InvalidInput, Some("check the user and the password")),
        "28000" => (InvalidInput, Some(NO_ENTRY_HINT)),
        "3D000" => (NotFound, Some("check the database's name in the URL")),
        "42501" => (
            InvalidInput,
            Some("the user needs REPLICATION, and SELECT on every row of the published tables"),
        ),
        "42704" => (
            NotFound,
            Some(
                "check the URL; if a publication is newer than the checkpoint, a reset moves past that",
            ),
        ),
        "22P02" => (
            InvalidInput,
            Some(
                "if a key's type changed during the snapshot, a reset to the earliest takes a new one",
            ),
        ),
        "22021" => {
            (InvalidInput, Some("a published value is not UTF-8: mend it, and reset past it"))
        }
        "53400" => {
            (InvalidInput, Some("raise max_replication_slots: a snapshot needs a spare slot"))
        }
        // The slot is in use, or a slot, table or column came or went since we looked.
        "55006" | "42710" | "42P01" | "42703" | "55P03" => (Unreachable, None),
        _ if matches!(code.get(..2), Some("08" | "40" | "53" | "57" | "58")) => (Unreachable, None),
        _ => (InvalidInput, None),
    }
}
