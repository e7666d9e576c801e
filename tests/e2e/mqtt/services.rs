//! What other brokers say at the login.

use leftoff_tests::proxy::{self, Piece};

use super::broker::Broker;
use crate::{ok, run, tool};

/// The address of a proxy that adds a property to the broker's CONNACK.
fn saying(broker: &Broker, property: &'static [u8]) -> String {
    let port = proxy::start(
        &broker.ports[0].address(),
        move |Piece { bytes, is_request, is_first, .. }| {
            if is_first && !is_request {
                // The lengths of the packet and of its properties.
                [1, 4].into_iter().for_each(|at| bytes[at] += property.len() as u8);
                bytes.splice(5..5, property.iter().copied());
            }
        },
    );
    format!("127.0.0.1:{port}")
}

#[test]
fn a_session_that_the_broker_keeps_for_an_hour_is_said_at_the_login() {
    let broker = Broker::new();
    let address = saying(&broker, b"\x11\0\0\x0e\x10");
    ok(&tool(), &format!("ingest mqtt://{address}/a --name job")).expect_stderr("only 3600 s");
}

#[test]
fn a_shared_filter_is_refused_by_a_broker_that_has_no_shared_subscriptions() {
    let broker = Broker::new();
    let line = format!("ingest mqtt://{}/$share/all/a --name job", saying(&broker, b"\x2a\0"));
    run(&tool(), &line).expect_code(2).expect_stderr("no shared subscriptions");
}
