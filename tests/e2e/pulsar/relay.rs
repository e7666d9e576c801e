//! A way to the broker that a test can cut. Like Pulsar's proxy, it keeps its clients to itself.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::producer::{read_frame, write_frame};
use super::rig::setting;

#[derive(Default)]
struct State {
    is_cut: bool,
    is_dropped: bool,
    refused: usize,
    sockets: Vec<TcpStream>,
}

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (relay, broker) = (Self { address, state: Arc::default() }, setting(""));
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let mut state = state.lock().unwrap();
                if state.is_dropped {
                    return;
                }
                if state.is_cut {
                    state.refused += 1;
                    continue;
                }
                let broker = TcpStream::connect(&broker).unwrap();
                for (from, to) in [(&client, &broker), (&broker, &client)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || (forward(&from, &to), to.shutdown(Shutdown::Both)));
                }
                state.sockets.push(client);
            }
        });
        relay
    }

    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().is_cut = false;
    }

    /// How many connections were turned away while it was cut.
    pub fn refused(&self) -> usize {
        self.state.lock().unwrap().refused
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_dropped = true;
        drop(TcpStream::connect(&self.address));
    }
}

fn forward(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    loop {
        let mut frame = read_frame(from)?;
        if let Some(answer) = &mut frame.command.lookup_topic_response {
            answer.proxy_through_service_url = Some(true);
        }
        write_frame(to, frame)?;
    }
}
