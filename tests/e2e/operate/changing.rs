use super::*;

fn tablet(source: &SourceStore) {
    add(source, &[("T", "at:3.1200"), ("U", "at:2.7")]);
}

#[test]
fn children_inherit_whether_the_parent_is_deleted_before_or_after_it_splits() {
    let (split, delete) = ("split s --parent T --child t1 --child t2", "delete s --split T");
    for order in [[split, delete], [delete, split]] {
        stopped_and_running(tablet, |tool| {
            for line in order {
                let before = states(tool);
                ok(tool, line).expect_stderr("add --execute");
                assert_eq!(states(tool), before);
                ok(tool, &format!("{line} --execute"));
            }
            ok(tool, &format!("{split} --execute")).expect_stderr("Nothing changed");
            assert_eq!(
                states(tool),
                "T deleted at:3.1200, U active at:2.7, t1 active at:3.1200, t2 active at:3.1200"
            );
        });
    }
}

#[test]
fn a_merge_takes_the_lowest_parent_and_a_fresh_child_its_own_beginning() {
    stopped_and_running(tablet, |tool| {
        let plan = ok(tool, "split s --parent T U --child m --execute");
        expect_line(&plan, "s m - - added, waits for its parents");
        ok(tool, "split s --parent U --child f --fresh --execute");
        let plan = ok(tool, "delete s --split T --split U --execute");
        expect_line(&plan, "s m - at:2.7 stops waiting");
        expect_line(&plan, "s f - beginning stops waiting");
    });
}

#[test]
fn deleting_all_splits_keeps_their_checkpoints_and_can_be_undone() {
    stopped_and_running(generated, |tool| {
        ok(tool, "delete s --all-splits --reason retired --execute");
        assert_eq!(states(tool), "0 deleted 10, 1 deleted 50, 2 deleted 100");
        ok(tool, "undo 1 --execute");
        assert_eq!(states(tool), "0 active 10, 1 active 50, 2 active 100");
    });
}

#[test]
fn gc_drops_only_an_old_tombstone_whose_children_have_inherited() {
    stopped_and_running(tablet, |tool| {
        ok(tool, "split s --parent T --child t1 --execute");
        ok(tool, "delete s --split T --split U --execute");
        ok(tool, "gc --older-than 1d --execute").expect_stderr("Nothing changed");
        expect_line(&ok(tool, "gc --older-than 0s"), "s T at:3.1200 - removed");
        assert_eq!(positions(tool), "T at:3.1200, U at:2.7, t1 at:3.1200");

        ok(tool, "gc --older-than PT0S --execute");
        assert_eq!(states(tool), "U deleted at:2.7, t1 active at:3.1200");
        expect_line(&ok(tool, "lineage s"), "t1 active at:3.1200 child of T (dropped)");
    });
}

#[test]
fn bad_lineage_is_refused_with_its_cause() {
    stopped_and_running(tablet, |tool| {
        ok(tool, "split s --parent T --child t1 --execute");
        for (line, text) in [
            ("split s --parent TT --child x", "the nearest name is \"T\""),
            ("split z --parent T --child x", "no source \"z\""),
            ("split s --parent t1 --child T", "its own ancestor"),
            ("split s --parent U --child x --child U", "its own ancestor"),
            ("split s --parent U --child t1", "recorded as a child of [\"T\"]"),
            ("split s --parent T --child t1 --fresh", "never changes"),
            ("split s --parent T --child=", "may not be empty"),
            ("split s --parent T", "--child"),
            ("delete s --split T --split t11", "the nearest name is \"t1\""),
            ("delete z --all-splits", "no source \"z\""),
            ("delete s", "--all-splits"),
            ("gc --older-than soon", "7d"),
        ] {
            refused(tool, &format!("{line} --execute"), 2, text);
        }
    });
}

#[test]
fn a_deleted_family_is_not_read_again_however_often_gc_runs() {
    let tool = crate::tool();
    let ingest = "ingest gen:?splits=1&records=10&split-at=5 --name s";
    assert_eq!(ok(&tool, ingest).stdout.lines().count(), 15);
    ok(&tool, "delete s --all-splits --execute");
    for _ in 0..4 {
        ok(&tool, "gc --older-than 0s --execute");
        assert_eq!(ok(&tool, ingest).stdout, "");
    }
    assert_eq!(states(&tool), "0.0 deleted 10, 0.1 deleted 10");
}
