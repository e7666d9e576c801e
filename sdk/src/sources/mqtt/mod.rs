//! MQTT 5.
//!
//! `wire` carries packets, `pulse` decides when to ping and when a bounded run is over, and
//! `session` drives both.

mod pulse;
mod session;
mod wire;

use std::time::Duration;

use super::{UrlOptions, relay};
use crate::source::kit::{Address, Peer, Secret, Tls, after_hosts};
use crate::source::{Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, Result, SplitId};

const FORM: &str = "mqtt://host[:port]/filter[?client_id=ID], or mqtts:// for TLS";
const MOST_FILTER_BYTES: usize = 4096;
const MOST_CLIENT_ID_BYTES: usize = 256;

/// One topic filter on an MQTT 5 broker, read **at least once** through a persistent session.
///
/// It can't seek: a message is acked to the broker once its commit is durable, and the position
/// only counts records. A record's key is its topic, and its headers are the user properties,
/// `content-type`, `response-topic`, `correlation-data` and `retained`. It has no timestamp.
///
/// ```
/// use leftoff::sources::{Mqtt, Tls};
///
/// let source = Mqtt::new("broker:8883", "sensors/#").tls(Tls::new()).login("reader", "secret");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Mqtt {
    host: String,
    filter: String,
    client_id: Option<String>,
    login: Option<(String, Secret)>,
    tls: Option<Tls>,
    keep_alive_s: u16,
    peer: Peer,
}

impl Mqtt {
    /// The messages that match `filter`, from the broker at `host[:port]`. Nothing is contacted yet.
    pub fn new(host: impl Into<String>, filter: impl Into<String>) -> Self {
        let (host, filter) = (host.into(), filter.into());
        let peer = Peer::new(format!("the MQTT broker at {host}"));
        Self { host, filter, client_id: None, login: None, tls: None, keep_alive_s: 30, peer }
    }

    /// The session's name, which no other client may use. By default it is made from the store's
    /// id, the source's name and the filter, and kept in the checkpoint.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        Self { client_id: Some(id.into()), ..self }
    }

    /// Logs in. A broker that takes a token takes it as the password.
    pub fn login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some((user.into(), Secret::new(password))), ..self }
    }

    /// Connects with TLS, by default to port 8883.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// The keep-alive, from 1 to 65,535 seconds, and 30 by default. A ping is sent twice as often.
    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive_s: keep_alive.as_secs().clamp(1, u16::MAX.into()) as u16, ..self }
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_settings("MQTT", &[&["user", "password", "keep_alive"], &Tls::KEYS])?;
        let address = Address::parse(url, FORM, &["client_id"])?;
        let [host] = &address.hosts[..] else {
            return Err(Address::refuse("names more than one broker", FORM));
        };
        let mut source = Self::new(host, &address.path);
        source.client_id = address.query.value("client_id").map(Into::into);
        let user = options.get("user").or(address.user.as_deref());
        let password = options.get("password").or(address.password.as_ref().map(Secret::expose));
        if user.or(password).is_some() {
            source = source.login(user.unwrap_or_default(), password.unwrap_or_default());
        }
        source.tls = match (address.scheme.as_str(), Tls::from_options(options)) {
            ("mqtts", tls) => Some(tls.unwrap_or_default()),
            (_, None) => None,
            _ => return Err(Error::invalid("the ssl settings need an mqtts:// URL")),
        };
        if let Some(seconds) = options.get("keep_alive") {
            let seconds = seconds.parse().ok().filter(|seconds| *seconds > 0);
            source.keep_alive_s =
                seconds.ok_or_else(|| Error::invalid("keep_alive takes 1 to 65535 seconds"))?;
        }
        source.check().map(|()| source)
    }

    fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "mqtts" } else { "mqtt" };
        let id = self.client_id.as_ref().map(|id| format!("?client_id={}", Address::escape(id)));
        let (filter, id) = (Address::escape(&self.filter), id.unwrap_or_default());
        format!("{scheme}://{}/{filter}{id}", self.host)
    }

    fn host_and_port(&self) -> Result<(&str, u16)> {
        let (host, port) = Address::host_and_port(&self.host)
            .ok_or_else(|| Error::invalid("the broker's address is not host[:port]"))?;
        Ok((host, port.unwrap_or(if self.tls.is_some() { 8883 } else { 1883 })))
    }

    fn check(&self) -> Result<()> {
        self.host_and_port()?;
        let fits = |text: &str, most| text.len() <= most && !text.contains(char::is_control);
        if !(fits(&self.filter, MOST_FILTER_BYTES) && rumqttc::valid_filter(&self.filter)) {
            return Err(Error::invalid("the topic filter is missing or not valid").with_hint(
                "write it like sensors/+/heat or sensors/#: a wildcard is a whole level, and # the last",
            ));
        }
        if self.client_id.iter().any(|id| id.is_empty() || !fits(id, MOST_CLIENT_ID_BYTES)) {
            return Err(Error::invalid("a client id is 1 to 256 bytes of text"));
        }
        let mut login = self.login.iter().flat_map(|(user, password)| [user, password.expose()]);
        match login.any(|text| text.len() > u16::MAX.into()) {
            true => Err(Error::invalid("the user or the password is over 65,535 bytes")),
            false => Ok(()),
        }
    }
}

impl Source for Mqtt {
    fn capabilities(&self) -> Capabilities {
        relay::capabilities(self.url()).bound_to(after_hosts)
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        self.check()?;
        // Try the login before a first start, under a random client id. Skip that if an id is
        // given, as the broker may refuse any other.
        if known.get(&self.filter).is_none() && self.client_id.is_none() {
            session::try_login(self).await?;
        }
        Ok(relay::list(&self.filter))
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        relay::locate(splits, &at)
    }

    async fn read(&self, link: Link) -> Result<()> {
        session::read(self, link).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_url_names_the_same_source_without_its_login() {
        let parse = |url: &str| Mqtt::from_url(url, &UrlOptions::new()).unwrap();
        let source = parse("mqtts://me:hunter2@[::1]//a%20b/+/#?client_id=x%26y");
        assert_eq!(source.host_and_port().unwrap(), ("::1", 8883));
        assert_eq!(source.url(), "mqtts://[::1]//a%20b/+/#?client_id=x%26y");
        assert!(!format!("{source:?}").contains("hunter2"));
        let again = parse(&source.url());
        assert_eq!((&*again.filter, again.client_id.as_deref()), ("/a b/+/#", Some("x&y")));
    }
}
