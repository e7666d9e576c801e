//! One connection to the persistent session.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::time::Duration;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    ConnAck, Connect, ConnectProperties, ConnectReturnCode, Disconnect, DisconnectProperties,
    DisconnectReasonCode, Filter, Login, Packet, PingReq, PubAck, PubComp, PubRec, Publish,
    RetainForwardRule, SubAck, Subscribe, SubscribeReasonCode,
};
use tokio::time::{self, Instant};

use super::Mqtt;
use super::pulse::{PATIENCE, Pulse};
use super::wire::{HANG_UP_WITHIN, Wire};
use crate::source::{Chunk, Link};
use crate::sources::relay::{Message, Relay, Turn};
use crate::{Error, ErrorKind, Position, Remedy, Result};

/// The unacked messages that a broker is allowed.
const WINDOW: u16 = 1000;
/// A broker may allow fewer unacked messages without saying so. With at least this many held, a
/// pause in its sending brings a commit at once; with fewer, commits keep their usual interval.
const SMALL_WINDOW: usize = 10;
const NEVER_EXPIRES: u32 = u32::MAX;

impl Message for Publish {
    fn bytes(&self) -> usize {
        self.size()
    }

    fn push_to(&self, chunk: &mut Chunk, position: Position, next: Position) {
        let mut record = chunk.push(position, next, Some(&self.payload)).key(&self.topic);
        if let Some(given) = &self.properties {
            let user = given.user_properties.iter().map(|(k, v)| (&**k, Some(v.as_bytes())));
            let standard = [
                ("content-type", given.content_type.as_deref().map(str::as_bytes)),
                ("response-topic", given.response_topic.as_deref().map(str::as_bytes)),
                ("correlation-data", given.correlation_data.as_deref()),
            ];
            for (name, value) in user.chain(standard).filter(|(_, value)| value.is_some()) {
                record = record.header(name, value);
            }
        }
        if self.retain {
            record.header("retained", Some(b"true"));
        }
    }
}

/// A client id of 23 letters and digits, the longest form that every broker must accept.
fn client_id(number: u64) -> String {
    format!("leftoff{number:016x}")
}

fn goodbye(ends_session: bool) -> Disconnect {
    let properties = ends_session.then(|| DisconnectProperties {
        session_expiry_interval: Some(0),
        reason_string: None,
        user_properties: Vec::new(),
        server_reference: None,
    });
    Disconnect { reason_code: DisconnectReasonCode::NormalDisconnection, properties }
}

async fn log_in(source: &Mqtt, wire: &mut Wire, id: &str, expiry_s: u32) -> Result<ConnAck> {
    let answer = source.peer.login(connect(source, wire, id, expiry_s).await)?;
    let shares = answer.properties.as_ref().and_then(|given| given.shared_subscription_available);
    if source.filter.starts_with("$share/") && shares == Some(0) {
        let message = format!("{} has no shared subscriptions", source.peer);
        return Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint("leave $share/NAME/ out of the filter"));
    }
    Ok(answer)
}

async fn connect(source: &Mqtt, wire: &mut Wire, id: &str, expiry_s: u32) -> Result<ConnAck> {
    use ConnectReturnCode as Code;
    // Set no maximum packet size, as a broker drops larger messages without telling the client.
    let properties = ConnectProperties {
        session_expiry_interval: Some(expiry_s),
        receive_maximum: Some(WINDOW),
        ..ConnectProperties::new()
    };
    let (keep_alive, properties) = (source.keep_alive_s, Some(properties));
    let connect = Connect { keep_alive, client_id: id.into(), clean_start: false, properties };
    let login = source.login.as_ref().map(|(user, password)| Login::new(user, password.expose()));
    wire.queue(&Packet::Connect(connect, None, login))?;
    wire.flush().await?;
    let answer = source.peer.within(PATIENCE, async {
        loop {
            match wire.packet()? {
                Some(Packet::ConnAck(answer)) => return Ok(answer),
                Some(_) => return Err(source.peer.unreachable("did not answer the login")),
                None => wire.fill().await?,
            }
        }
    });
    let answer = answer.await.map_err(|error| match error.kind() {
        ErrorKind::Unreachable => {
            error.with_hint("check the port, and whether it has TLS (mqtts://)")
        }
        _ => error,
    })?;
    let refused = format!("refused the connection ({:?})", answer.code);
    let error = Error::invalid(format!("the MQTT broker at {} {refused}", source.host));
    let hint = match answer.code {
        Code::Success => return Ok(answer),
        Code::BadUserNamePassword | Code::NotAuthorized | Code::BadAuthenticationMethod => {
            let error = error.with_hint("check the login and any client certificate");
            return Err(error.with_remedy(Remedy::configure(["user", "password"])));
        }
        Code::ClientIdentifierNotValid => "give an id that it takes, with ?client_id=ID",
        Code::Banned | Code::UnsupportedProtocolVersion | Code::ServerMoved => {
            "see the broker's log"
        }
        _ => return Err(source.peer.unreachable(refused)),
    };
    Err(error.with_hint(hint))
}

/// Checks the address and the login, and leaves no session behind.
pub(super) async fn try_login(source: &Mqtt) -> Result<()> {
    let mut wire = Wire::open(source).await?;
    log_in(source, &mut wire, &client_id(fastrand::u64(..)), 0).await?;
    wire.hang_up(goodbye(false)).await
}

pub(super) async fn read(source: &Mqtt, link: Link) -> Result<()> {
    let window = if link.is_bounded() { 1 } else { SMALL_WINDOW };
    let Some(mut relay) = Relay::open(link.clone(), window).await else { return Ok(()) };
    let Some(wire) = relay.unless_closed(Wire::open(source)).await else { return Ok(()) };
    let (mut wire, stored) = (wire?, relay.stored_identity());
    let id = source.client_id.clone().or(stored.clone()).unwrap_or_else(|| {
        let mut hasher = DefaultHasher::new();
        (link.store_id(), link.source_name(), &source.filter).hash(&mut hasher);
        client_id(hasher.finish())
    });
    let answer = {
        let mut login = pin!(log_in(source, &mut wire, &id, NEVER_EXPIRES));
        match relay.unless_closed(&mut login).await {
            Some(answer) => Some(answer),
            // The consumer is closing, but wait briefly for the login's answer: only it says
            // whether the session was lost.
            None => time::timeout(HANG_UP_WITHIN, login).await.ok(),
        }
    };
    let Some(ConnAck { session_present, properties, .. }) = answer.transpose()? else {
        return Ok(());
    };
    match stored {
        Some(old) if old != id => relay.wiped(format!("its client id was {old}, and is now {id}")),
        Some(_) if !session_present => relay.wiped(format!("the broker has lost the session {id}")),
        _ => {}
    }
    match properties.as_ref().and_then(|given| given.session_expiry_interval) {
        Some(0) => {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("{} keeps no session", source.peer),
            )
            .with_hint("allow this client a persistent session, or every stop loses messages"));
        }
        None | Some(NEVER_EXPIRES) => {}
        Some(seconds) => link.notice(format!(
            "{} keeps the session for only {seconds} s, so a longer stop loses messages",
            source.peer
        )),
    }
    // Subscribe on every connection, as the last one may have ended between creating the session
    // and subscribing.
    let filter = Filter {
        retain_forward_rule: RetainForwardRule::OnNewSubscribe,
        ..Filter::new(&source.filter, QoS::AtLeastOnce)
    };
    wire.queue(&Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, None) }))?;
    wire.flush().await?;
    relay.attach(id.clone());

    let keep_alive_s = properties.and_then(|given| given.server_keep_alive).filter(|s| *s > 0);
    let keep_alive = Duration::from_secs(keep_alive_s.unwrap_or(source.keep_alive_s).into());
    let pulse = Pulse::new(keep_alive, link.is_bounded(), Instant::now());
    let is_new = !session_present;
    Session { source, link, id, is_new, relay, wire, pulse, has_seen_qos_0: false }.run().await
}

struct Session<'a> {
    source: &'a Mqtt,
    link: Link,
    id: String,
    is_new: bool,
    relay: Relay<Publish>,
    wire: Wire,
    pulse: Pulse,
    has_seen_qos_0: bool,
}

impl Session<'_> {
    async fn run(mut self) -> Result<()> {
        loop {
            let listens = !self.relay.is_full();
            if !listens {
                self.pulse.excuse_silence();
            }
            let (ping_at, deadline) = (self.pulse.ping_at(), self.pulse.deadline());
            tokio::select! {
                biased;
                turn = self.relay.turn() => match turn {
                    Turn::Ack(messages) => messages.iter().try_for_each(|m| self.ack(m))?,
                    Turn::Close => break,
                },
                () = time::sleep_until(ping_at) => {
                    self.wire.queue(&Packet::PingReq(PingReq))?;
                    self.pulse.pinged(self.relay.held().len(), Instant::now());
                }
                filled = self.wire.fill(), if listens => {
                    filled?;
                    self.pulse.excuse_silence();
                    while let Some(packet) = self.wire.packet()? {
                        self.take(packet)?;
                    }
                }
                () = time::sleep_until(deadline.unwrap_or(ping_at)), if deadline.is_some() => {
                    return Err(self.source.peer.unreachable("does not answer"));
                }
            }
            self.wire.flush().await?;
        }
        // End a new session if the loss of the old one is not stored yet. Otherwise the next run
        // would take it for the old session, and miss the gap.
        self.wire.hang_up(goodbye(self.is_new && self.relay.would_forget_wipe())).await
    }

    fn ack(&mut self, message: &Publish) -> Result<()> {
        match message.qos {
            QoS::AtMostOnce => Ok(()),
            QoS::AtLeastOnce => self.wire.queue(&Packet::PubAck(PubAck::new(message.pkid, None))),
            // leftoff subscribes with QoS 1, so this comes from a subscription that another client
            // made under the same id.
            QoS::ExactlyOnce => self.wire.queue(&Packet::PubRec(PubRec::new(message.pkid, None))),
        }
    }

    fn take(&mut self, packet: Packet) -> Result<()> {
        match packet {
            Packet::Publish(message) => {
                if message.qos == QoS::AtMostOnce && !self.has_seen_qos_0 {
                    self.has_seen_qos_0 = true;
                    self.link.notice(
                        "some messages come with QoS 0, so a stop or a crash can lose them",
                    );
                }
                self.pulse.message_came();
                self.relay.push(message);
            }
            Packet::PingResp(_) => {
                if self.pulse.answered() {
                    self.relay.drained();
                }
            }
            Packet::SubAck(answer) => self.subscribed(&answer)?,
            Packet::PubRel(release) => {
                self.wire.queue(&Packet::PubComp(PubComp::new(release.pkid, None)))?;
            }
            _ => return Err(self.source.peer.unreachable("sent a packet out of turn")),
        }
        Ok(())
    }

    fn subscribed(&self, answer: &SubAck) -> Result<()> {
        use SubscribeReasonCode as Code;
        let Mqtt { host, filter, .. } = self.source;
        let why = match answer.return_codes.first().unwrap_or(&Code::Unspecified) {
            Code::Success(QoS::AtMostOnce) => "it grants only QoS 0".into(),
            Code::Success(_) => {
                self.link.reachable();
                if self.is_new {
                    self.link
                        .notice(format!("subscribed to {filter} in a new session, {}", self.id));
                }
                return Ok(());
            }
            Code::QuotaExceeded => return Err(self.source.peer.unreachable("is over its quota")),
            code => format!("{code:?}"),
        };
        Err(Error::invalid(format!("the MQTT broker at {host} refused the filter {filter}: {why}"))
            .with_hint("allow this client to subscribe to it with QoS 1"))
    }
}
