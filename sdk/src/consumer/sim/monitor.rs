//! The monitor's timing, on a machine whose store and clock are the test's.

use std::num::NonZeroU32;
use std::time::Instant;

use crate::consumer::machine::{Answer, Delivery, Input, Machine, Settings};
use crate::source::Capabilities;
use crate::{Error, ErrorKind, Event};

/// Runs from alarm to alarm, for 200 checks at most. `heartbeat` gives the outcome of each check's
/// write by its number, or `None` for a disk that hangs. Returns the second and the count of each
/// of the monitor's events, and the error that stopped the consumer.
fn run(
    settings: Settings,
    is_cut_off: bool,
    heartbeat: impl Fn(usize) -> Option<bool>,
) -> (Vec<(u64, u32)>, Option<Error>) {
    let started = Instant::now();
    let (mut machine, mut now, mut counts) = (Machine::new(settings, started), started, Vec::new());
    let mut inputs = vec![Input::Tick];
    while counts.len() < 200 {
        let input = inputs.pop().unwrap_or(Input::TakeDelivery);
        let is_take = matches!(input, Input::TakeDelivery);
        let effects = machine.step(now, input);
        if effects.list && is_cut_off {
            let error = Error::new(ErrorKind::Unreachable, "no uplink");
            inputs.push(Input::ListingFailed { error, by_source: true });
        }
        let full = || Error::new(ErrorKind::OutcomeUnknown, "no space");
        let works = effects.request.and_then(|_| heartbeat(counts.len()));
        inputs.extend(
            works.map(|works| Input::Answer(works.then_some(Answer::Written).ok_or_else(full))),
        );
        let second = (now - started).as_secs();
        match effects.delivery {
            Some(Delivery::Event(Event::MonitorFailed { consecutive, .. })) => {
                counts.push((second, consecutive))
            }
            Some(Delivery::Event(Event::MonitorRecovered {})) => counts.push((second, 0)),
            Some(Delivery::Failed(error)) => return (counts, Some(error)),
            None if is_take => {
                now = machine.alarm().unwrap();
                inputs.push(Input::Tick);
            }
            _ => {}
        }
    }
    (counts, None)
}

fn settings() -> Settings {
    Settings::new("s", Capabilities::new())
}

#[test]
fn monitor_counts_1_2_0_1_to_5_and_then_stops_the_consumer() {
    let (counts, error) = run(settings(), false, |check| Some(check == 2));
    assert_eq!(counts, Vec::from_iter((15..).step_by(60).zip([1, 2, 0, 1, 2, 3, 4, 5])));
    let error = error.unwrap();
    assert!(error.kind() == ErrorKind::MonitorLimit && error.summary().contains("no space"));
}

#[test]
fn a_disk_that_hangs_fails_each_check_once_an_interval_has_passed() {
    let (counts, error) = run(settings(), false, |_| None);
    assert_eq!(counts, Vec::from_iter((75..).step_by(120).zip(1..=5)));
    assert!(error.unwrap().summary().contains("does not answer"));
}

#[test]
fn an_unreachable_source_is_counted_apart_and_has_no_limit_unless_given_one() {
    for (limit, checks) in [(None, 200), (NonZeroU32::new(8), 8)] {
        let mut settings = settings();
        settings.schedule.max_unreachable = limit;
        let (counts, error) = run(settings, true, |_| Some(true));
        assert_eq!(counts, Vec::from_iter((15..).step_by(60).zip(1..=checks)));
        assert_eq!(error.map(|error| error.kind()), limit.map(|_| ErrorKind::MonitorLimit));
    }
}
