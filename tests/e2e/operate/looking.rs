use leftoff::AckedRange;
use leftoff::Inherit::{Continue, Fresh};
use serde_json::json;

use super::*;

#[test]
fn status_lists_splits_in_natural_order_with_exact_positions() {
    let fill = |source: &SourceStore| {
        add(source, &[("orders:10", "18446744073709551615"), ("orders:2", "0")]);
        source.split("orders:2", ["orders:2.0"], Continue).unwrap();
    };
    stopped_and_running(fill, |tool| {
        assert_eq!(positions(tool), "orders:2 0, orders:2.0 null, orders:10 18446744073709551615");
        let mut child = ok(tool, "status --json").json()[1].take();
        let updated = child["updated"].take();
        let updated: leftoff::Timestamp = updated.as_str().unwrap().parse().unwrap();
        let expected = json!({
            "source": "s", "split": "orders:2.0", "status": "waiting", "next": null,
            "phase": "streaming", "parents": ["orders:2"], "updated": null, "acked": [],
        });
        assert_eq!(child, expected);
        expect_line(&ok(tool, "status"), &format!("s orders:2.0 waiting - streaming {updated:.0}"));
    });
}

#[test]
fn status_shows_acked_ranges_while_there_are_any_and_a_reset_says_that_it_drops_them() {
    let fill = |source: &SourceStore| {
        generated(source);
        let range = |first, next| {
            AckedRange::new(Position::Offset(first), Position::Offset(next), next - first, 0)
        };
        let lease = source.acquire("0").unwrap();
        source.commit(Commit::new().acked(&lease, vec![range(11, 50), range(60, 70)])).unwrap();
    };
    stopped_and_running(fill, |tool| {
        let expected = json!([
            {"first": "11", "next": "50", "records": 39},
            {"first": "60", "next": "70", "records": 10},
        ]);
        assert_eq!(ok(tool, "status --json").json()[0]["acked"], expected);
        let table = ok(tool, "status --lag").stdout;
        let table = Vec::from_iter(table.split_whitespace()).join(" ");
        for cells in
            ["NEXT ACKED BEYOND END", "0 active 10 49 in 2 ranges 100", "1 active 50 - 100"]
        {
            assert!(table.contains(cells), "{table}");
        }
        let reset = ok(tool, "reset s --split 0 --shift-by -1 --execute");
        expect_line(&reset, "s 0 10 9 replays 1, drops the acks of 49 later records");
        expect_line(&ok(tool, "status"), "SOURCE SPLIT STATUS NEXT PHASE UPDATED");
    });
}

#[test]
fn lag_is_the_distance_to_the_end_and_a_source_without_a_url_has_none() {
    let fill = |source: &SourceStore| {
        generated(source);
        add(&source.store().source("t").unwrap(), &[("x", "1")]);
    };
    stopped_and_running(fill, |tool| {
        let status = ok(tool, "status --lag --json").expect_stderr("no lag for \"t\"").json();
        assert_eq!(fields(&status, &["split", "lag"]), "0 90, 1 50, 2 0, x null");
        let status = ok(tool, "status s --lag --json --url gen:?splits=2&records=20").json();
        assert_eq!(
            fields(&status, &["lag", "condition"]),
            "10 null, null beyond-end, null unlisted"
        );
    });
}

#[test]
fn a_watch_shows_changes_and_keeps_no_writer_out() {
    stopped_and_running(generated, |tool| {
        let mut watch = tool.spawn("status --watch --lag --json --interval 100ms".split(' '));
        watch.wait_until("it prints", |watch| watch.stdout().contains(r#""lag":90"#));
        ok(tool, "reset s --split 0 --to-offset 77 --execute");
        watch.wait_until("it shows the reset", |watch| watch.stdout().contains(r#""lag":23"#));
    });
}

#[test]
fn history_gives_each_change_oldest_first_and_filters_by_source() {
    let fill = |source: &SourceStore| {
        generated(source);
        add(&source.store().source("t").unwrap(), &[("x", "1")]);
    };
    stopped_and_running(fill, |tool| {
        tool.ok(["reset", "s", "--split=1", "--to-offset=7", "--reason=bad deploy", "--execute"]);
        ok(tool, "delete t --split x --execute");
        let history = ok(tool, "history --json").json();
        assert_eq!(fields(&history, &["id", "source", "kind"]), "1 s reset, 2 t delete");
        assert_eq!(fields(&history[0]["changes"], &["split", "before", "after"]), "1 50 7");
        assert!(history[0]["who"].as_str().unwrap().contains("leftoff"), "{history}");
        assert!(history[0]["time"].as_str().unwrap().parse::<leftoff::Timestamp>().is_ok());

        let text = ok(tool, "history s");
        expect_line(&text, "1 50 7 replays 43");
        assert!(text.stdout.contains("bad deploy") && !text.stdout.contains("delete"), "{text}");
    });
}

#[test]
fn the_tree_shows_a_merge_once_after_all_of_its_parents() {
    let fill = |source: &SourceStore| {
        add(source, &[("T", "5"), ("U", "9")]);
        source.split("T", ["t10", "t2"], Continue).unwrap();
        source.merge(["t10", "t2"], "m", Fresh).unwrap();
        source.split("m", ["n"], Continue).unwrap();
        source.delete("T").unwrap();
    };
    let expected = "\
T  deleted  5
├─ t2  active  5
│  └─ merges into m, below
└─ t10  active  5
   └─ m  waiting  -  merge of t2, t10  fresh log
      └─ n  waiting  -
U  active  9
";
    stopped_and_running(fill, |tool| {
        assert_eq!(ok(tool, "lineage s").stdout, expected);
        let dot = ok(tool, "lineage s --format dot");
        expect_line(&dot, r#""t2" -> "m" [label=fresh];"#);
        assert_eq!(dot.stdout.matches(" -> ").count(), 5, "{dot}");
    });
}

const MANY: usize = 10_000;

fn deep_and_wide(source: &SourceStore) {
    add(source, &[("deep0", "1"), ("wide", "1")]);
    let link = |commit: Commit, n: usize| {
        commit.lineage([format!("deep{n}")], [format!("deep{}", n + 1)], Continue)
    };
    let children = (0..MANY).map(|n| format!("wide{n}"));
    source
        .commit((0..MANY).fold(Commit::new(), link).lineage(["wide"], children, Continue))
        .unwrap();
}

#[test]
fn output_stays_linear_for_a_deep_chain_and_a_wide_parent() {
    let tool = stopped(deep_and_wide);
    let tree = ok(&tool, "lineage s").stdout;
    assert_eq!(tree.matches("  waiting").count(), 2 * MANY);
    assert!(tree.len() < 2 * MANY * 100, "{} bytes", tree.len());
    assert_eq!(ok(&tool, "lineage s --format dot").stdout.matches(" -> ").count(), 2 * MANY);

    ok(&tool, "reset s --all-splits --to-offset 0 --execute");
    ok(&tool, "delete s --all-splits --execute").expect_stderr("Changed 20002 splits");
    assert!(ok(&tool, "history").stdout.contains("and 19982 more"));
}

const ODD_NAMES: [&str; 8] = [
    "a,b",
    "say \"hi\"",
    "ends in \\",
    "two\nlines",
    "two\\nlines",
    "注文:0",
    "\x1b[2J\x07\u{9b}31m",
    "\u{202e}txt &amp; \"]; x -> y",
];

fn odd_names(source: &SourceStore) {
    add(source, &[("p\r", "5")]);
    source.split("p\r", ODD_NAMES, Continue).unwrap();
    source.delete("p\r").unwrap();
}

#[test]
fn odd_names_stay_plain_text_and_exact_in_json() {
    let tool = stopped(odd_names);
    let mut outputs = Vec::new();
    for name in ODD_NAMES {
        let reset = ["reset", "s", "--to-offset=1", "--split", name, "--reason", name, "--execute"];
        let done = tool.ok(reset);
        assert_eq!(done.stdout.lines().count(), 2, "{done}");
        outputs.push(done);
    }
    outputs.push(run(&tool, "delete s --split 31m\x1b").expect_code(2));
    let lines = ["status", "lineage s", "lineage s --format dot", "history", "gc --older-than 0"];
    outputs.extend(lines.map(|line| ok(&tool, line)));
    for output in outputs {
        let is_active = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
        assert!(!(output.stdout.clone() + &output.stderr).contains(is_active), "{output}");
    }
    assert_eq!(ok(&tool, "status").stdout.lines().count(), ODD_NAMES.len() + 2);
    let status = ok(&tool, "status --json").json();
    for name in ODD_NAMES {
        let is_reset = |row: &Value| row["split"] == name && row["next"] == "1";
        assert!(status.as_array().unwrap().iter().any(is_reset), "{name:?}");
    }
}

/// A line of dot with `_` for each quoted string, and those strings as they are written.
fn unquote(line: &str) -> (String, Vec<String>) {
    let (mut shape, mut strings, mut chars) = (String::new(), Vec::new(), line.trim().chars());
    while let Some(c) = chars.next() {
        if c != '"' {
            shape.push(c);
            continue;
        }
        let mut string = String::new();
        loop {
            match chars.next().unwrap_or_else(|| panic!("an open quote in {line}")) {
                '"' => break,
                '\\' => string.extend(['\\'].into_iter().chain(chars.next())),
                c => string.push(c),
            }
        }
        shape.push('_');
        strings.push(string);
    }
    (shape, strings)
}

#[test]
fn odd_names_are_distinct_quoted_nodes_in_dot() {
    let dot = ok(&stopped(odd_names), "lineage s --format dot").stdout;
    let mut children = std::collections::BTreeSet::new();
    for (shape, strings) in dot.lines().map(unquote) {
        match shape.as_str() {
            "_ -> _;" => assert!(children.insert(strings[1].clone()), "{dot}"),
            "digraph _ {" | "node [shape=box];" | "}" => {}
            "_ [label=_, style=bold];" | "_ [label=_, style=dashed];" => {}
            _ => panic!("a name broke out of its quotes: {shape}"),
        }
    }
    assert_eq!(children.len(), ODD_NAMES.len());
}

#[test]
fn a_closed_pipe_is_a_quiet_exit_and_does_not_cancel_a_change() {
    let tool = stopped(generated);
    let into_closed_pipe = |line: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = tool.command(line.split(' ')).stdout(writer).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(
        into_closed_pipe("reset s --all-splits --to-offset 3 --execute").starts_with("Changed")
    );
    assert_eq!(positions(&tool), "0 3, 1 3, 2 3");
    for line in ["status", "status --json", "status --watch", "lineage s", "history --json"] {
        assert_eq!(into_closed_pipe(line), "", "{line}");
    }
}

#[test]
fn no_command_makes_a_store_and_an_unknown_source_gets_the_nearest_name() {
    let (empty, filled) = (crate::tool(), stopped(generated));
    for line in ["status ss", "lineage ss", "history ss", "delete ss --all-splits --execute"] {
        refused(&filled, line, 2, "the nearest name is \"s\"");
        run(&empty, line).expect_code(2);
    }
    for line in ["gc --older-than 1d", "undo 1", "reset s --all-splits --to-offset 1"] {
        run(&empty, &format!("{line} --execute")).expect_code(2);
    }
    assert!(!empty.store().exists());
}

#[test]
fn history_shows_a_possible_gap_with_its_split_position_and_reason() {
    let fill = |source: &SourceStore| {
        add(source, &[("a", "80")]);
        let lease = source.acquire("a").unwrap();
        let gap =
            |commit: Commit, to| commit.possible_gap(&lease, Position::Offset(to).into(), "why");
        source.commit([80, 592].into_iter().fold(Commit::new(), gap)).unwrap();
    };
    stopped_and_running(fill, |tool| {
        let text = ok(tool, "history");
        assert!(text.stdout.contains("  possible gap of s by "), "{text}");
        expect_line(&text, "a 80 80 records may be lost here");
        expect_line(&text, "a 80 592 skips 512, where records may be lost");
        let json = ok(tool, "history --json").json();
        assert_eq!(fields(&json, &["kind", "reason"]), "possible-gap why, possible-gap why");
        assert_eq!(fields(&json[1]["changes"], &["split", "before", "after"]), "a 80 592");
    });
}
