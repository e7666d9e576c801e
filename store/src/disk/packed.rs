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
        self.rows
            .iter()
            .map(|&[key, value, end]| (&self.bytes[key..value], &self.bytes[value..end]))
    }
}
