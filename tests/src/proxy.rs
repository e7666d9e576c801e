//! A loopback proxy that makes the faults which a real server won't.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// What one read from either side gave, or one frame.
#[derive(Debug)]
pub struct Piece<'a> {
    /// What is passed on.
    pub bytes: &'a mut Vec<u8>,
    /// It comes from the client.
    pub is_request: bool,
    /// It is the first from that side in its connection.
    pub is_first: bool,
    /// The proxy's own.
    pub port: u16,
}

/// Passes connections on to `server` for as long as the process lives, and returns its own port.
pub fn start(server: &str, edit: impl Fn(Piece<'_>) + Send + Sync + 'static) -> u16 {
    serve(server, read_some, edit)
}

/// Like [`start`], for Kafka and Pulsar. Each piece is one whole frame, with its length in front.
pub fn start_framed(server: &str, edit: impl Fn(Piece<'_>) + Send + Sync + 'static) -> u16 {
    serve(server, read_frame, edit)
}

fn read_some(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 1 << 16];
    match from.read(&mut bytes)? {
        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
        length => bytes.truncate(length),
    }
    Ok(bytes)
}

/// One frame of Kafka or Pulsar, with its length in front.
pub fn read_frame(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut bytes = length.to_vec();
    bytes.resize(4 + u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut bytes[4..])?;
    Ok(bytes)
}

fn serve(
    server: &str,
    read: fn(&TcpStream) -> io::Result<Vec<u8>>,
    edit: impl Fn(Piece<'_>) + Send + Sync + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (server, edit) = (server.to_owned(), Arc::new(edit));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&server) else { continue };
            for (ends, is_request) in [([&near, &far], true), ([&far, &near], false)] {
                let ([from, mut to], edit) =
                    (ends.map(|end| end.try_clone().unwrap()), edit.clone());
                thread::spawn(move || {
                    let mut is_first = true;
                    let _ = to.set_nodelay(true);
                    while let Ok(mut bytes) = read(&from) {
                        let is_first = std::mem::take(&mut is_first);
                        edit(Piece { bytes: &mut bytes, is_request, is_first, port });
                        if to.write_all(&bytes).is_err() {
                            break;
                        }
                    }
                    to.shutdown(Shutdown::Write)
                });
            }
        }
    });
    port
}

/// Replaces the first `old` in `bytes`, and says whether there was one.
pub fn replace(bytes: &mut Vec<u8>, old: &[u8], new: &[u8]) -> bool {
    let found = bytes.windows(old.len()).position(|window| window == old);
    found.map(|at| drop(bytes.splice(at..at + old.len(), new.iter().copied()))).is_some()
}
