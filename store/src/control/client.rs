//! The client's side of the control socket.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;

use super::protocol::{self, REQUEST_BYTES, RESPONSE_BYTES, Request, Response};
use super::with_socket_path;
use crate::disk::codec::Stored;
use crate::disk::{Page, Rows};
use crate::dump::{Restore, SourcePlan};
use crate::{Error, ErrorKind, Plan, Remedy, Result};

/// The wait for a hello is short, since the holder answers it without touching the store.
const HELLO_WAIT: Duration = Duration::from_secs(3);
/// The wait for any other request is long, since it may queue behind a large fold.
const ANSWER_WAIT: Duration = Duration::from_secs(120);

pub(crate) struct Client {
    stream: Mutex<UnixStream>,
    /// The error that names the holder.
    held: Error,
}

impl Client {
    pub fn connect(dir: &Path, held: Error) -> Result<Self> {
        let connected = connect_within(dir, HELLO_WAIT).and_then(|stream| {
            stream.set_read_timeout(Some(HELLO_WAIT))?;
            stream.set_write_timeout(Some(ANSWER_WAIT))?;
            Ok(stream)
        });
        let stream = connected.map_err(|cause| no_answer(&held, cause))?;
        let client = Self { stream: Mutex::new(stream), held };
        client.expect_done(Request::Hello)?;
        let waits = client.stream.lock().set_read_timeout(Some(ANSWER_WAIT));
        waits.map_err(|cause| no_answer(&client.held, cause))?;
        Ok(client)
    }

    /// Makes this connection's reads come from the store as it is now.
    pub fn take_snapshot(&self) -> Result<()> {
        self.expect_done(Request::Snapshot)
    }

    pub fn store_id(&self) -> Result<String> {
        self.call(Request::Id, |response| match response {
            Response::Id(id) => Some(id.into()),
            _ => None,
        })
    }

    pub fn report(&self) -> Result<Option<String>> {
        self.call(Request::Report, |response| match response {
            Response::Row(row) => Some(row.map(|row| String::from_utf8_lossy(row).into())),
            _ => None,
        })
    }

    pub fn apply(&self, plan: &Plan) -> Result<Plan> {
        let mut done = plan.clone();
        let applied = self.call(Request::Apply(plan.guarded().to_wire()), |response| {
            let Response::Applied { history_id, effects, state_changes, keeps_state } = response
            else {
                return None;
            };
            (done.state_changes, done.keeps_state) = (state_changes, keeps_state);
            done.history_id = history_id;
            effects.map_or(Some(()), |effects| effects.update(&mut done))
        });
        applied.map(|()| done).map_err(unconfirmed)
    }

    pub fn check_files(&self) -> Result<()> {
        self.expect_done(Request::CheckFiles)
    }

    pub fn restore(&self, restore: &Restore) -> Result<Vec<SourcePlan>> {
        restore.send(|source, part| self.expect_done(Request::Stage { source, part }))?;
        let wait = ANSWER_WAIT + Duration::from_millis(restore.rows());
        let waits = self.stream.lock().set_read_timeout(Some(wait));
        waits.map_err(|cause| no_answer(&self.held, cause))?;
        let (replace, who, reason) = (restore.replace, &restore.who, &restore.reason);
        let done = self.call(Request::Restore { replace, who, reason }, |response| {
            let Response::Restored(plans) = response else { return None };
            plans.into_iter().map(SourcePlan::from_wire).collect()
        });
        done.map_err(unconfirmed)
    }

    fn expect_done(&self, request: Request<'_>) -> Result<()> {
        self.call(request, |response| matches!(response, Response::Done).then_some(()))
    }

    fn call<T>(
        &self,
        request: Request<'_>,
        read: impl FnOnce(Response<'_>) -> Option<T>,
    ) -> Result<T> {
        let request = protocol::encode(request);
        if request.len() > REQUEST_BYTES {
            return Err(Error::invalid("the change is too large to send to a running store")
                .with_hint("make it in smaller parts, or stop the store's holder first"));
        }
        let mut stream = self.stream.lock();
        // A holder that refuses us says why and hangs up, so read even if the write failed.
        let sent = stream.write_all(&request);
        let bytes = protocol::receive(&*stream, RESPONSE_BYTES)
            .map_err(|cause| no_answer(&self.held, sent.err().unwrap_or(cause)))?;
        let garbled = || no_answer(&self.held, io::Error::other("its answer can't be decoded"));
        match protocol::decode(&bytes).ok_or_else(garbled)? {
            Response::Failed { kind, message, advice, source_name, remedies } => {
                let error = Error::new(ErrorKind::from_wire(kind).ok_or_else(garbled)?, message);
                let error = advice.into_iter().fold(error, Error::with_hint);
                let error = source_name.into_iter().fold(error, Error::with_source_name);
                // A later release may have remedies that this one does not know.
                let known = remedies.iter().filter_map(|json| serde_json::from_str(json).ok());
                Err(known.fold(error, Error::with_remedy))
            }
            response => read(response).ok_or_else(garbled),
        }
    }
}

impl Rows for Client {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.call(Request::Get(key), |response| match response {
            Response::Row(row) => Some(row.map(<[u8]>::to_vec)),
            _ => None,
        })
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        self.call(Request::Page { prefix, from }, |response| match response {
            Response::Page { rows, next } => {
                let rows = rows.into_iter().map(|(key, value)| (key.to_vec(), value.to_vec()));
                Some(Page::new(rows.collect(), next.map(<[u8]>::to_vec)))
            }
            _ => None,
        })
    }
}

/// Connecting blocks once a frozen holder's backlog is full, and std has no time-out for that.
fn connect_within(dir: &Path, wait: Duration) -> io::Result<UnixStream> {
    let (dir, (sender, result)) = (dir.to_owned(), mpsc::channel());
    let connect = move || sender.send(with_socket_path(&dir, |path| UnixStream::connect(path)));
    std::thread::Builder::new().spawn(connect)?;
    result.recv_timeout(wait).unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

fn no_answer(held: &Error, cause: io::Error) -> Error {
    use io::ErrorKind::{ConnectionRefused, InvalidData, NotFound, TimedOut, WouldBlock};
    let error = |how| Error::new(ErrorKind::Held, format!("{held}, which {how}"));
    match cause.kind() {
        NotFound | ConnectionRefused => error("serves no control socket"),
        TimedOut | WouldBlock => error("does not answer"),
        InvalidData => {
            let hint = "restart that process on this release of leftoff, or use the command of its release";
            return error("can't be understood").with_cause(cause).with_hint(hint);
        }
        _ => error("does not answer").with_cause(cause),
    }
    .with_hint("try again once that process is running normally, or has stopped")
}

fn unconfirmed(error: Error) -> Error {
    if error.kind() != ErrorKind::Held {
        return error;
    }
    Error::new(ErrorKind::OutcomeUnknown, "the change was sent, but not confirmed")
        .with_cause(error)
        .with_remedy(Remedy::ReadHistory)
}
