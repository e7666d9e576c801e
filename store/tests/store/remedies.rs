//! An error's way out as data.

use leftoff_store::{Admin, Change, Error, Position, Remedy, Reset, ResetTo, Store};

#[test]
fn a_remedy_of_the_store_s_holder_survives_the_control_socket() {
    // A plan from another store passes here, and only the holder finds that the entry is missing.
    let other = Store::in_memory().unwrap();
    let reset = Reset::new("").set("a", Position::Offset(1));
    let id = other.source("s").unwrap().reset(reset).unwrap().history_id().unwrap();
    let plan = other.plan(Change::undo(id)).unwrap();

    let dir = tempfile::tempdir().unwrap();
    let holder = Store::open_or_create(&dir).unwrap();
    let (here, there) =
        (holder.apply(&plan).unwrap_err(), Admin::new(dir.path()).apply(&plan).unwrap_err());
    assert_eq!(there.remedies(), [Remedy::ReadHistory]);
    assert_eq!(format!("{there:?}"), format!("{here:?}"));
}

#[test]
fn the_hint_is_the_advice_and_then_each_remedy_in_whichever_order_they_were_added() {
    let error = Error::invalid("a line is too long")
        .with_remedy(Remedy::reset("a", ResetTo::Position(Position::Offset(9))))
        .with_hint("shorten it")
        .with_remedy(Remedy::RaiseLimit { setting: "max.line.bytes".into(), set_to: None });
    let lines = [
        "a line is too long",
        "  shorten it",
        "  or reset \"a\" to 9, which skips that record",
        "  or raise the limit max.line.bytes",
    ];
    assert_eq!(format!("{error:#}"), lines.join("\n"));
    assert_eq!(Error::invalid("another").with_way_out_of(&error).hint(), error.hint());
}
