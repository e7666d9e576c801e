//! A blocking producer that writes just the entries that a test asks for.

use std::io::{self, Write};
use std::net::TcpStream;

use bytes::BytesMut;
use leftoff::Timestamp;
use leftoff_tests::proxy;
use prost::Message as _;
use pulsar::Payload;
use pulsar::message::{Codec, Message};
use pulsar::proto::base_command::Type;
use pulsar::proto::{
    BaseCommand, CommandConnect, CommandLookupTopic, CommandProducer, CommandSend, MessageMetadata,
    SingleMessageMetadata,
};
use tokio_util::codec::{Decoder, Encoder};

pub fn read_frame(socket: &TcpStream) -> io::Result<Message> {
    let frame = proxy::read_frame(socket)?;
    Ok(Codec.decode(&mut frame[..].into()).unwrap().unwrap())
}

pub fn write_frame(mut socket: &TcpStream, frame: Message) -> io::Result<()> {
    let mut bytes = BytesMut::new();
    Codec.encode(frame, &mut bytes).unwrap();
    socket.write_all(&bytes)
}

/// An entry of one message.
pub fn lone(value: &str) -> Payload {
    let publish_time = Timestamp::now().as_millisecond().unsigned_abs();
    Payload { metadata: MessageMetadata { publish_time, ..Default::default() }, data: value.into() }
}

pub fn batch_of<'a>(
    messages: impl IntoIterator<Item = (SingleMessageMetadata, &'a str)>,
) -> Payload {
    let mut entry = lone("");
    for (metadata, value) in messages {
        let payload_size = value.len() as i32;
        let metadata = SingleMessageMetadata { payload_size, ..metadata }.encode_to_vec();
        let size = (metadata.len() as u32).to_be_bytes();
        entry.data.extend([&size[..], &metadata, value.as_bytes()].concat());
        *entry.metadata.num_messages_in_batch.get_or_insert(0) += 1;
    }
    entry
}

pub fn batch(values: &[String]) -> Payload {
    batch_of(values.iter().map(|value| (Default::default(), value.as_str())))
}

/// Writes entries to a partition, and returns the `LEDGER.ENTRY` of each.
pub fn produce(broker: &str, topic: &str, entries: Vec<Payload>) -> Vec<String> {
    let socket = TcpStream::connect(broker).unwrap();
    socket.set_nodelay(true).unwrap();
    let send = |kind: Type, command, payload| {
        let command = BaseCommand { r#type: kind.into(), ..command };
        write_frame(&socket, Message { command, payload }).unwrap();
    };
    let answer = |kind: Type| loop {
        let command = read_frame(&socket).unwrap().command;
        if command.ping.is_none() {
            assert_eq!(command.r#type(), kind, "{:?}", (&command.error, &command.send_error));
            return command;
        }
    };
    let connect = Some(CommandConnect { protocol_version: Some(19), ..Default::default() });
    send(Type::Connect, BaseCommand { connect, ..Default::default() }, None);
    answer(Type::Connected);
    let lookup_topic = Some(CommandLookupTopic { topic: topic.into(), ..Default::default() });
    send(Type::Lookup, BaseCommand { lookup_topic, ..Default::default() }, None);
    answer(Type::LookupResponse);
    let producer = Some(CommandProducer { topic: topic.into(), ..Default::default() });
    send(Type::Producer, BaseCommand { producer, ..Default::default() }, None);
    let name = answer(Type::ProducerSuccess).producer_success.unwrap().producer_name;

    let count = entries.len();
    for (sequence_id, mut entry) in (0..).zip(entries) {
        (entry.metadata.producer_name, entry.metadata.sequence_id) = (name.clone(), sequence_id);
        let num_messages = entry.metadata.num_messages_in_batch;
        let request = Some(CommandSend { sequence_id, num_messages, ..Default::default() });
        send(Type::Send, BaseCommand { send: request, ..Default::default() }, Some(entry));
    }
    let ids = (0..count).map(|_| answer(Type::SendReceipt).send_receipt.unwrap().message_id);
    ids.map(Option::unwrap).map(|id| format!("{}.{}", id.ledger_id, id.entry_id)).collect()
}
