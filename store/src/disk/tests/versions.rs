//! What a later leftoff wrote is refused as a newer format, and never taken for damage.

use std::path::Path;

use crate::disk::codec::{self, Meta};
use crate::disk::{Access, Database, Disk, RowsMut, files, keys};
use crate::sim::SimDisk;
use crate::{Error, ErrorKind};

fn closed_store() -> SimDisk {
    let disk = SimDisk::new(0);
    disk.options(2).create(true).open("/s").unwrap().close().unwrap();
    disk
}

#[track_caller]
fn assert_newer(error: &Error, what: &str) {
    assert_eq!(error.kind(), ErrorKind::NewerFormat);
    assert_eq!(error.to_string(), format!("{what} has format 3, and this leftoff reads up to 2"));
}

#[track_caller]
fn assert_refused_unchanged(disk: &SimDisk) {
    let (opened, changes) = disk.record(|| disk.options(2).create(true).open("/s"));
    assert_newer(&opened.unwrap_err(), "the store");
    assert!(changes.is_empty());
}

#[test]
fn a_newer_journal_is_refused_by_name_whatever_the_other_file_holds() {
    let disk = closed_store();
    let mut header = disk.image().read("/s/journal").unwrap()[..44].to_vec();
    header[16] = 3;
    header.extend(crc32fast::hash(&header).to_le_bytes());
    disk.open(Path::new("/s/journal"), Access::Write).unwrap().write_at(0, &header).unwrap();
    assert_refused_unchanged(&disk);
    disk.remove(Path::new("/s/state.redb")).unwrap();
    assert_refused_unchanged(&disk);
}

#[test]
fn a_newer_state_file_is_refused_by_name() {
    let disk = closed_store();
    let file = disk.open(Path::new("/s/state.redb"), Access::Write).unwrap();
    let database = Database::open(file, Access::Write).unwrap();
    database.release().unwrap();
    let meta = Meta { format: 3, ..files::read_meta(&database.read().unwrap()).unwrap() };
    database.write(|rows| (rows as &mut dyn RowsMut).put(keys::META.to_vec(), &meta)).unwrap();
    database.close().unwrap();
    assert_refused_unchanged(&disk);
}

#[test]
fn a_newer_row_is_refused_by_name() {
    let row = [&[3], &crc32fast::hash(b"key\x03").to_le_bytes()[..]].concat();
    assert_newer(&codec::decode::<()>(b"key", &row).unwrap_err(), "a row of the store");
}

#[test]
fn a_row_with_any_bit_flipped_or_under_another_key_is_damage_and_not_a_newer_row() {
    let row = codec::encode(b"key", &b"value".to_vec());
    let kind = |key: &[u8], row: &[u8]| codec::decode::<Vec<u8>>(key, row).unwrap_err().kind();
    assert_eq!(kind(b"other", &row), ErrorKind::Damaged);
    for bit in 0..row.len() * 8 {
        let mut flipped = row.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(kind(b"key", &flipped), ErrorKind::Damaged);
    }
}

#[test]
fn a_store_of_format_1_is_of_format_2_once_it_has_been_opened() {
    let disk = closed_store();
    let database = || {
        let file = disk.open(Path::new("/s/state.redb"), Access::Write).unwrap();
        Database::open(file, Access::Write).unwrap()
    };
    let old = database();
    old.release().unwrap();
    let meta = Meta { format: 1, ..files::read_meta(&old.read().unwrap()).unwrap() };
    old.write(|rows| (rows as &mut dyn RowsMut).put(keys::META.to_vec(), &meta)).unwrap();
    old.close().unwrap();
    disk.options(2).open("/s").unwrap().close().unwrap();
    assert_eq!(files::read_meta(&database().read().unwrap()).unwrap().format, 2);
}
