//! The store alone, in a program with no async and no SDK: it pages through an API whose cursor is
//! opaque, and keeps a running total that counts each page exactly once.
//!
//! `cargo run --example cursor -- STORE` reads two pages a run.

use leftoff_store::{Commit, Position, Store};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let dir = std::env::args_os().nth(1).ok_or("usage: cursor STORE")?;
    let store = Store::open_or_create(dir)?;
    let billing = store.source("billing")?;
    let lease = billing.acquire("invoices")?;

    let checkpoint = lease.checkpoint();
    let mut cursor = checkpoint.and_then(|at| at.position().token().map(<[u8]>::to_vec));
    let mut total: u64 = match billing.get("total")? {
        Some(text) => String::from_utf8(text)?.parse()?,
        None => 0,
    };
    for _ in 0..2 {
        let Some(Page { amounts, next }) = fetch(cursor.as_deref()) else { break };
        total += amounts.iter().sum::<u64>();
        // One commit: no crash can keep the total without the cursor, or the cursor without it.
        let commit = Commit::new().advance(&lease, Position::Token(next.clone()));
        billing.commit(commit.put("total", total.to_string()))?;
        cursor = Some(next);
    }
    println!("total: {total}");
    Ok(store.close()?)
}

struct Page {
    amounts: &'static [u64],
    next: Vec<u8>,
}

/// Stands for a web API.
fn fetch(cursor: Option<&[u8]>) -> Option<Page> {
    let (amounts, next): (&[u64], _) = match cursor {
        None => (&[120, 80], "x9Fq"),
        Some(b"x9Fq") => (&[300], "a0Lk"),
        Some(b"a0Lk") => (&[45, 5], "m77Z"),
        Some(_) => return None,
    };
    Some(Page { amounts, next: next.into() })
}
