//! An output that is refused, and that nothing changes then.

use super::readers::sql;
use super::{ingest, lines, sh, start, with_log};

#[test]
fn a_bad_output_is_exit_2_and_changes_nothing() {
    let tool = with_log(0..3);
    tool.write("text", "this is no database, and is long enough for SQLite to look at its header");
    sql(&tool, "CREATE TABLE records (other)");
    let everything = "find . -type d | sort; find . -type f | sort | xargs cksum";
    let before = sh(&tool, everything);
    for (flags, cause) in [
        ("--out s3://bucket/key", "no output for s3"),
        ("--out postgres://me:hunter2@127.0.0.1/db", "no output for postgres"),
        ("--out 'kafka://me:hunter2@127.0.0.1:1/t'", "a server's address"),
        ("--out sqlite3:db", "no output for sqlite3"),
        ("--out DIR:archive", "no output for DIR"),
        ("--out file://host/name", "no host"),
        ("--out dir:", "takes a path"),
        ("--out dir:~/archive", "no ~"),
        ("--out dir:missing/archive", "make its folder"),
        ("--out dir:text", "can't write to"),
        ("--out dir:text/below", "can't write to"),
        ("--out dir:leftoff-state/archive", "the store's own files"),
        ("--out dir:archive?sise=1MiB", "takes only size, age, compress, keep"),
        ("--out dir:archive?size=1&size=2", "only one size"),
        ("--out dir:archive?size=big", "not a size"),
        ("--out dir:archive?size=0", "can't be zero"),
        ("--out dir:archive?age=5", "with a unit"),
        ("--out dir:archive?keep=10", "needs a unit"),
        ("--out dir:archive?compress=lz4", "gzip, zstd or none"),
        ("*.jsonl --out dir:.", "is also an input"),
        ("--out sqlite:text", "not a database"),
        ("--out sqlite:db", "no column named split"),
        ("--out sqlite:.", "not a database"),
        ("--out sqlite:missing/db", "make its folder"),
        ("--out sqlite:new?table=", "can't be the table's name"),
        ("--out sqlite:new?table=sqlite_master", "can't be the table's name"),
        ("--out sqlite:new --format raw", "--format and --value don't apply"),
        ("*-wal --out sqlite:new", "is also an input"),
        ("--out kafka://127.0.0.1:1", "names no topic"),
        ("--out kafka://127.0.0.1:1/a,b", "no name for a Kafka topic"),
        ("--out kafka://me:hunter2@127.0.0.1:1/t", "login"),
        ("--out kafka://127.0.0.1:1/t?sasl.password=hunter2", "takes only guarantee"),
        ("--out kafka://127.0.0.1:1/t?guarantee=maybe", "at-least-once"),
        ("--out kafka://127.0.0.1:1/t --out-setting acks=1", "must stay all"),
        ("--out kafka://127.0.0.1:1/t --out-setting sasl.pasword=hunter2", "sasl.pasword"),
        ("--out kafka://127.0.0.1:1/t --out-setting hunter2", "--out-setting number 1"),
        ("--out kafka://127.0.0.1:1/t --out-settings text", "line 1 of the --out-settings file"),
        ("--out kafka://127.0.0.1:1/t --value json", "--value needs --format jsonl"),
        ("--out out --out-setting sasl.password=hunter2", "has no settings"),
        ("--out out --format raw --value json", "--value needs --format jsonl"),
        ("--out out --exec cat", "cannot be used with"),
        ("--batch-size 5", "--exec"),
        ("--out out --batch-age 1s", "cannot be used with"),
        ("--out db", "put sqlite: before"),
        ("--out=", "is empty"),
        ("--exec cat --batch-size 10k", "a number of records"),
        ("--exec=", "is empty"),
    ] {
        let output = start(&tool, flags).wait().expect_code(2).expect_stderr(cause);
        assert!(!output.stderr.contains("hunter2"), "{output}");
        assert_eq!(sh(&tool, everything), before, "{flags}");
    }
}

#[test]
fn a_bad_source_leaves_no_new_output_beside_a_store_that_exists() {
    let tool = with_log(0..3);
    ingest(&tool, "");
    for out in ["out", "dir:out", "sqlite:out"] {
        crate::run(&tool, &format!("ingest missing.log --name other --out {out}")).expect_code(2);
        assert!(!tool.path("out").exists(), "{out}");
    }
}

#[test]
fn a_file_s_name_may_hold_a_colon() {
    for (out, name) in
        [("out-08:00.log", "out-08:00.log"), ("./s3:x", "s3:x"), ("file:dir:a?b", "dir:a?b")]
    {
        let tool = with_log(0..3);
        ingest(&tool, &format!("--out {out} --format raw"));
        assert_eq!(tool.read(name), lines(0..3));
    }
}
