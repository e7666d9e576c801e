//! Changes into every output.

use std::collections::BTreeMap;

use super::rig::{Db, ITEMS, ids, parse};
use crate::outputs::troubles::{Feed, into_local_outputs};

struct Items(Db, u64);

impl Feed for Items {
    fn url(&self) -> String {
        self.0.url()
    }

    fn append(&mut self) {
        self.1 += self.0.add(50).len() as u64;
    }

    fn counts(&self) -> BTreeMap<String, u64> {
        [("items".into(), self.1)].into()
    }

    fn number(&self, value: &str) -> (String, u64) {
        ("items".into(), ids(&parse(&[value.into()]))[0] - 1)
    }

    fn can_rewind(&self) -> bool {
        false
    }

    fn has_keys(&self) -> bool {
        true
    }
}

#[test]
fn postgres_reaches_each_local_output_exactly_once_through_troubles() {
    into_local_outputs(|| Items(Db::new(ITEMS), 0));
}

#[cfg(feature = "kafka")]
#[test]
fn postgres_reaches_a_topic_exactly_once_through_troubles() {
    crate::outputs::troubles::into_kafka(Items(Db::new(ITEMS), 0));
}
