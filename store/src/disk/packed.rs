//! Many rows in one buffer, so that a fold allocates nothing for each.

#[derive(Default)]
pub(crate) struct Packed {
    bytes: Vec<u8>,
    /// Where each row's key starts, where its value starts, and where that ends.
    rows: Vec<[usize; 3]>,
}

impl Packed {
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.push_with(key.len(), |out| [key, value].iter().for_each(|p| out.extend_from_slice(p)));
    }

    /// Adds the row that `append` writes: a key of `key_bytes`, and then the value.
    pub fn push_with(&mut self, key_bytes: usize, append: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        append(&mut self.bytes);
        self.rows.push([start, start + key_bytes, self.bytes.len()]);
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.rows.len()).map(|index| self.row(index))
    }

    /// In the order of their keys.
    pub fn sorted(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.order().map(|index| self.row(index))
    }

    /// The rows' indexes, sorted by key and then by index. Most keys differ in the 8 bytes after
    /// the prefix that all keys share, so those bytes are compared first, as one integer. Most
    /// comparisons then need not read the keys.
    pub fn order(&self) -> impl Iterator<Item = usize> {
        let keys = || self.iter().map(|(key, _)| key);
        let shared = keys().reduce(|prefix, key| {
            &prefix[..prefix.iter().zip(key).take_while(|(a, b)| a == b).count()]
        });
        let head = |key: &[u8]| {
            let rest = &key[shared.map_or(0, <[u8]>::len)..];
            u64::from_be_bytes(std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)))
        };
        let mut order = Vec::from_iter(keys().map(head).zip(0..));
        order.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| (self.row(a.1).0, a.1).cmp(&(self.row(b.1).0, b.1)))
        });
        order.into_iter().map(|(_, index)| index)
    }

    pub fn row(&self, index: usize) -> (&[u8], &[u8]) {
        let [key, value, end] = self.rows[index];
        (&self.bytes[key..value], &self.bytes[value..end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_sorted_by_their_whole_keys() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in 0..200 {
            let mut key = || Vec::from_iter((0..rng.usize(..12)).map(|_| rng.u8(..2)));
            let mut keys = Vec::from_iter((0..count).map(|_| [b"same", &key()[..]].concat()));
            let mut rows = Packed::default();
            keys.iter().for_each(|key| rows.push(key, b"value"));
            keys.sort();
            assert_eq!(Vec::from_iter(rows.sorted().map(|(key, _)| key)), keys);
        }
    }
}
