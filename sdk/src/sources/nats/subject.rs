//! Subject filters. No I/O.

pub(super) fn is_filter(filter: &str) -> bool {
    !filter.contains(|c: char| c.is_whitespace() || c.is_control())
        && filter.split('.').all(|word| !word.is_empty())
        && filter.rsplit('.').skip(1).all(|word| word != ">")
}

/// Whether `subject` passes one of `filters`, or there are none.
pub(super) fn passes(filters: &[String], subject: &str) -> bool {
    filters.is_empty() || filters.iter().any(|filter| meet(filter, subject, false))
}

/// Whether some subject matches both filters.
pub(super) fn overlap(one: &str, other: &str) -> bool {
    meet(one, other, true)
}

fn meet(filter: &str, other: &str, other_is_filter: bool) -> bool {
    let (mut filter, mut other) = (filter.split('.'), other.split('.'));
    loop {
        match (filter.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) => return true,
            (Some(_), Some(">")) if other_is_filter => return true,
            (Some(a), Some(b)) if a == b || a == "*" || (b == "*" && other_is_filter) => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_one_word_and_an_arrow_is_one_or_more() {
        let filters = ["a.*.c".to_owned(), "b.>".to_owned()];
        assert!(["a.b.c", "b.a", "b.a.a"].iter().all(|subject| passes(&filters, subject)));
        assert!(!["a.c", "a.b.c.d", "b", "a.>", "*.a"].iter().any(|s| passes(&filters, s)));
        assert!(overlap("a.*", "*.b") && overlap("a.b.c", "a.>") && !overlap("a", "a.>"));
        assert!(!["", "a..b", "a.", "a b", ">.a"].into_iter().any(is_filter));
    }
}
