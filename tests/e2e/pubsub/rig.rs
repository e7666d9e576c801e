//! A topic with one subscription, and a link to the emulator that a test can cut.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use gcloud_gax::grpc::transport::Channel;
use gcloud_googleapis::pubsub::v1::publisher_client::PublisherClient;
use gcloud_googleapis::pubsub::v1::subscriber_client::SubscriberClient;
use gcloud_googleapis::pubsub::v1::{
    DeleteSubscriptionRequest, PublishRequest, PubsubMessage, Subscription, Topic,
};
use leftoff::sources::PubSub;
use leftoff_tests::server::setting;
use leftoff_tests::{Tool, unique_name};

/// Every test comes through here first, so none can reach for the real service.
pub fn emulator() -> String {
    let host = setting("pubsub", "PUBSUB_EMULATOR_HOST");
    assert!(host.starts_with("127.0.0.1:"), "the emulator must be on this machine");
    host
}

pub fn tool() -> Tool {
    crate::tool().env("PUBSUB_EMULATOR_HOST", emulator())
}

/// Makes one call on a thread of its own, so that a test of any kind can wait for it.
fn call(call: impl AsyncFnOnce(Channel) + Send) {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let endpoint = Channel::from_shared(format!("http://{}", emulator())).unwrap();
        runtime.block_on(async { call(endpoint.connect().await.unwrap()).await });
    };
    thread::scope(|scope| scope.spawn(run).join().unwrap());
}

pub struct Queue {
    name: String,
    deadline_s: i32,
    published: usize,
}

impl Queue {
    /// With an ack deadline that the real service would not take, to keep bounded runs short.
    pub fn new() -> Self {
        Self::with_deadline(1)
    }

    pub fn with_deadline(deadline_s: i32) -> Self {
        let queue = Self { name: unique_name("queue"), deadline_s, published: 0 };
        let topic = Topic { name: queue.path("topics"), ..Topic::default() };
        call(async |channel| {
            drop(PublisherClient::new(channel).create_topic(topic).await.unwrap())
        });
        queue.subscribe();
        queue
    }

    fn path(&self, kind: &str) -> String {
        format!("projects/test/{kind}/{}", self.name)
    }

    pub fn subscribe(&self) {
        let new = Subscription {
            name: self.path("subscriptions"),
            topic: self.path("topics"),
            ack_deadline_seconds: self.deadline_s,
            labels: [("leftoff-id".into(), unique_name("id"))].into(),
            ..Subscription::default()
        };
        call(async |to| drop(SubscriberClient::new(to).create_subscription(new).await.unwrap()));
    }

    pub fn unsubscribe(&self) {
        let old = DeleteSubscriptionRequest { subscription: self.path("subscriptions") };
        call(async |to| drop(SubscriberClient::new(to).delete_subscription(old).await.unwrap()));
    }

    pub fn source(&self) -> PubSub {
        PubSub::new("test", &self.name).emulator(emulator())
    }

    pub fn url(&self) -> String {
        format!("pubsub://test/{}", self.name)
    }

    pub fn publish(&self, messages: Vec<PubsubMessage>) {
        let request = PublishRequest { topic: self.path("topics"), messages };
        call(async |channel| drop(PublisherClient::new(channel).publish(request).await.unwrap()));
    }

    /// Publishes so many new values, which sort in their order.
    pub fn append(&mut self, count: usize) -> Vec<String> {
        let values = Vec::from_iter((self.published..).take(count).map(|n| format!("{n:06}")));
        self.published += count;
        self.publish(values.iter().map(|value| message(value)).collect());
        values
    }
}

pub fn message(value: &str) -> PubsubMessage {
    PubsubMessage { data: value.into(), ..PubsubMessage::default() }
}

/// Forwards connections to the emulator, which would forget all if it were stopped.
pub struct Uplink {
    pub address: String,
    /// `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Uplink {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let open = Arc::new(Mutex::new(Some(Vec::new())));
        let shared = open.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut open = shared.lock().unwrap();
                let Some(open) = open.as_mut() else { continue };
                let far = TcpStream::connect(emulator()).unwrap();
                for ends in [[&near, &far], [&far, &near]] {
                    let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                    thread::spawn(move || std::io::copy(&mut from, &mut to));
                }
                open.extend([near, far]);
            }
        });
        Self { address, open }
    }

    pub fn cut(&self) {
        for stream in self.open.lock().unwrap().take().unwrap() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        *self.open.lock().unwrap() = Some(Vec::new());
    }
}
