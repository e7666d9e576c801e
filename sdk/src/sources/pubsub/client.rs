//! The calls on one subscription, each made once and within a time.
//!
//! They go through the generated client. The one above it retries unseen, and can't decode an
//! answer that holds a message of the largest size.

use std::sync::Arc;
use std::time::Duration;

use gcloud_gax::conn::{Channel, ConnectionManager, ConnectionOptions, Environment};
use gcloud_gax::create_request;
use gcloud_gax::grpc::{Code, Request, Response, Status};
use gcloud_googleapis::pubsub::v1::subscriber_client::SubscriberClient;
use gcloud_googleapis::pubsub::v1::{
    AcknowledgeRequest, GetSubscriptionRequest, ModifyAckDeadlineRequest, PullRequest,
    ReceivedMessage, Subscription,
};
use gcloud_pubsub::apiv1::conn_pool::{AUDIENCE, PUBSUB, SCOPES};
use gcloud_pubsub::client::google_cloud_auth as auth;
use tokio::time;

use super::PubSub;
use crate::sources::Tls;
use crate::{Error, ErrorKind, Remedy, Result};

const PATIENCE: Duration = Duration::from_secs(8);
/// A pull may wait for messages, and then bring 10 MB of them over a slow link.
const LONGEST_PULL: Duration = Duration::from_secs(300);
const MESSAGES_PER_PULL: i32 = 1000;
const MOST_ANSWER_BYTES: usize = 64 << 20;
/// A request may have 512 KB, and an ack id has about 200 bytes.
const IDS_PER_CALL: usize = 1000;

#[derive(Clone)]
pub(super) struct Client {
    calls: SubscriberClient<Channel>,
    name: Arc<str>,
}

fn unreachable(host: &str) -> Error {
    Error::new(ErrorKind::Unreachable, format!("Pub/Sub at {host} is out of reach"))
}

async fn environment(source: &PubSub) -> Result<Environment> {
    use auth::error::Error as Failure;
    use auth::token::DefaultTokenSourceProvider as Tokens;
    // The parser's error may quote the file.
    let key = source.credentials_file.as_ref().map(|path| {
        serde_json::from_slice::<auth::credentials::CredentialsFile>(&Tls::read(path)?).map_err(
            |_| {
                Error::invalid(format!(
                    "{} is not a JSON file of Google credentials",
                    path.display()
                ))
            },
        )
    });
    let key = key.transpose()?;
    if let Some(host) = &source.emulator {
        return Ok(Environment::Emulator(host.clone()));
    }
    Tls::pick_provider();
    let config = auth::project::Config::default().with_audience(AUDIENCE).with_scopes(&SCOPES);
    let tokens = match key {
        Some(key) => Tokens::new_with_credentials(config, Box::new(key)).await,
        None => Tokens::new(config).await,
    };
    let refused = Error::invalid("can't log in to Google Cloud")
        .with_hint("run `gcloud auth application-default login`")
        .with_remedy(Remedy::configure(["creds"]));
    match tokens {
        Ok(tokens) => Ok(Environment::GoogleCloud(Box::new(tokens))),
        Err(
            cause @ (Failure::HttpError(_)
            | Failure::TokenErrorResponse { status: 429 | 500.., .. }),
        ) => {
            Err(Error::new(ErrorKind::Unreachable, "can't get a token from Google")
                .with_cause(cause))
        }
        Err(Failure::JsonError(_)) => Err(refused.with_cause("the credentials are not valid JSON")),
        Err(cause) => Err(refused.with_cause(cause)),
    }
}

impl Client {
    pub async fn connect(source: &PubSub) -> Result<Self> {
        let host = source.emulator.as_deref().unwrap_or(PUBSUB);
        let connecting = async {
            let (environment, options) = (environment(source).await?, ConnectionOptions::default());
            let connected =
                ConnectionManager::new(1, PUBSUB, AUDIENCE, &environment, &options).await;
            connected.map_err(|cause| unreachable(host).with_cause(cause))
        };
        let channel =
            time::timeout(PATIENCE, connecting).await.map_err(|_| unreachable(host))??;
        Ok(Self {
            calls: SubscriberClient::new(channel.conn())
                .max_decoding_message_size(MOST_ANSWER_BYTES),
            name: format!("projects/{}/subscriptions/{}", source.project, source.subscription)
                .into(),
        })
    }

    fn request<T>(&self, body: impl FnOnce(String) -> T) -> Request<T> {
        let route = format!("subscription={}", self.name.replace('%', "%25").replace('+', "%2B"));
        create_request(route, body(self.name.to_string()))
    }

    fn error(&self, status: &Status) -> Error {
        let (name, code) = (&self.name, status.code());
        let (kind, hint) = match code {
            Code::NotFound => {
                return Error::new(ErrorKind::NotFound, format!("{name} does not exist"))
                    .with_hint("create it with `gcloud pubsub subscriptions create`");
            }
            // The client's own word for a token that it could not renew.
            Code::Unauthenticated if status.message().starts_with("token error") => {
                (ErrorKind::Unreachable, None)
            }
            Code::Unauthenticated | Code::PermissionDenied => (
                ErrorKind::InvalidInput,
                Some("log in as one who has roles/pubsub.subscriber on it"),
            ),
            Code::InvalidArgument | Code::FailedPrecondition => {
                (ErrorKind::InvalidInput, Some("name a pull subscription that is not detached"))
            }
            Code::Unimplemented | Code::OutOfRange => (ErrorKind::Unsupported, None),
            _ => (ErrorKind::Unreachable, None),
        };
        let error = Error::new(kind, format!("can't read {name} ({code:?}): {}", status.message()));
        hint.into_iter().fold(error, Error::with_hint)
    }

    /// The subscription, or `None` if we may not see it, as a mere subscriber may not.
    pub async fn describe(mut self) -> Result<Option<Subscription>> {
        let request = self.request(|subscription| GetSubscriptionRequest { subscription });
        match within(PATIENCE, self.calls.get_subscription(request)).await {
            Ok(subscription) => Ok(Some(subscription)),
            Err(status) if status.code() == Code::PermissionDenied => Ok(None),
            Err(status) => Err(self.error(&status)),
        }
    }

    /// Some messages, or none. Unless `waits`, the answer comes at once.
    pub async fn pull(mut self, waits: bool) -> Result<Vec<ReceivedMessage>> {
        #[expect(deprecated, reason = "nothing else says that there is no message now")]
        let request = self.request(|subscription| PullRequest {
            subscription,
            return_immediately: !waits,
            max_messages: MESSAGES_PER_PULL,
        });
        match within(LONGEST_PULL, self.calls.pull(request)).await {
            Ok(answer) => Ok(answer.received_messages),
            Err(status) if waits && status.code() == Code::DeadlineExceeded => Ok(Vec::new()),
            Err(status) => Err(self.error(&status)),
        }
    }

    pub async fn ack(mut self, ids: Vec<String>) -> Result<()> {
        for ack_ids in ids.chunks(IDS_PER_CALL).map(<[_]>::to_vec) {
            let request = self.request(|subscription| AcknowledgeRequest { subscription, ack_ids });
            let answer = within(PATIENCE, self.calls.acknowledge(request)).await;
            self.unless_lapsed(answer)?;
        }
        Ok(())
    }

    /// Has these delivered again after so many seconds from now, and not before.
    pub async fn set_deadline(mut self, ids: Vec<String>, seconds: u16) -> Result<()> {
        for ack_ids in ids.chunks(IDS_PER_CALL).map(<[_]>::to_vec) {
            let request = self.request(|subscription| ModifyAckDeadlineRequest {
                subscription,
                ack_ids,
                ack_deadline_seconds: seconds.into(),
            });
            let answer = within(PATIENCE, self.calls.modify_ack_deadline(request)).await;
            self.unless_lapsed(answer)?;
        }
        Ok(())
    }

    /// An ack id that has lapsed may be refused. Its message comes again, with a new one.
    fn unless_lapsed(&self, answer: Result<(), Status>) -> Result<()> {
        match answer {
            Err(status) if status.code() != Code::InvalidArgument => Err(self.error(&status)),
            _ => Ok(()),
        }
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("no answer in {} s", limit.as_secs()));
    time::timeout(limit, call).await.map_err(late)?.map(Response::into_inner)
}
