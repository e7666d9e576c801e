//! One consistent view of the published tables, and copying them in the order of their keys.
//!
//! The order of keys depends on types and collations, so only the server ever compares them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use super::catalog::{self, IS_PUBLISHED, KEY_INDEX, PUBLISHED};
use super::connection::{literal, quoted};
use super::decoder::Change;
use super::event::{Event, Op, Origin, Row, Table, Value};
use super::failure::{garbled, unreachable};
use super::place::{ChangePlace, Copied, Proof, SnapshotCursor, Start};
use super::roster::Roster;
use super::server::Server;
use crate::source::{Chunk, Feed, Link};
use crate::{Phase, Result};

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Listed {
    #[serde(flatten)]
    table: Table,
    is_partitioned: bool,
    filter: Option<String>,
    key: Vec<KeyPart>,
}

#[derive(Deserialize)]
struct KeyPart {
    name: String,
    type_name: String,
    collation: Option<String>,
    /// Whether the index orders this column as `<` does. If not, the server would have to sort the
    /// whole table to give it in key order.
    sorts_as_index: bool,
}

/// How to read one table.
struct Plan {
    table: Arc<Table>,
    /// A query for its published rows, to which conditions can be added.
    select: String,
    /// The key to order and resume by. Empty if the table has no published key that its index
    /// sorts.
    key: Vec<KeyPart>,
    /// The key's columns, types and collations, to tell whether a stored cursor is in the same
    /// order.
    order: String,
}

impl Plan {
    fn new(Listed { mut table, is_partitioned, filter, mut key }: Listed) -> Self {
        table.key = table.indexes_of(key.iter().map(|part| &part.name)).unwrap_or_default();
        if table.key.is_empty() || !key.iter().all(|part| part.sorts_as_index) {
            key.clear();
        }
        let select = format!(
            "SELECT {} FROM {}{}.{} WHERE ({})",
            list(table.columns.iter().map(|column| quoted(&column.name))),
            // A table that inherits from this one is published by itself.
            if is_partitioned { "" } else { "ONLY " },
            quoted(&table.schema),
            quoted(&table.name),
            filter.as_deref().unwrap_or("true"),
        );
        let order = list(key.iter().map(|part| {
            let collation = part.collation.as_deref().unwrap_or_default();
            format!("{} {} {collation}", part.name, part.type_name).trim_end().to_owned()
        }));
        Self { table: Arc::new(table), select, key, order }
    }

    fn key_names(&self) -> String {
        list(self.key.iter().map(|part| quoted(&part.name)))
    }

    /// The SQL expressions `texts`, cast to the types and collations of the key's columns.
    fn typed(&self, texts: impl Iterator<Item = String>) -> String {
        list(self.key.iter().zip(texts).map(|(part, text)| {
            let collation = part.collation.as_ref().map(|name| format!(" COLLATE {name}"));
            format!("CAST({text} AS {}){}", part.type_name, collation.unwrap_or_default())
        }))
    }

    fn constant(&self, key: &[String]) -> String {
        self.typed(key.iter().map(|text| literal(text)))
    }

    /// The key in the event's row, whose table may have had other columns than it has now.
    fn key_of(&self, event: &Event) -> Option<Vec<String>> {
        let row = event.row().filter(|_| !self.key.is_empty())?;
        let text = |part: &KeyPart| row.get(event.table.index_of(&part.name)?)?.text();
        self.key.iter().map(|part| text(part).map(String::from)).collect()
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

pub(super) struct Snapshot<'a> {
    server: Server<'a>,
    phase: Phase,
    /// The view holds exactly the transactions that committed before its LSN.
    origin: Origin,
    roster: Roster,
    /// Tables that need a copy, but joined the publication after this copy began.
    late: BTreeSet<u32>,
    /// The tables that are not yet whole, in order.
    plans: Vec<Plan>,
    cursor: SnapshotCursor,
}

impl<'a> Snapshot<'a> {
    /// With no `roster`, every published table is to be copied.
    pub async fn open(
        mut server: Server<'a>,
        start: &Start,
        roster: Option<Roster>,
    ) -> Result<Self> {
        // Only the making of a slot gives a view together with its exact place in the log.
        let slot = format!("leftoff_snapshot_{:016x}", fastrand::u64(..));
        server.connection.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
        let how = format!("{slot} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT");
        let lsn = server.create_slot(&how).await?;
        let sql = format!(
            "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::int8,
                    pg_drop_replication_slot('{slot}')"
        );
        let [time_ms] = server.connection.first(&sql).await?;
        let origin = Origin { lsn, time_ms: time_ms.parse().map_err(|_| garbled())?, xid: None };

        let mut cursor = start.cursor().cloned().unwrap_or(SnapshotCursor::START);
        let look = catalog::look(&mut server, roster.as_ref()).await?;
        let mut roster = roster.unwrap_or_else(|| Roster::pending(&look));
        if cursor == SnapshotCursor::START {
            roster.admit(&look);
        }
        let late = roster.joining(&look);
        let sql = tables_query(&server.settings.publication, cursor.table);
        let mut plans =
            Vec::from_iter(server.connection.records(&sql).await?.into_iter().map(Plan::new));
        plans.retain(|plan| roster.is_pending(plan.table.id) && !late.contains(&plan.table.id));
        if let Copied::UpTo { order, key } = &cursor.copied {
            let fits = |plan: &Plan| {
                (plan.table.id, &plan.order, plan.key.len()) == (cursor.table, order, key.len())
            };
            if !plans.first().is_some_and(fits) {
                cursor.copied = Copied::Unknown;
            }
        }
        Ok(Self { server, phase: start.phase(), origin, roster, late, plans, cursor })
    }

    /// The place of the snapshot's first row: one before the view's LSN. No commit has an odd LSN,
    /// so the rows share their positions with no change, and come before every change that the view
    /// lacks.
    pub fn first_place(&self) -> ChangePlace {
        ChangePlace::at(self.origin.lsn.saturating_sub(1))
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn names(&self) -> String {
        list(self.plans.iter().map(|plan| format!("{}.{}", plan.table.schema, plan.table.name)))
    }

    pub fn start_at(&self, place: ChangePlace) -> Start {
        match self.phase {
            Phase::Snapshot => Start::Snapshot(place, self.cursor.clone()),
            _ => Start::Copy(place, self.cursor.clone()),
        }
    }

    /// Keeps only the changes to rows that were already copied. The other rows will be copied from
    /// the view, with their changes applied.
    pub async fn keep_copied(&mut self, mut changes: Vec<Change>) -> Result<Vec<Change>> {
        let (id, is_begun) = (self.cursor.table, matches!(self.cursor.copied, Copied::UpTo { .. }));
        let is_copied = |table| {
            !self.late.contains(&table)
                && (!self.roster.is_pending(table) || table < id || (table == id && is_begun))
        };
        changes.retain(|change| is_copied(change.event.table.id));
        let (Copied::UpTo { key: last, .. }, Some(plan)) =
            (&self.cursor.copied, self.plans.first())
        else {
            return Ok(changes);
        };
        let key_of = |event: &Event| plan.key_of(event).filter(|_| event.table.id == id);
        let keys = list(changes.iter().enumerate().filter_map(|(index, change)| {
            let key = key_of(&change.event)?;
            Some(format!("({index}, {})", list(key.iter().map(|text| literal(text)))))
        }));
        if keys.is_empty() {
            return Ok(changes);
        }
        let key = plan.typed((2..).map(|number| format!("column{number}")));
        let last = plan.constant(last);
        let sql = format!("SELECT column1 FROM (VALUES {keys}) keys WHERE ({key}) > ({last})");
        let mut keep = vec![true; changes.len()];
        for row in self.server.connection.query(&sql).await? {
            let index = row.first().and_then(|index| index.text()?.parse::<usize>().ok());
            *index.and_then(|index| keep.get_mut(index)).ok_or_else(garbled)? = false;
        }
        let mut keep = keep.into_iter();
        changes.retain(|_| keep.next().unwrap_or(true));

        // An update may move a row's key into the copied range. Its unchanged large values were
        // then never sent, so fetch them from the view.
        for Change { event, .. } in &mut changes {
            let lacks = |row: &Row| event.op == Op::Create && row.contains(&Value::Unsent);
            let key = event.after.as_ref().filter(|row| lacks(row)).and_then(|_| key_of(event));
            let Some(key) = key else { continue };
            let (names, key) = (plan.key_names(), plan.constant(&key));
            let sql = format!("{} AND ({names}) = ({key})", plan.select);
            let Some(now) = self.server.connection.query(&sql).await?.pop() else { continue };
            for (column, value) in event.table.columns.iter().zip(event.after.iter_mut().flatten())
            {
                let found = plan.table.index_of(&column.name).and_then(|index| now.get(index));
                if let Some(found) = found.filter(|_| *value == Value::Unsent) {
                    *value = found.clone();
                }
            }
        }
        Ok(changes)
    }

    /// Sends the rows after the cursor. Returns where the stream goes on, and the roster there.
    pub async fn copy(
        mut self,
        feed: &Feed,
        link: &Link,
        proof: Proof,
    ) -> Result<(ChangePlace, Roster)> {
        let (mut place, log) = (self.first_place(), self.server.identity.clone());
        let begun = self.start_at(place).proven(proof).with_identity(self.roster.identity(&log));
        feed.send(Chunk::new(), begun).await?;
        for plan in std::mem::take(&mut self.plans) {
            self.lock(&plan).await?;
            self.copy_table(&plan, feed, link, proof, &mut place).await?;
        }
        let (place, roster) = (ChangePlace::at(self.origin.lsn), self.roster.copied());
        let ended = Start::Stream(place).proven(proof).with_identity(roster.identity(&log));
        feed.send(Chunk::new(), ended).await?;
        link.commit_soon();
        Ok((place, roster))
    }

    /// Locks a table, and fails if it was rewritten since the view was taken, as it would look
    /// empty in the view.
    async fn lock(&mut self, plan: &Plan) -> Result<()> {
        let Table { id, schema, name, .. } = &*plan.table;
        self.server.connection.query(&format!("{} LIMIT 0", plan.select)).await?;
        let sql = format!(
            "SELECT to_regclass({}) IS DISTINCT FROM {id}::oid OR EXISTS (SELECT FROM pg_class
                 WHERE (oid = {id} OR oid IN (SELECT relid FROM pg_partition_tree({id}::oid)))
                 AND relfilenode <> pg_relation_filenode(oid))",
            literal(&format!("{}.{}", quoted(schema), quoted(name)))
        );
        match self.server.connection.first(&sql).await? {
            [changed] if changed == "f" => Ok(()),
            _ => Err(unreachable(format!("{schema}.{name} was rewritten during the snapshot"))),
        }
    }

    async fn copy_table(
        &mut self,
        plan: &Plan,
        feed: &Feed,
        link: &Link,
        proof: Proof,
        place: &mut ChangePlace,
    ) -> Result<()> {
        let Table { id, schema, name, .. } = &*plan.table;
        let (mut sql, names) = (plan.select.clone(), plan.key_names());
        // Hold each event until the next is read, so that the last one's checkpoint can say that
        // the table is copied in full.
        let truncate = || Event::new(Op::Truncate, &plan.table, self.origin);
        let mut held = None;
        match Some(&self.cursor.copied).filter(|_| self.cursor.table == *id) {
            None | Some(Copied::Nothing) => {
                held = self.roster.was_copied_before(*id).then(truncate)
            }
            Some(Copied::UpTo { key, .. }) => {
                sql += &format!(" AND ({names}) > ({})", plan.constant(key))
            }
            Some(Copied::Unknown) => {
                link.notice(format!(
                    "{schema}.{name} has no key to resume its snapshot by, \
                     so it is copied again, after a truncate event"
                ));
                held = Some(truncate());
            }
        }
        if !plan.key.is_empty() {
            sql += &format!(" ORDER BY {names}");
        }
        self.server.connection.ask(&sql).await?;
        let mut chunk = Chunk::new();
        loop {
            let read =
                |row| Event { after: Some(row), ..Event::new(Op::Read, &plan.table, self.origin) };
            let next = self.server.connection.row().await?.map(read);
            if let Some(event) = std::mem::replace(&mut held, next) {
                let up_to = |key| Copied::UpTo { order: plan.order.clone(), key };
                self.cursor = match held {
                    Some(_) => SnapshotCursor {
                        table: *id,
                        copied: plan.key_of(&event).map_or(Copied::Unknown, up_to),
                    },
                    None => SnapshotCursor { table: id.saturating_add(1), copied: Copied::Nothing },
                };
                let at = std::mem::replace(place, place.next_row());
                chunk.detail(self.start_at(*place).proven(proof).detail());
                event.push(&mut chunk, &self.server.settings.database, at, *place);
            }
            if chunk.len_bytes() >= CHUNK_BYTES || (held.is_none() && !chunk.is_empty()) {
                let next = self.start_at(*place).proven(proof);
                feed.send(std::mem::take(&mut chunk), next).await?;
            }
            if held.is_none() {
                return Ok(());
            }
        }
    }
}

/// The published tables from the id `first` on, with the columns that the stream has for them.
fn tables_query(publication: &str, first: u32) -> String {
    format!(
        "SELECT c.oid::int8 AS id, p.schemaname AS schema, p.tablename AS name,
            c.relkind = 'p' AS is_partitioned, to_jsonb(p) ->> 'rowfilter' AS filter,
            array(SELECT json_build_object('name', attname, 'type_id', (
                    WITH RECURSIVE types (id, depth) AS (SELECT atttypid, 0 UNION ALL
                        SELECT typbasetype, depth + 1 FROM types JOIN pg_type ON oid = id AND typtype = 'd')
                    SELECT id::int8 FROM types ORDER BY depth DESC LIMIT 1))
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                AND {IS_PUBLISHED} ORDER BY attnum) AS columns,
            array(SELECT json_build_object(
                    'name', attname, 'type_name', format_type(atttypid, atttypmod),
                    'collation', nullif(attcollation, 0)::regcollation::text,
                    'sorts_as_index', (pg_type_is_visible(atttypid)
                            OR (SELECT typtype = 'e' FROM pg_type WHERE oid = atttypid))
                        AND i.indcollation[at - 1] = attcollation
                        AND i.indoption[at - 1] = i.indoption[0] AND i.indoption[0] IN (0, 3)
                        AND (SELECT opcdefault FROM pg_opclass WHERE oid = i.indclass[at - 1]))
                FROM unnest(k.numbers) WITH ORDINALITY part (number, at)
                JOIN pg_attribute ON attrelid = c.oid AND attnum = number ORDER BY at) AS key
         FROM {PUBLISHED} {KEY_INDEX}
         WHERE p.pubname = {} AND c.oid::int8 >= {first} ORDER BY c.oid",
        literal(publication)
    )
}
