//! Answers that the real service gives, and the emulator doesn't.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use gcloud_gax::grpc::{Code, Status};
use gcloud_googleapis::pubsub::v1::PubsubMessage;
use leftoff::{Consumer, Event, Store};
use leftoff_tests::{take, wait_until};
use tokio::net::{TcpListener, TcpStream};

use super::rig::{Queue, emulator, message};

/// Each call so far, by its method's name and its bytes.
type Calls = Arc<Mutex<Vec<(String, Vec<u8>)>>>;

/// A proxy that fails the first `Acknowledge` with what `refusal` makes of it.
async fn proxy(refusal: fn(&[u8]) -> Status) -> (String, Calls) {
    let (listener, calls) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Calls::default());
    let (address, seen) = (listener.local_addr().unwrap().to_string(), calls.clone());
    let pass = async move |request: http::Request<h2::RecvStream>,
                           mut reply: h2::server::SendResponse<Bytes>| {
        let ((head, mut body), mut bytes) = (request.into_parts(), Vec::new());
        while let Some(data) = body.data().await {
            bytes.extend(data?);
        }
        let method = head.uri.path().rsplit('/').next().unwrap().to_owned();
        let is_refused = {
            let mut seen = seen.lock().unwrap();
            seen.push((method.clone(), bytes.clone()));
            method == "Acknowledge" && seen.iter().filter(|(name, _)| *name == method).count() == 1
        };
        if is_refused {
            return reply.send_response(refusal(&bytes).into_http::<()>(), true).map(drop);
        }
        let (mut client, link) =
            h2::client::handshake(TcpStream::connect(emulator()).await.unwrap()).await?;
        tokio::spawn(link);
        let (answer, mut out) = client.send_request(http::Request::from_parts(head, ()), false)?;
        out.send_data(bytes.into(), true)?;
        let (head, mut body) = answer.await?.into_parts();
        let mut out =
            reply.send_response(http::Response::from_parts(head, ()), body.is_end_stream())?;
        while let Some(data) = body.data().await {
            out.send_data(data?, false)?;
        }
        body.trailers().await?.map_or(Ok(()), |trailers| out.send_trailers(trailers))
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let pass = pass.clone();
            tokio::spawn(async move {
                let mut server = h2::server::handshake(socket).await.unwrap();
                while let Some(Ok((request, reply))) = server.accept().await {
                    let pass = pass.clone();
                    tokio::spawn(async move { pass(request, reply).await });
                }
            });
        }
    });
    (address, calls)
}

/// A protobuf field of fewer than 16,384 bytes.
fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
}

/// Says that the request's only ack id has failed for now.
fn transient(request: &[u8]) -> Status {
    // After gRPC's five bytes comes the subscription, and then the id, each with a tag and a length.
    let id = &request[5 + 2 + usize::from(request[6]) + 2..];
    let info = field(3, &[field(1, id), field(2, b"TRANSIENT_FAILURE_ACK_ID")].concat());
    let detail = [field(1, b"type.googleapis.com/google.rpc.ErrorInfo"), field(2, &info)].concat();
    Status::with_details(Code::InvalidArgument, "some ids failed", field(3, &detail).into())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ack_that_fails_for_now_is_tried_again_and_no_pull_asks_for_an_answer_at_once() {
    for refusal in [|_: &[u8]| Status::unavailable("try again"), transient] {
        let (mut queue, (address, calls)) = (Queue::new(), proxy(refusal).await);
        let written = queue.append(1);
        let builder = Consumer::builder(
            &Store::in_memory().unwrap(),
            "job",
            queue.source().emulator(address),
        );
        let mut consumer = builder.stop_at_end(true).start().await.unwrap();
        assert_eq!(take(&mut consumer, usize::MAX).await.unwrap(), written);
        consumer.close().await.unwrap();
        let calls = calls.lock().unwrap();
        let of = |method: &'static str| {
            calls.iter().filter(move |(name, _)| name == method).map(|(_, bytes)| bytes)
        };
        assert_eq!(of("Acknowledge").count(), 2);
        // Field 2 is `return_immediately`, and field 3 the number of messages.
        assert!(of("Pull").all(|pull| pull[5 + 2 + usize::from(pull[6])] == 3 << 3));
    }
}

#[tokio::test]
async fn a_message_with_an_ordering_key_asks_for_its_ack_at_once() {
    let queue = Queue::new();
    queue.publish(vec![PubsubMessage { ordering_key: "k".into(), ..message("a") }]);
    let mut consumer = Consumer::builder(&Store::in_memory().unwrap(), "job", queue.source())
        .start()
        .await
        .unwrap();
    let mut held = Vec::new();
    let wanted = async {
        while !matches!(held.last(), Some(Event::AcksWanted { .. })) {
            held.extend(consumer.next_event().await.unwrap());
        }
    };
    tokio::time::timeout(leftoff_tests::DEADLINE, wanted).await.unwrap();
}

#[test]
fn a_login_that_google_has_revoked_is_exit_2() {
    let google = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = google.local_addr().unwrap();
    // No token is ever given, so the service is never dialled.
    let tool = crate::tool().env("PUBSUB_EMULATOR_HOST", "").env("NO_PROXY", "*");
    tool.write("user.json", format!(r#"{{"type":"authorized_user","client_id":"a","client_secret":"b","refresh_token":"c","token_uri":"http://{address}/"}}"#));
    let running = tool.spawn([
        "ingest",
        "pubsub://p/s",
        "--name",
        "job",
        "--follow",
        "-X",
        "creds=user.json",
    ]);
    let (mut socket, mut request) = (google.accept().unwrap().0, Vec::<u8>::new());
    wait_until("the request has come", || {
        let mut piece = [0; 4096];
        let length = socket.read(&mut piece).unwrap();
        request.extend(&piece[..length]);
        request.windows(13).any(|word| word == b"refresh_token")
    });
    let body = r#"{"error":"invalid_grant"}"#;
    write!(socket, "HTTP/1.1 400 Bad Request\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        .unwrap();
    running.wait().expect_code(2).expect_stderr("application-default login");
}
