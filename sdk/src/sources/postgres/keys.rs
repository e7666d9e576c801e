//! The keys of tables that log whole rows, whose stream does not mark them.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::event::Table;
use super::server::{KEY_COLUMNS, Server};
use super::settings::Settings;
use crate::Result;

/// A login costs far more than a question, and a backlog may need thousands of those. But a
/// connection takes one of the server's WAL senders.
const KEEP_CONNECTION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Keys<'a> {
    /// The names of each table's key columns. One that was dropped keeps its last.
    known: HashMap<u32, Vec<String>>,
    connection: Option<(Server<'a>, Instant)>,
}

impl<'a> Keys<'a> {
    /// Looks up one table, or all.
    pub async fn load(&mut self, server: &mut Server<'_>, table: Option<u32>) -> Result<()> {
        #[derive(Deserialize)]
        struct Found {
            id: u32,
            names: Vec<String>,
        }
        let all = "relkind IN ('r', 'p') AND relreplident IN ('f', 'n')";
        let which = table.map_or(all.into(), |id| format!("c.oid = {id}::oid"));
        let sql = format!(
            "SELECT c.oid::int8 AS id, array(SELECT attname FROM pg_attribute
                 WHERE attrelid = c.oid AND attnum = ANY ({KEY_COLUMNS})) AS names
             FROM pg_class c WHERE {which}"
        );
        let found = server.connection.records::<Found>(&sql).await?;
        self.known.extend(found.into_iter().map(|found| (found.id, found.names)));
        Ok(())
    }

    /// Marks the table's key as the catalog has it now.
    pub async fn mark(&mut self, table: &mut Table, settings: &'a Settings) -> Result<()> {
        self.hang_up_if_idle();
        let mut server = match self.connection.take() {
            Some((server, _)) => server,
            None => Server::connect(settings).await?,
        };
        self.load(&mut server, Some(table.id)).await?;
        self.connection = Some((server, Instant::now()));
        let fits = |names: &&Vec<String>| names.iter().all(|name| table.index_of(name).is_some());
        let names = self.known.get(&table.id).filter(fits);
        for column in &mut table.columns {
            column.is_key = names.is_some_and(|names| names.contains(&column.name));
        }
        Ok(())
    }

    pub fn hang_up_if_idle(&mut self) {
        self.connection.take_if(|(_, used)| used.elapsed() > KEEP_CONNECTION);
    }

    pub fn hang_up(&mut self) {
        self.connection = None;
    }
}
