use leftoff_store::{Checkpoint, ErrorKind, Phase, Position};

use crate::support::{Scratch, at};

const KINESIS: &str = "49590338271490256608559692538361571095921575989136588898";

#[test]
fn every_kind_of_position_survives_text_json_and_a_crash() {
    let after = format!("after:{KINESIS}.7");
    let texts = ["0", "18446744073709551615", "at:3.1200", &after, "token:AP8=", "token:"];
    let texts = [&texts[..], &["beginning", "time:1969-12-31T23:59:59.000000001Z"]].concat();
    let scratch = Scratch::new();
    for text in &texts {
        assert_eq!(at(text).to_string(), *text);
        assert_eq!(serde_json::to_string(&at(text)).unwrap(), format!("\"{text}\""));
        scratch.commit(text, text);
    }
    let scratch = scratch.crash();
    for text in texts {
        assert_eq!(scratch.split(text).position(), Some(&at(text)));
    }
}

#[test]
fn text_that_is_no_position_is_refused() {
    let texts = ["", "-1", "+1", "4.2E+11", "18446744073709551616", "at:", "at:1..2", "at:1.x"];
    for text in texts.into_iter().chain(["time:noon", "token:!", "latest", "next:4"]) {
        assert_eq!(text.parse::<Position>().unwrap_err().kind(), ErrorKind::InvalidInput, "{text}");
    }
}

#[test]
fn a_commit_may_stay_or_go_forward_and_never_back() {
    let time = "time:2026-03-01T08:00:00Z";
    let rows = [
        ("5", "5", true),
        ("5", "6", true),
        ("5", "4", false),
        ("at:3.99", "at:3.1200", true),
        ("at:3.1200", "at:3.99", false),
        ("at:9.5", "at:10.0", true),
        ("at:007", "at:7", true),
        ("at:3.1", "after:3.1", true),
        ("after:3.1", "at:3.1", false),
        ("after:3.1", "at:3.2", true),
        ("beginning", "token:AA==", true),
        (time, "after:1", true),
        ("token:Ag==", "token:AQ==", true),
        ("5", "beginning", false),
        ("5", time, false),
        ("5", "at:6", false),
        ("token:AA==", "6", false),
    ];
    let scratch = Scratch::new();
    for (from, to, allowed) in rows {
        let lease = scratch.source.acquire(format!("{from} to {to}")).unwrap();
        lease.commit(at(from)).unwrap();
        let refusal = lease.commit(at(to)).err().map(|error| error.kind());
        assert_eq!(refusal, (!allowed).then_some(ErrorKind::GoesBack), "{from} to {to}");
        assert_eq!(lease.checkpoint().unwrap().position(), &at(if allowed { to } else { from }));
    }
}

#[test]
fn the_phase_decides_before_the_position() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("T").unwrap();
    let snapshot = |position| Checkpoint::new(at(position)).with_phase(Phase::Snapshot);
    lease.commit(snapshot("900")).unwrap();
    lease.commit(Checkpoint::new(at("at:3.1"))).unwrap();
    scratch.refused(ErrorKind::GoesBack, || lease.commit(snapshot("at:9.9")));
}

#[test]
fn a_bare_position_keeps_phase_and_identity_and_drops_the_detail() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("T").unwrap();
    let first = Checkpoint::new(at("1")).with_phase(Phase::Snapshot).with_identity("topic id");
    lease.commit(first.clone().with_detail("epoch")).unwrap();
    lease.commit(at("2")).unwrap();
    assert_eq!(scratch.crash().split("T").checkpoint(), Some(&first.moved_to(at("2"))));
}

#[test]
fn a_checkpoint_survives_json_whole() {
    let checkpoint = Checkpoint::new(at("9007199254740993")).with_phase(Phase::Snapshot);
    let checkpoint = checkpoint.with_identity([0, 255]).with_detail("key").with_resets(3);
    let json = serde_json::to_string(&checkpoint).unwrap();
    assert_eq!(serde_json::from_str::<Checkpoint>(&json).unwrap(), checkpoint);
}

#[test]
fn only_a_token_has_a_tokens_bytes() {
    assert_eq!(at("token:AP8=").token(), Some(&[0, 255][..]));
    assert_eq!(at("7").token(), None);
}
