//! The format, byte by byte and case by case.

mod golden;
mod recovery;
mod versions;

use std::path::Path;

use super::codec::Meta;
use super::journal::{BLOCK_BYTES, Journal};
use super::{Access, Disk};
use crate::sim::SimDisk;

const META: Meta = Meta {
    format: 2,
    id: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    pass: 3,
    salt: 0x1122_3344_5566_7788,
    sequence: 41,
};

/// A new journal of eight blocks.
fn formatted() -> Vec<u8> {
    let disk = SimDisk::new(0);
    let file = disk.open(Path::new("/journal"), Access::Create).unwrap();
    Journal::format(&*file, META.id, 8 * BLOCK_BYTES).unwrap();
    disk.image().read("/journal").unwrap()
}
