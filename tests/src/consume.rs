//! Reading with the SDK.

use leftoff::{Consumer, Result};

use crate::DEADLINE;

/// Acks up to `count` records, nacks the rest of their batch, and returns their values.
pub async fn take(consumer: &mut Consumer, count: usize) -> Result<Vec<String>> {
    let mut values = Vec::new();
    while values.len() < count {
        let next = tokio::time::timeout(DEADLINE, consumer.next()).await.expect("a batch in time");
        let Some(mut batch) = next? else { break };
        let rest = batch.split_off(count - values.len());
        let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into();
        values.extend(batch.iter().map(|record| text(record.value())));
        batch.ack();
        rest.nack();
    }
    Ok(values)
}
