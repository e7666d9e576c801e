//! The calls on one subscription, each with a time limit.
//!
//! They go through the generated gRPC client. The high-level client retries without saying so, and
//! can't decode an answer that holds a message of the largest size.

use std::collections::HashMap;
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
use crate::source::kit::{Peer, Tls, backoff};
use crate::{Error, ErrorKind, Remedy, Result};

const PATIENCE: Duration = Duration::from_secs(8);
/// A pull may wait for messages, and then bring 10 MB of them over a slow link.
const LONGEST_PULL: Duration = Duration::from_secs(300);
const BRIEF_PULL: Duration = Duration::from_secs(1);
/// After this, a call that keeps failing is left to a new connection.
const RETRY_FOR: Duration = Duration::from_secs(20);
const MESSAGES_PER_PULL: i32 = 1000;
const MOST_ANSWER_BYTES: usize = 64 << 20;
/// A request may have 512 KB, and an ack id has about 200 bytes.
const IDS_PER_CALL: usize = 1000;

#[derive(Clone)]
pub(super) struct Client {
    calls: SubscriberClient<Channel>,
    name: Arc<str>,
    peer: Peer,
}

/// `google.rpc.Status`, and the `ErrorInfo` among its details.
#[derive(prost::Message)]
struct Details {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

#[derive(prost::Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(prost::Message)]
struct ErrorInfo {
    #[prost(map = "string, string", tag = "3")]
    metadata: HashMap<String, String>,
}

/// The ack ids whose failure is transient. A subscription that delivers exactly once gives a reason
/// for each id that it refuses. Any other refused id has lapsed, and its message comes again with a
/// new id.
fn worth_another_try(status: &Status) -> Vec<String> {
    use prost::Message;
    let details = Details::decode(status.details()).unwrap_or_default().details.into_iter();
    let infos = details
        .filter(|it| it.type_url.ends_with(".ErrorInfo"))
        .filter_map(|it| ErrorInfo::decode(&*it.value).ok());
    let reasons = infos.flat_map(|info| info.metadata);
    reasons.filter(|(_, why)| why.starts_with("TRANSIENT_")).map(|(id, _)| id).collect()
}

async fn environment(source: &PubSub) -> Result<Environment> {
    use auth::error::Error as Failure;
    use auth::token::DefaultTokenSourceProvider as Tokens;
    // Drop the parser's error, which may quote the credentials.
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
        // Google's refusal of a user's login is JSON, which the client reads as if it were a token.
        Err(Failure::HttpError(cause))
            if cause.is_decode() && format!("{cause:?}").contains("missing field") =>
        {
            Err(refused.with_cause("Google refused the credentials"))
        }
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
        let peer = source
            .peer
            .named(format!("Pub/Sub at {}", source.emulator.as_deref().unwrap_or(PUBSUB)));
        let connecting = async {
            let (environment, options) = (environment(source).await?, ConnectionOptions::default());
            let connected =
                ConnectionManager::new(1, PUBSUB, AUDIENCE, &environment, &options).await;
            connected.map_err(|cause| peer.broken(&cause))
        };
        let channel = peer.within(PATIENCE, connecting).await?;
        Ok(Self {
            peer,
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
            // The client library reports a failure to renew its token this way, which is an outage.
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
        let error = hint.into_iter().fold(error, Error::with_hint);
        if code == Code::Unauthenticated { self.peer.refusal(error) } else { error }
    }

    /// The subscription, or `None` if we may not see it, as a mere subscriber may not.
    pub async fn describe(mut self) -> Result<Option<Subscription>> {
        let request = self.request(|subscription| GetSubscriptionRequest { subscription });
        match within(PATIENCE, self.calls.get_subscription(request)).await {
            Ok(subscription) => self.peer.login(Ok(Some(subscription))),
            Err(status) if status.code() == Code::PermissionDenied => self.peer.login(Ok(None)),
            Err(status) => Err(self.error(&status)),
        }
    }

    /// Some messages, or none. If `is_brief`, the service waits only a moment for them.
    pub async fn pull(mut self, is_brief: bool) -> Result<Vec<ReceivedMessage>> {
        let mut request = self.request(|subscription| PullRequest {
            subscription,
            max_messages: MESSAGES_PER_PULL,
            ..Default::default()
        });
        if is_brief {
            // This limits the wait for an answer to begin, and not the time that the answer takes
            // to arrive.
            request.set_timeout(BRIEF_PULL);
        }
        let asked = time::Instant::now();
        match within(LONGEST_PULL, self.calls.pull(request)).await {
            Ok(answer) => Ok(answer.received_messages),
            Err(status) if status.code() == Code::DeadlineExceeded => Ok(Vec::new()),
            // The client library reports its own time-out as `Cancelled`.
            Err(status) if status.code() == Code::Cancelled && asked.elapsed() >= BRIEF_PULL => {
                Ok(Vec::new())
            }
            Err(status) => Err(self.error(&status)),
        }
    }

    /// Acks messages. After each try that fails, their leases are extended by `lease_s` seconds.
    pub async fn ack(self, ids: Vec<String>, lease_s: u16) -> Result<()> {
        self.for_all(ids, async |mut client: Self, ack_ids: Vec<String>, failures| {
            if failures > 0 {
                let _ = client.clone().ask_for_deadline(ack_ids.clone(), lease_s).await;
            }
            let request =
                client.request(|subscription| AcknowledgeRequest { subscription, ack_ids });
            within(PATIENCE, client.calls.acknowledge(request)).await
        })
        .await
    }

    /// Sets the messages' leases to end `seconds` from now, when they are delivered again unless
    /// acked.
    pub async fn set_deadline(self, ids: Vec<String>, seconds: u16) -> Result<()> {
        self.for_all(ids, |client, ids, _| client.ask_for_deadline(ids, seconds)).await
    }

    async fn ask_for_deadline(mut self, ack_ids: Vec<String>, seconds: u16) -> Result<(), Status> {
        let ack_deadline_seconds = seconds.into();
        let request = self.request(|subscription| ModifyAckDeadlineRequest {
            subscription,
            ack_ids,
            ack_deadline_seconds,
        });
        within(PATIENCE, self.calls.modify_ack_deadline(request)).await
    }

    /// Makes `call` for `ids` in batches, and tries again for the ids whose failure is transient.
    async fn for_all<F>(
        &self,
        ids: Vec<String>,
        call: impl Fn(Self, Vec<String>, u32) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), Status>>,
    {
        for mut ids in ids.chunks(IDS_PER_CALL).map(<[_]>::to_vec) {
            let (began, mut failures) = (time::Instant::now(), 0);
            while let Err(status) = call(self.clone(), ids.clone(), failures).await {
                let error = match status.code() {
                    Code::InvalidArgument => {
                        ids = worth_another_try(&status);
                        self.peer.unreachable("keeps failing to take acks")
                    }
                    _ => self.error(&status),
                };
                if ids.is_empty() {
                    break;
                }
                if !error.kind().is_transient() || began.elapsed() >= RETRY_FOR {
                    return Err(error);
                }
                failures += 1;
                time::sleep(backoff(failures)).await;
            }
        }
        Ok(())
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("no answer in {} s", limit.as_secs()));
    time::timeout(limit, call).await.map_err(late)?.map(Response::into_inner)
}
