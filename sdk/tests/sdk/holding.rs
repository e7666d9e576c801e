//! What records that the application holds cost.

use std::collections::BTreeSet;

use leftoff::source::Chunk;
use leftoff::sources::Generator;
use leftoff::{Consumer, Position, Store};

use crate::puppet::{Stage, batch, soon};

#[tokio::test]
async fn reading_goes_on_while_one_record_of_each_batch_is_held() {
    let (store, source) =
        (Store::in_memory().unwrap(), Generator::new().splits(1).records(1_000_000));
    let mut consumer =
        Consumer::builder(&store, "s", source).stop_at_end(true).start().await.unwrap();
    let (mut held, mut count) = (Vec::new(), 0);
    while let Some(mut batch) = soon(consumer.next()).await.unwrap() {
        count += batch.len();
        batch.split_off(1).ack();
        held.push(batch);
    }
    assert_eq!(count, 1_000_000);
    for (one, offset) in held.into_iter().zip((0_u64..).step_by(4096)) {
        assert_eq!(one.get(0).unwrap().value(), Some(offset.to_string().as_bytes()));
        one.ack();
    }
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn owned_records_share_their_bytes_until_those_held_keep_twice_the_bound_alive() {
    const CHUNK_BYTES: usize = 100_000;
    let mut stage = Stage::new(&["a"]);
    let builder = stage.builder().max_bytes_in_flight(5 * CHUNK_BYTES);
    let (mut consumer, [feed]) = stage.start(builder).await;
    let (mut held, mut shared) = (Vec::new(), BTreeSet::new());
    for number in 0..100 {
        let (mut chunk, at) = (Chunk::with_capacity(2, CHUNK_BYTES), Position::Offset);
        chunk.detail(b"detail");
        chunk
            .push(at(2 * number), at(2 * number + 1), Some(b"small"))
            .key(b"k")
            .timestamp_ms(5)
            .header("h", None);
        chunk.push(at(2 * number + 1), at(2 * number + 2), Some(&[0; CHUNK_BYTES - 100]));
        soon(feed.send(chunk, at(2 * number + 2))).await.unwrap();
        let (records, ack) = batch(&mut consumer).await.into_parts();
        let address = records.get(0).unwrap().value().unwrap().as_ptr();
        let small = records.into_iter().next().unwrap();
        shared.extend((small.value().unwrap().as_ptr() == address).then_some(number));
        held.push(small);
        ack.ack();
    }
    assert_eq!(shared, (0..9).collect());
    let check = move || {
        for (record, number) in held.iter().zip(0..) {
            assert_eq!((record.value(), record.key()), (Some(&b"small"[..]), Some(&b"k"[..])));
            assert_eq!(
                (record.position(), record.split().as_str()),
                (Position::Offset(2 * number), "a")
            );
            assert_eq!(Vec::from_iter(record.headers()), [("h", None)]);
            assert_eq!(record.timestamp().unwrap().as_millisecond(), 5);
        }
    };
    std::thread::spawn(check).join().unwrap();
}
