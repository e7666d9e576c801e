//! The holder's side: one thread that accepts, and one for each client.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, thread};

use super::protocol::{self, REQUEST_BYTES, RESPONSE_BYTES, Request, Response, WireEffects};
use super::{SOCKET, with_socket_path};
use crate::disk::Rows;
use crate::disk::codec::Stored;
use crate::dump::Restore;
use crate::engine::{Frozen, Shared};
use crate::{Change, Error, ErrorKind, Plan, Result, Store};

const MOST_CLIENTS: usize = 16;
/// How long a client may be silent before its hello, and after it: a dump may wait on a pager.
const SILENCE_AT_FIRST: Duration = Duration::from_secs(5);
const SILENCE_LATER: Duration = Duration::from_secs(600);
/// More changes than this are not echoed back; the client shows its plan instead.
const MOST_ECHOED_CHANGES: usize = 50_000;

/// Serves until it is dropped. Its threads never keep the store open.
pub(crate) struct Server {
    dir: PathBuf,
    stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        let (dir, store) = (shared.path.clone(), Arc::downgrade(shared));
        // We hold the lock, so a socket that is there was left by a crash.
        let _ = fs::remove_file(dir.join(SOCKET));
        let listener = with_socket_path(&dir, |path| UnixListener::bind(path))?;
        let server = Self { dir, stopped: Arc::default() };
        fs::set_permissions(server.dir.join(SOCKET), fs::Permissions::from_mode(0o600))?;
        let stopped = server.stopped.clone();
        spawn(move || accept(&listener, &store, &stopped))?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // A connection is what wakes the thread from `accept`.
        let _ = with_socket_path(&self.dir, |path| UnixStream::connect(path));
        let _ = fs::remove_file(self.dir.join(SOCKET));
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("leftoff-control".into()).spawn(work).map(drop)
}

fn accept(listener: &UnixListener, store: &Weak<Shared>, stopped: &AtomicBool) {
    let clients = Arc::new(());
    for stream in listener.incoming() {
        match stream {
            _ if stopped.load(Ordering::SeqCst) => return,
            Ok(mut stream) if Arc::strong_count(&clients) > MOST_CLIENTS => {
                let message = format!("the store's holder is serving {MOST_CLIENTS} clients");
                let _ = stream.write_all(&protocol::failure(&Error::new(ErrorKind::Held, message)));
            }
            Ok(stream) => {
                let (seat, store) = (clients.clone(), store.clone());
                let _ = spawn(move || {
                    let _ =
                        Session { store, snapshot: None, staged: Restore::empty() }.serve(&stream);
                    drop(seat);
                });
            }
            // Most likely the process is out of file descriptors: wait for some to be closed.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

struct Session {
    store: Weak<Shared>,
    snapshot: Option<Frozen>,
    staged: Restore,
}

impl Session {
    fn serve(&mut self, mut stream: &UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(SILENCE_AT_FIRST))?;
        stream.set_write_timeout(Some(SILENCE_LATER))?;
        loop {
            let request = match protocol::receive(stream, REQUEST_BYTES) {
                Err(bad) if bad.kind() == io::ErrorKind::InvalidData => {
                    return stream.write_all(&protocol::failure(&Error::invalid(bad.to_string())));
                }
                request => request?,
            };
            let response = self.answer(&request).unwrap_or_else(|error| protocol::failure(&error));
            stream.write_all(&response)?;
            stream.set_read_timeout(Some(SILENCE_LATER))?;
        }
    }

    fn store(&self) -> Result<Store> {
        let closed = || Error::new(ErrorKind::Closed, "the store's holder has closed it");
        Ok(Store { shared: self.store.upgrade().ok_or_else(closed)? })
    }

    fn rows(&self) -> Result<&Frozen> {
        self.snapshot.as_ref().ok_or_else(|| Error::invalid("a read came before its snapshot"))
    }

    fn answer(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let garbled = || Error::invalid("the request can't be decoded");
        Ok(match protocol::decode(request).ok_or_else(garbled)? {
            Request::Hello => protocol::encode(Response::Done),
            Request::Id => protocol::encode(Response::Id(&self.store()?.id())),
            Request::Report => {
                let report = self.store()?.shared.report.lock().clone();
                let report = report.and_then(|report| report());
                protocol::encode(Response::Row(report.as_deref().map(str::as_bytes)))
            }
            Request::Snapshot => {
                self.snapshot = Some(self.store()?.shared.freeze()?);
                protocol::encode(Response::Done)
            }
            Request::Get(key) => protocol::encode(Response::Row(self.rows()?.get(key)?.as_deref())),
            Request::Page { prefix, from } => {
                let page = self.rows()?.page(prefix, from)?;
                let rows = page.rows.iter().map(|(key, value)| (&key[..], &value[..])).collect();
                protocol::encode(Response::Page { rows, next: page.next.as_deref() })
            }
            Request::CheckFiles => {
                self.store()?.shared.check_files()?;
                protocol::encode(Response::Done)
            }
            Request::Stage { source, part } => {
                self.staged.receive(source, part)?;
                protocol::encode(Response::Done)
            }
            Request::Restore { replace, who, reason } => {
                let mut restore = std::mem::replace(&mut self.staged, Restore::empty());
                (restore.replace, restore.who, restore.reason) =
                    (replace, who.into(), reason.into());
                restore.seal()?;
                let done = self.store()?.restore(&restore)?;
                protocol::encode(Response::Restored(done.iter().map(Stored::to_wire).collect()))
            }
            Request::Apply(change) => {
                let done = self.store()?.change(Change::from_wire(change).ok_or_else(garbled)?)?;
                let Plan { history_id, state_changes, keeps_state, .. } = done;
                let respond = |effects| {
                    protocol::encode(Response::Applied {
                        history_id,
                        effects,
                        state_changes,
                        keeps_state,
                    })
                };
                (done.changes.len() <= MOST_ECHOED_CHANGES)
                    .then(|| respond(Some(WireEffects::of(&done))))
                    .filter(|response| response.len() <= RESPONSE_BYTES)
                    .unwrap_or_else(|| respond(None))
            }
        })
    }
}

/// One client's session without its socket, for the fuzzer. Every answer must be decodable.
#[cfg(feature = "sim")]
pub(crate) fn answer_all<'a>(store: &Store, requests: impl Iterator<Item = &'a [u8]>) {
    let mut session =
        Session { store: Arc::downgrade(&store.shared), snapshot: None, staged: Restore::empty() };
    for request in requests {
        let answer = session.answer(request).unwrap_or_else(|error| protocol::failure(&error));
        let body = protocol::receive(&answer[..], RESPONSE_BYTES).expect("an answer has a header");
        assert!(protocol::decode::<Response<'_>>(&body).is_some());
    }
}
