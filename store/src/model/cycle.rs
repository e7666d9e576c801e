//! Finding a cycle in unchecked lineage, such as that of a dump or a damaged store.

use std::collections::HashMap;

use crate::{Result, SplitId};

/// The splits of a cycle among the ancestors of `starts`. Each split is looked at once.
pub(crate) fn find_cycle<'a>(
    starts: impl IntoIterator<Item = &'a SplitId>,
    parents_of: impl Fn(&SplitId) -> Result<Vec<SplitId>>,
) -> Result<Option<Vec<SplitId>>> {
    let mut is_on_path = HashMap::new();
    // Each split on the way up, with the parents that are still to be followed.
    let mut path = Vec::<(SplitId, Vec<SplitId>)>::new();
    let mut starts = starts.into_iter().cloned();
    loop {
        let next = match path.last_mut() {
            Some((_, parents)) => parents.pop(),
            None => starts.next(),
        };
        match next.map(|id| (is_on_path.get(&id).copied(), id)) {
            Some((Some(true), id)) => {
                let path = path.into_iter().map(|(id, _)| id);
                return Ok(Some(path.skip_while(|other| *other != id).collect()));
            }
            Some((Some(false), _)) => {}
            Some((None, id)) => {
                is_on_path.insert(id.clone(), true);
                path.push((id.clone(), parents_of(&id)?));
            }
            None => match path.pop() {
                Some((done, _)) => drop(is_on_path.insert(done, false)),
                None => return Ok(None),
            },
        }
    }
}
