//! What the stream does not say, and the catalog does: the published tables, and their keys.

use std::collections::HashMap;

use serde::Deserialize;

use super::connection::literal;
use super::event::Table;
use super::roster::{Look, Relation, Roster};
use super::server::Server;
use crate::{Error, Result};

/// SQL that joins the table `c` to its key's index `i`, and to `k.numbers`, the key's columns in
/// order. The key is the replica identity if that is an index, and else the primary key. A
/// deferrable primary key is no key, as two rows may hold it at once.
pub(super) const KEY_INDEX: &str =
    "LEFT JOIN pg_index i ON i.indrelid = c.oid AND CASE c.relreplident
        WHEN 'i' THEN i.indisreplident ELSE i.indisprimary AND i.indimmediate END,
    LATERAL (SELECT coalesce((i.indkey::int2[])[0:i.indnkeyatts - 1], '{}') AS numbers) k";

/// The tables `c` of the publications `p`.
pub(super) const PUBLISHED: &str = "pg_publication_tables p
    JOIN pg_namespace n ON n.nspname = p.schemaname
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = p.tablename";

/// SQL for whether the publication `p` includes the column in a row of `pg_attribute`. It reads
/// `attnames` through JSON, which gives NULL on an older server that lacks that column.
pub(super) const IS_PUBLISHED: &str = "(coalesce(to_jsonb(p) -> 'attnames' ? attname, true)
    AND (attgenerated = '' OR current_setting('server_version_num')::int >= 180000))";

const KEY_NAMES: &str = "array(SELECT attname FROM pg_attribute WHERE attrelid = c.oid
    AND attnum = ANY (k.numbers) ORDER BY array_position(k.numbers, attnum))";

/// SQL for whether `c` was created as a partition, and so never held a row outside its parent. If
/// it was, one command wrote the catalog rows of both its own columns and the system columns.
/// `ATTACH` rewrites those of its own.
const IS_BORN_ATTACHED: &str = "EXISTS (SELECT FROM pg_attribute u, pg_attribute s
    WHERE u.attrelid = c.oid AND s.attrelid = c.oid AND s.attnum = -1 AND u.attinhcount > 0
        AND u.xmin = s.xmin AND u.cmin = s.cmin)";

/// SQL that defines `tree`: each published table as its own root, and each partition under it.
/// `attached` is the last transaction that attached the partition or one above it, and `by_hand`
/// the last that did so with `ATTACH`.
fn tree(publication: &str) -> String {
    format!(
        "WITH RECURSIVE tree (id, root, attached, by_hand) AS (
            SELECT c.oid, c.oid, NULL::xid, NULL::xid FROM {PUBLISHED} WHERE p.pubname = {}
            UNION ALL SELECT c.oid, root, CASE WHEN age(attached) < age(h.xmin) THEN attached ELSE h.xmin END,
                CASE WHEN {IS_BORN_ATTACHED} OR age(by_hand) < age(h.xmin) THEN by_hand ELSE h.xmin END
            FROM tree JOIN pg_inherits h ON inhparent = id
            JOIN pg_class c ON c.oid = inhrelid AND relispartition)",
        literal(publication)
    )
}

/// Refuses a publication whose changes would come with a part of their key, or with NULL for what
/// was not logged.
pub(super) async fn check(server: &mut Server<'_>) -> Result<()> {
    let publication = &server.settings.publication;
    let sql = format!(
        "{}, keys AS (SELECT id, root, relkind, relreplident AS kind, {KEY_NAMES} AS names
            FROM tree JOIN pg_class c ON c.oid = id {KEY_INDEX})
         SELECT format('the publication leaves out %s, which is in the key of %s',
                    string_agg(quote_ident(attname), ', ') FILTER (WHERE NOT {IS_PUBLISHED}), c.oid::regclass),
                'publish all of the key, or make an index of published columns the REPLICA IDENTITY'
         FROM {PUBLISHED} JOIN pg_publication USING (pubname) {KEY_INDEX}, pg_attribute
         WHERE pubname = {} AND attrelid = c.oid AND attnum = ANY (k.numbers) GROUP BY c.oid
         HAVING NOT bool_and({IS_PUBLISHED}) AND bool_or({IS_PUBLISHED} OR pubupdate OR pubdelete)
         UNION ALL
         SELECT format('the partition %s logs less of a row than its root %s', part.id::regclass, root.id::regclass),
                format('run ALTER TABLE %s REPLICA IDENTITY FULL, or give the two the same one', part.id::regclass)
         FROM keys part JOIN keys root ON root.id = part.root AND part.id <> root.id
         WHERE part.relkind = 'r' AND part.kind <> 'f' AND root.kind <> 'n'
            AND (root.kind = 'f' OR part.kind = 'n' OR NOT part.names @> root.names)
         LIMIT 1",
        tree(publication),
        literal(publication)
    );
    match server.connection.query(&sql).await?.first().map(Vec::as_slice) {
        Some([why, hint]) => Err(Error::invalid(why.text().unwrap_or_default())
            .with_hint(hint.text().unwrap_or_default())),
        _ => Ok(()),
    }
}

#[derive(Deserialize)]
struct Listed {
    #[serde(flatten)]
    relation: Relation,
    /// It was published from the moment that it was made.
    was_born_published: bool,
    may_read: bool,
}

/// The query for the published tables and their partitions. To tell whether a table was published
/// from its creation, it assumes that a lower id was made earlier, and that a catalog row's `xmin`
/// last changed it. Where either misleads, a table is copied needlessly.
fn relations_query(publication: &str, has_schemas: bool) -> String {
    let schemas = "UNION ALL SELECT up.*, m.oid, true, d.xmin::text || ' ' || d.cmin::text FROM up JOIN pg_class c ON c.oid = ancestor
        JOIN pg_publication_namespace m ON pnnspid = relnamespace JOIN publication p ON p.oid = pnpubid
        LEFT JOIN pg_depend d ON (d.classid, d.objid, d.refclassid)
            = ('pg_class'::regclass, c.oid, 'pg_namespace'::regclass)";
    format!(
        "{}, publication AS (SELECT oid, puballtables FROM pg_publication WHERE pubname = {}),
         up (id, ancestor, attached) AS (SELECT id, id, NULL::xid FROM tree WHERE id = root
            UNION ALL SELECT id, inhparent, coalesce(attached, h.xmin) FROM up
            JOIN pg_class c ON c.oid = ancestor AND relispartition JOIN pg_inherits h ON inhrelid = ancestor),
         ways (id, ancestor, attached, member, is_wholesale, moved) AS (
            SELECT up.*, m.oid, false, NULL::text FROM up JOIN pg_publication_rel m ON prrelid = ancestor
                JOIN publication p ON p.oid = prpubid
            UNION ALL SELECT up.*, p.oid, true, NULL FROM up, publication p WHERE puballtables AND id = ancestor
            {}),
         first AS (SELECT DISTINCT ON (id) * FROM ways ORDER BY id, member, id <> ancestor, ancestor)
         SELECT c.oid::int8 AS id, c.oid::regclass::text AS name, nullif(t.root, c.oid)::int8 AS root,
            ('x' || left(md5(CASE WHEN t.root = c.oid THEN concat_ws(' ', member, moved, w.attached)
                ELSE concat_ws(' ', relfilenode, t.attached) END), 8))::bit(32)::int8 AS stamp,
            CASE WHEN is_wholesale THEN relfilenode::int8 ELSE 0 END AS file,
            relfilenode NOT IN (c.oid, 0) AS is_rewritten,
            c.xmin::text::int8 AS changed_by, t.attached::text::int8 AS attached_by,
            CASE WHEN t.root <> c.oid THEN {IS_BORN_ATTACHED} AND coalesce(age(by_hand) > age(a.xmin), true)
                ELSE coalesce(relfilenode IN (c.oid, 0) AND w.attached IS NULL AND member < c.oid
                    AND coalesce(moved = a.xmin::text || ' ' || a.cmin::text, true), false)
                END AS was_born_published,
            has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AS may_read
         FROM tree t JOIN pg_class c ON c.oid = t.id AND (relkind = 'r' OR t.root = c.oid)
         JOIN pg_attribute a ON attrelid = c.oid AND attnum = -1 LEFT JOIN first w ON w.id = c.oid
         ORDER BY c.oid",
        tree(publication),
        literal(publication),
        if has_schemas { schemas } else { "" }
    )
}

/// Whether a [`look`] would wait for a lock, such as that of a long `ALTER TABLE`.
pub(super) async fn is_locked(server: &mut Server<'_>, roster: &Roster) -> Result<bool> {
    let ids = Vec::from_iter(roster.ids().map(|id| id.to_string())).join(",");
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
         WHERE datname = current_database() AND mode = 'AccessExclusiveLock' AND relation = ANY ('{{{ids}}}'))"
    );
    Ok(server.connection.first(&sql).await? == ["t"])
}

/// Reads the publication's relations from the catalog. Given a `roster`, it also checks the
/// relations that are new to it for rows, and names those that have left the publication.
pub(super) async fn look(server: &mut Server<'_>, roster: Option<&Roster>) -> Result<Look> {
    let sql = relations_query(&server.settings.publication, server.version >= 150_000);
    let (mut look, connection) =
        (Look { lsn: server.end, ..Look::default() }, &mut server.connection);
    for listed in connection.records::<Listed>(&sql).await? {
        let Listed { mut relation, was_born_published, may_read } = listed;
        if roster.is_some_and(|roster| !roster.expects(relation.id)) && !was_born_published {
            // A frozen row may be so old that it seems to come from the future.
            let (name, oldest) = (&relation.name, "ORDER BY age(xmin) < 0 DESC, age(xmin) DESC");
            let sql = format!(
                "SELECT CASE WHEN age(xmin) < 0 THEN '0' ELSE xmin::text END FROM {name} {} LIMIT 1",
                if relation.root.is_some() { oldest } else { "" }
            );
            relation.oldest_row = match may_read {
                true => {
                    let rows = connection.query(&sql).await?;
                    rows.first().map(|row| {
                        row.first().and_then(|xid| xid.text()?.parse().ok()).unwrap_or(0)
                    })
                }
                false => Some(0),
            };
        }
        look.relations.push(relation);
    }
    let others = roster.iter().flat_map(|roster| roster.ids()).filter(|id| look.get(*id).is_none());
    let others = Vec::from_iter(others.map(|id| id.to_string())).join(",");
    let sql = format!(
        "SELECT oid::int8, oid::regclass::text FROM pg_class WHERE oid = ANY ('{{{others}}}')"
    );
    for row in connection.query(&sql).await? {
        let text = |index: usize| row.get(index)?.text();
        look.unpublished
            .extend(text(0).and_then(|id| id.parse().ok()).zip(text(1).map(String::from)));
    }
    Ok(look)
}

/// The names of each table's key columns, in order. A dropped table keeps its last known key.
#[derive(Default)]
pub(super) struct Keys(HashMap<u32, Vec<String>>);

impl Keys {
    /// Looks up one table, or all that are published.
    pub async fn load(&mut self, server: &mut Server<'_>, table: Option<u32>) -> Result<()> {
        #[derive(Deserialize)]
        struct NamesRow {
            id: u32,
            names: Vec<String>,
        }
        let (tables, which) = match table {
            Some(id) => ("pg_class c", format!("c.oid = {id}::oid")),
            None => (PUBLISHED, format!("p.pubname = {}", literal(&server.settings.publication))),
        };
        let sql = format!(
            "SELECT c.oid::int8 AS id, {KEY_NAMES} AS names FROM {tables} {KEY_INDEX} WHERE {which}"
        );
        let found = server.connection.records::<NamesRow>(&sql).await?;
        self.0.extend(found.into_iter().map(|found| (found.id, found.names)));
        Ok(())
    }

    /// Gives the table its key as the catalog has it now. With `marks_key`, the stream has marked
    /// the columns that were in the key at the time of the change, but gives neither their order
    /// nor whether they are the whole key.
    pub async fn mark(
        &mut self,
        server: &mut Server<'_>,
        table: &mut Table,
        marks_key: bool,
    ) -> Result<()> {
        let marked = std::mem::take(&mut table.key);
        let is_marked = |key: &Vec<usize>| {
            key.len() == marked.len() && key.iter().all(|at| marked.contains(at))
        };
        let in_catalog =
            |keys: &Self, table: &Table| Some(table.indexes_of(keys.0.get(&table.id)?));
        if !(marks_key && in_catalog(self, table).flatten().as_ref().is_some_and(is_marked)) {
            self.load(server, Some(table.id)).await?;
        }
        let names = self.0.get(&table.id).map_or(&[][..], Vec::as_slice);
        let is_part = marked.iter().all(|at| names.contains(&table.columns[*at].name));
        table.key = match in_catalog(self, table) {
            Some(Some(key)) if !marks_key || is_marked(&key) => key,
            Some(None) if is_part => Vec::new(),
            _ if marks_key => marked,
            _ => Vec::new(),
        };
        Ok(())
    }
}
