//! `kafka://host[,host]/topic[,topic][?group=ID]`, or with `?pattern=REGEX`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Kafka;
use super::settings::Settings;
use crate::Result;
use crate::kafka_client::address;
use crate::source::kit::Address;
use crate::sources::UrlOptions;

const FORM: &str =
    "kafka://host:9092[,host]/topic[,topic][?group=ID], or kafka://host:9092/?pattern=REGEX";

impl Kafka {
    /// The source for `kafka://host[,host]/topic[,topic][?group=ID]`, or for
    /// `kafka://host[,host]/[topic,…]?pattern=REGEX`. Nothing is contacted yet.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or setting.
    pub fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_only("Kafka", &["set", "group", "mirror_to"])?;
        let address =
            address(url, FORM, &["group", "pattern"]).map_err(|error| match url.contains('?') {
                true => error.with_hint("pass the client's settings with the option `set`"),
                false => error,
            })?;
        let topics = address.path.split_terminator(',');
        let mut kafka = topics.fold(Self::new(address.hosts.join(",")), Self::topic);
        kafka = address.query.only("group")?.into_iter().fold(kafka, Self::group);
        kafka = address.query.only("pattern")?.into_iter().fold(kafka, Self::topic_pattern);
        if let Some(group) = &options.group {
            if kafka.settings.groups.join.as_ref().is_some_and(|named| named != group) {
                return Err(Address::refuse("names another group than the option `group`", FORM));
            }
            kafka = kafka.group(group);
        }
        kafka = options.mirror_to.iter().fold(kafka, Self::mirror_to);
        kafka = options.settings.iter().fold(kafka, |kafka, (key, value)| kafka.set(key, value));
        kafka.settings.check().map(|()| kafka)
    }
}

impl Settings {
    pub fn url(&self) -> String {
        let url = format!("kafka://{}/{}", self.brokers, self.topics.join(","));
        let group = self.groups.join.iter().map(|group| format!("?group={}", escape(group)));
        // A valid source has a group or a pattern but never both, so the URL gets at most one `?`.
        let pattern =
            self.pattern.iter().map(|pattern| format!("?pattern={}", escape(&pattern.text)));
        group.chain(pattern).fold(url, |url, query| url + &query)
    }
}

fn escape(text: &str) -> String {
    const MARKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, MARKS).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, Source};

    #[test]
    fn the_stored_url_names_the_same_source_and_no_setting() {
        let options = UrlOptions::new().group("é &@/%").set("sasl.password", "hunter2");
        let kafka = Kafka::from_url("kafka://a:1,[::1]:2,b/x,y,x", &options).unwrap();
        let url = kafka.capabilities().url().unwrap().to_owned();
        assert_eq!(url, "kafka://a:1,[::1]:2,b/x,y?group=%C3%A9%20%26%40%2F%25");
        let again = Kafka::from_url(&url, &UrlOptions::new()).unwrap();
        assert_eq!(again.settings.groups.join.as_deref(), Some("é &@/%"));
        assert!(!format!("{kafka:?}").contains("hunter2"));
    }

    #[test]
    fn a_pattern_is_stored_in_a_url_that_gives_it_back() {
        let kafka =
            Kafka::from_url(r"kafka://h/x?pattern=a\.(b|c)+/?%26", &UrlOptions::new()).unwrap();
        let url = kafka.capabilities().url().unwrap().to_owned();
        let again = Kafka::from_url(&url, &UrlOptions::new()).unwrap().settings;
        assert_eq!(
            (again.topics, &again.pattern.unwrap().text[..]),
            (vec!["x".into()], r"a\.(b|c)+/?&")
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for (url, cause) in [
            ("kafka:orders", "kafka://"),
            ("kafka://host:9092", "no topic"),
            ("kafka:///orders", "host or port"),
            ("kafka://host:99999/orders", "host or port"),
            ("kafka://me:hunter2/orders", "host or port"),
            ("kafka://host/a,,b", "no name for a Kafka topic"),
            ("kafka://host/^a.*", "no name for a Kafka topic"),
            ("kafka://me:hunter2@host/orders", "login"),
            ("kafka://me:1/hunter2?@host/orders", "login"),
            ("kafka://host/orders?sasl.password=hunter2", "`set`"),
            ("kafka://host/orders?group=%ff", "escape"),
            ("kafka://host/orders?group=", "group's name"),
            ("kafka://host/?pattern=*", "not valid"),
            ("kafka://host/?pattern=a&pattern=b", "only one"),
            ("kafka://host/?pattern=a&group=g", "can't read topics by pattern"),
        ] {
            let error = Kafka::from_url(url, &UrlOptions::new()).unwrap_err();
            let text = format!("{error:#}");
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(text.contains(cause) && !text.contains("hunter2"), "{url}: {text}");
        }
    }

    #[test]
    fn a_setting_that_would_break_a_guarantee_is_refused_with_the_reason() {
        let with = |key, value| Kafka::from_url("kafka://h/t", &UrlOptions::new().set(key, value));
        for (key, value, cause) in [
            ("auto.offset.reset", "latest", "skip records"),
            ("topic.auto.offset.reset", "earliest", "`start_at`"),
            ("auto.commit.enable", "true", "durable"),
            ("isolation.level", "read_uncommitted", "aborted"),
            ("group.id", "g", "`group`"),
            ("bootstrap.servers", "other", "differs"),
            ("fetch.min.bytes", "many", "fetch.min.bytes"),
            ("sasl.pasword", "hunter2", "sasl.pasword"),
            ("sasl.password", "hunter2\0", "NUL"),
        ] {
            let text = with(key, value).unwrap_err().to_string();
            assert!(text.contains(cause) && !text.contains("hunter2"), "{key}: {text}");
        }
        assert!(with("enable.auto.commit", "false").is_ok());
        assert!(with("bootstrap.servers", "h").is_ok());
    }
}
