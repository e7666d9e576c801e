//! What tells a subscription from an earlier one of its name. No I/O.
//!
//! The service gives a subscription no id and no time of creation. What is left is its topic, which
//! it can't change, and a label that its owner may set.

use gcloud_googleapis::pubsub::v1::Subscription;

pub(super) const LABEL: &str = "leftoff-id";

/// `TOPIC`, or `TOPIC LABEL`. Neither can hold a space.
pub(super) fn of(subscription: &Subscription) -> String {
    match subscription.labels.get(LABEL) {
        Some(label) => format!("{} {label}", subscription.topic),
        None => subscription.topic.clone(),
    }
}

/// How the subscription differs from the one that was read, if it is another.
pub(super) fn change(before: &str, now: &str) -> Option<String> {
    let [(topic, label), (new_topic, new_label)] =
        [before, now].map(|mark| mark.split_once(' ').unwrap_or((mark, "")));
    // A subscription outlives its topic, and keeps its messages.
    if topic != new_topic && new_topic != "_deleted-topic_" {
        return Some(format!("the subscription's topic was {topic}, and is now {new_topic}"));
    }
    (!label.is_empty() && label != new_label).then(|| {
        format!("the subscription was made anew (its {LABEL} was {label:?}, and is {new_label:?})")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_may_be_added_but_not_changed_or_lost() {
        for (before, now, differs) in [
            ("t", "t", false),
            ("t", "t 1", false),
            ("t 1", "t 1", false),
            ("t 1", "t 2", true),
            ("t 1", "t", true),
            ("t 1", "u 1", true),
            ("t 1", "_deleted-topic_ 1", false),
            ("_deleted-topic_ 1", "t 1", true),
        ] {
            assert_eq!(change(before, now).is_some(), differs, "{before} to {now}");
        }
    }
}
