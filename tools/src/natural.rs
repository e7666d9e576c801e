//! The order in which people expect names: `orders:2` before `orders:10`.

use std::cmp::Ordering;

/// Compares runs of digits as numbers of any size, and the rest byte by byte.
pub(crate) fn order(a: &str, b: &str) -> Ordering {
    pieces(a).cmp(pieces(b)).then_with(|| a.cmp(b))
}

fn pieces(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| match run[0] {
        b'0'..=b'9' => {
            let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
            (b'0', digits.len(), digits)
        }
        byte => (byte, 0, &run[..0]),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_within_names_are_compared_by_value() {
        let huge = "t:100000000000000000000000";
        let sorted =
            ["0", "0.1", "2", "10", "t", "t:02", "t:2", "t:2.9", "t:2.10", "t:10", huge, "é"];
        let mut names = sorted;
        names.reverse();
        names.sort_by(|a, b| super::order(a, b));
        assert_eq!(names, sorted);
    }
}
