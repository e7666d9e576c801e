//! The source that is made from one polling function.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use leftoff::conformance::{self, Fixture};
use leftoff::sources::{Page, Polling};
use leftoff::{Consumer, ConsumerBuilder, Error, ErrorKind, Position, Reset, Result, Store};
use parking_lot::Mutex;

use crate::puppet::batch;
use crate::scripted::{read, values};

const PAGE: usize = 7;

/// Rows that are served in pages. As offsets, their ids are three apart.
#[derive(Clone, Default)]
struct Api {
    rows: Arc<Mutex<Vec<String>>>,
    has_tokens: bool,
}

impl Fixture for Api {
    type Source = Polling;

    fn source(&self) -> Polling {
        let rows = self.rows.clone();
        let source = match self.has_tokens {
            true => Polling::tokens(move |token| {
                let first = token.map_or(0, |token| token["row-".len()..].parse().unwrap());
                let (rows, mut page) = (rows.lock(), Page::new());
                rows.iter().skip(first).take(PAGE).for_each(|row| page.push(row.clone()));
                if rows.len() > first + PAGE {
                    page.more_at(format!("row-{}", first + PAGE));
                }
                ready(Ok(page))
            }),
            false => Polling::offsets(move |from| {
                let (rows, mut page) = (rows.lock(), Page::new());
                let wanted = (0..).step_by(3).zip(rows.iter()).filter(|(id, _)| *id >= from);
                wanted.take(PAGE).for_each(|(id, row)| page.push_at(id, row.clone()));
                ready(Ok(page))
            }),
        };
        source.interval(Duration::from_millis(10))
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let mut rows = self.rows.lock();
        let new = (rows.len()..rows.len() + count).map(|number| number.to_string());
        rows.extend(new.clone());
        Ok(new.map(String::into_bytes).collect())
    }
}

fn bounded(store: &Store, source: Polling) -> ConsumerBuilder {
    Consumer::builder(store, "s", source).stop_at_end(true)
}

fn stored(store: &Store) -> Position {
    store.source("s").unwrap().find(Polling::SPLIT).unwrap().unwrap().position().unwrap().clone()
}

#[tokio::test]
async fn polling_passes_the_conformance_suite_with_offsets_and_with_tokens() {
    for has_tokens in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let not_applicable =
            conformance::run(&dir, async || Api { has_tokens, ..Api::default() }).await;
        let expected = [
            "latest_is_pinned_before_the_first_record",
            "expiry_fails_and_auto_reset_records_a_gap",
            "replacement_is_never_read_as_the_same_log",
        ];
        assert_eq!(not_applicable, expected);
    }
}

#[tokio::test]
async fn a_page_that_shifts_after_an_ack_part_way_is_delivered_again_and_loses_nothing() {
    let (store, mut api) =
        (Store::in_memory().unwrap(), Api { has_tokens: true, ..Api::default() });
    api.append(5).await.unwrap();
    let mut consumer = bounded(&store, api.source()).start().await.unwrap();
    let mut first = batch(&mut consumer).await;
    let rest = first.split_off(3);
    assert_eq!(values(first), ["0", "1", "2"]);
    consumer.close().await.unwrap();
    drop(rest);

    // Passing over three records now would pass over "3".
    api.rows.lock().remove(0);
    assert_eq!(read(bounded(&store, api.source())).await.unwrap(), ["1", "2", "3", "4"]);
    assert_eq!(read(bounded(&store, api.source())).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_reset_to_the_api_s_own_token_reads_from_that_page() {
    let (store, mut api) =
        (Store::in_memory().unwrap(), Api { has_tokens: true, ..Api::default() });
    api.append(10).await.unwrap();
    read(bounded(&store, api.source())).await.unwrap();
    let reset = Reset::new("").set(Polling::SPLIT, Position::Token("row-8".into()));
    store.source("s").unwrap().reset(reset).unwrap();
    assert_eq!(read(bounded(&store, api.source())).await.unwrap(), ["8", "9"]);
}

#[tokio::test]
async fn a_cursor_that_moves_with_no_records_is_followed_and_stored() {
    let store = Store::in_memory().unwrap();
    let source = Polling::offsets(|from| {
        let mut page = Page::new();
        (from == 200).then(|| page.push_at(250, "found"));
        page.more_at((from + 100).min(500));
        ready(Ok(page))
    });
    assert_eq!(read(bounded(&store, source)).await.unwrap(), ["found"]);
    assert_eq!(stored(&store), Position::Offset(500));
}

#[tokio::test]
async fn a_bounded_run_ends_on_an_api_that_always_gives_a_new_token() {
    let store = Store::in_memory().unwrap();
    let source = Polling::tokens(|token| {
        let (token, mut page) = (token.unwrap_or_default(), Page::new());
        page.push(token.clone());
        page.caught_up_at(token + "x");
        ready(Ok(page))
    });
    for expected in ["", "x", "xx"] {
        assert_eq!(read(bounded(&store, source.clone())).await.unwrap(), [expected]);
    }
}

#[tokio::test]
async fn a_transient_error_is_retried_from_the_same_place_and_another_stops_the_consumer() {
    let (store, calls) = (Store::in_memory().unwrap(), Arc::new(AtomicU64::new(0)));
    let source = Polling::offsets(move |from| {
        let mut page = Page::new();
        (from < 2).then(|| page.push_at(from, from.to_string()));
        ready(match calls.fetch_add(1, Relaxed) {
            1 | 2 => Err(Error::new(ErrorKind::Unreachable, "503")),
            5.. => Err(Error::invalid("401")),
            _ => Ok(page),
        })
    });
    assert_eq!(read(bounded(&store, source.clone())).await.unwrap(), ["0", "1"]);
    assert_eq!(read(bounded(&store, source)).await.unwrap_err().to_string(), "401");
}

#[tokio::test]
async fn a_page_that_could_lose_or_repeat_records_stops_the_consumer_and_delivers_none() {
    for (offsets, cursor) in
        [(&[5, 5][..], None), (&[5, 4], None), (&[u64::MAX], None), (&[5], Some(5))]
    {
        let store = Store::in_memory().unwrap();
        let source = Polling::offsets(move |_| {
            let mut page = Page::new();
            offsets.iter().for_each(|offset| page.push_at(*offset, "x"));
            cursor.into_iter().for_each(|cursor| page.more_at(cursor));
            ready(Ok(page))
        });
        let error = read(bounded(&store, source)).await.unwrap_err();
        assert_eq!((error.kind(), stored(&store)), (ErrorKind::InvalidInput, Position::Offset(0)));
    }
    let source = Polling::tokens(|_| {
        let mut page = Page::new();
        page.more_at("x".repeat(1 << 20));
        ready(Ok(page))
    });
    let error = read(bounded(&Store::in_memory().unwrap(), source)).await.unwrap_err();
    assert!(error.to_string().contains("the limit is"), "{error}");
}

#[tokio::test]
async fn a_page_larger_than_a_chunk_comes_whole_and_in_order() {
    let source = Polling::tokens(|_| {
        let mut page = Page::new();
        (0..3000).for_each(|number| page.push(number.to_string()));
        ready(Ok(page))
    });
    let store = Store::in_memory().unwrap();
    let seen = read(bounded(&store, source).max_records_in_flight(1)).await.unwrap();
    assert!(seen.into_iter().eq((0..3000).map(|number| number.to_string())));
}
