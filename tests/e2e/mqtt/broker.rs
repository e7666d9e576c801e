//! A Mosquitto of one test's own, and a client that publishes to it.

use std::fs;
use std::process::Command;

use leftoff::sources::Mqtt;
use leftoff_tests::Running;
use leftoff_tests::server::{Port, setting};
use rumqttc::NetworkOptions;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{ConnectProperties, Packet, Publish};
use rumqttc::v5::{Client, Event, MqttOptions};
use tempfile::TempDir;

pub const FILTER: &str = "plant/#";
pub const CLIENT_ID: &str = "reader";
pub const PASSWORD: &str = "mqtt-test-secret";

pub fn tls_file(name: &str) -> String {
    format!("{}/{name}", setting("mqtt", "LEFTOFF_TEST_TLS"))
}

pub fn message(value: impl Into<Vec<u8>>) -> Publish {
    Publish::new("plant/heat", QoS::AtLeastOnce, value.into(), None)
}

pub struct Broker {
    process: Option<Running>,
    /// For anyone; for `reader` with its password, over TLS; and for a client's certificate.
    pub ports: [Port; 3],
    dir: TempDir,
    published: usize,
}

impl Broker {
    pub fn new() -> Self {
        let (dir, ports) = (TempDir::new().unwrap(), [(); 3].map(|()| Port::reserve()));
        let [open, password, certificate] = ports.each_ref().map(Port::number);
        let [ca, pem, key] = ["ca.pem", "server.pem", "server.key"].map(tls_file);
        let (tls, path) =
            (format!("cafile {ca}\ncertfile {pem}\nkeyfile {key}"), dir.path().display());
        // `user` keeps root from becoming one who can't write here, and is ignored for others.
        let settings = format!(
            "per_listener_settings true\nuser root\nset_tcp_nodelay true\nmax_queued_messages 0\n\
             persistence true\npersistence_location {path}/\n\
             listener {open} 127.0.0.1\nallow_anonymous true\n\
             listener {password} 127.0.0.1\n{tls}\npassword_file {path}/passwords\n\
             listener {certificate} 127.0.0.1\n{tls}\n\
             require_certificate true\nuse_identity_as_username true\n"
        );
        fs::write(dir.path().join("mosquitto.conf"), settings).unwrap();
        let mut add_user = Command::new("mosquitto_passwd");
        add_user.args(["-b", "-c", "passwords", "reader", PASSWORD]).current_dir(&dir);
        Running::start(&mut add_user).wait().expect_code(0);
        let mut broker = Self { process: None, ports, dir, published: 0 };
        broker.start();
        broker
    }

    /// One that already keeps messages for [`CLIENT_ID`].
    pub fn with_session() -> Self {
        let broker = Self::new();
        let mut options = broker.options(CLIENT_ID);
        let kept = ConnectProperties { session_expiry_interval: Some(3600), ..Default::default() };
        options.set_clean_start(false).set_connect_properties(kept);
        let subscribe = |client: &Client| client.subscribe(FILTER, QoS::AtLeastOnce).unwrap();
        talk(options, 1, subscribe);
        broker
    }

    pub fn start(&mut self) {
        let mut command = Command::new(setting("mqtt", "LEFTOFF_TEST_MOSQUITTO"));
        let mut process =
            Running::start(command.args(["-c", "mosquitto.conf"]).current_dir(&self.dir));
        process.wait_until("Mosquitto runs", |process| process.stderr().contains(" running"));
        self.process = Some(process);
    }

    /// Stops it, which saves its sessions.
    pub fn stop(&mut self) {
        self.process.take().unwrap().terminate().expect_code(0);
    }

    /// Starts it again without its sessions.
    pub fn wipe(&mut self) {
        self.stop();
        fs::remove_file(self.dir.path().join("mosquitto.db")).unwrap();
        self.start();
    }

    pub fn process(&mut self) -> &mut Running {
        self.process.as_mut().unwrap()
    }

    pub fn source(&self) -> Mqtt {
        Mqtt::new(self.ports[0].address(), FILTER).client_id(CLIENT_ID)
    }

    /// With no client id.
    pub fn url(&self) -> String {
        format!("mqtt://{}/{FILTER}", self.ports[0].address())
    }

    fn options(&self, id: &str) -> MqttOptions {
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        let mut options = MqttOptions::new(id, "127.0.0.1", self.ports[0].number());
        options.set_network_options(network).set_connection_timeout(120);
        options
    }

    /// Returns once the broker has them all.
    pub fn publish(&self, messages: Vec<Publish>) {
        talk(self.options("writer"), messages.len(), |client| {
            for Publish { topic, qos, retain, payload, properties, .. } in messages {
                let (topic, properties) =
                    (str::from_utf8(&topic).unwrap(), properties.unwrap_or_default());
                client.publish_with_properties(topic, qos, retain, payload, properties).unwrap();
            }
        });
    }

    /// Publishes so many new values, which sort in their order.
    pub fn append(&mut self, count: usize) -> Vec<String> {
        let values = Vec::from_iter((self.published..).take(count).map(|n| format!("{n:06}")));
        self.published += count;
        self.publish(values.iter().map(|value| message(&**value)).collect());
        values
    }
}

/// On a thread of its own, as the client has a runtime of its own.
fn talk(options: MqttOptions, requests: usize, ask: impl FnOnce(&Client) + Send) {
    let talk = || {
        let (client, mut connection) = Client::new(options, requests + 1);
        ask(&client);
        let is_answer =
            |event: &Event| matches!(event, Event::Incoming(Packet::PubAck(_) | Packet::SubAck(_)));
        let answers = connection.iter().map(Result::unwrap).filter(is_answer);
        assert_eq!(answers.take(requests).count(), requests);
    };
    std::thread::scope(|scope| scope.spawn(talk).join().unwrap());
}
