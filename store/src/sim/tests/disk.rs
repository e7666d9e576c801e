//! The simulated disk is as harsh as it claims to be, or the other tests would prove little.

use std::collections::BTreeSet;
use std::path::Path;

use crate::disk::{Access, Disk, DiskFile};
use crate::sim::{Fault, Image, SimDisk};

/// A disk whose file `/a` durably holds `bytes`.
fn disk_with(bytes: &[u8]) -> (SimDisk, Box<dyn DiskFile>) {
    let disk = SimDisk::new(0);
    let file = disk.open(Path::new("/a"), Access::Create).unwrap();
    file.write_at(0, bytes).unwrap();
    file.sync().unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    (disk, file)
}

/// All that `look` sees over many power cuts.
fn after_power_cuts<T: Ord>(disk: &SimDisk, look: impl Fn(Image) -> T) -> BTreeSet<T> {
    (0..2000).map(|seed| look(disk.image().after_power_cut(seed).image())).collect()
}

#[test]
fn a_power_cut_keeps_any_subset_of_unsynced_sectors_and_tears_none() {
    let (disk, file) = disk_with(&[0; 3 * 512]);
    file.write_at(0, &[1; 3 * 512]).unwrap();
    let found = after_power_cuts(&disk, |image| image.read("/a").unwrap());
    let subsets = (0..8).map(|bits| [0, 1, 2].map(|n| [bits >> n & 1; 512]).concat());
    assert!(found == subsets.collect());
}

#[test]
fn a_power_cut_may_keep_an_appends_length_without_its_data() {
    let (disk, file) = disk_with(b"old");
    file.write_at(3, b"new").unwrap();
    let expected = [&b"old"[..], b"old\0\0\0", b"oldnew"].map(<[u8]>::to_vec);
    assert_eq!(after_power_cuts(&disk, |image| image.read("/a").unwrap()), expected.into());
}

#[test]
fn a_rename_is_atomic_keeps_the_inode_and_is_durable_only_once_its_directory_is_synced() {
    let (disk, _) = disk_with(b"x");
    let inode = |path| disk.open_file(Path::new(path), Access::Read).unwrap().inode();
    let before = inode("/a");
    disk.rename(Path::new("/a"), Path::new("/b")).unwrap();
    assert_eq!(inode("/b"), before);
    let names = |image: Image| ["/a", "/b"].map(|path| image.read(path).is_some());
    assert_eq!(after_power_cuts(&disk, names), [[true, false], [false, true]].into());
    disk.sync_dir(Path::new("/")).unwrap();
    assert_eq!(after_power_cuts(&disk, names), [[false, true]].into());
}

#[test]
fn a_synced_file_is_lost_with_its_unsynced_directory() {
    let disk = SimDisk::new(0);
    disk.create_dir(Path::new("/d")).unwrap();
    disk.open(Path::new("/d/a"), Access::Create).unwrap().sync().unwrap();
    disk.sync_dir(Path::new("/d")).unwrap();
    assert_eq!(after_power_cuts(&disk, |image| image.read("/d/a").is_some()), [false, true].into());
}

#[test]
fn a_kill_keeps_unsynced_data_and_a_later_power_cut_can_still_lose_it() {
    let (disk, file) = disk_with(b"0");
    file.write_at(0, b"1").unwrap();
    let next = disk.image().after_kill(0);
    assert_eq!(next.image().read("/a").unwrap(), b"1");
    assert_eq!(after_power_cuts(&next, |image| image.read("/a").unwrap()[0]), (*b"01").into());
}

#[test]
fn data_of_a_lost_sync_stays_readable_and_a_later_sync_does_not_save_it() {
    let durable = BTreeSet::from_iter((0..20).map(|seed| {
        let disk = disk_with(b"0").0.image().after_kill(seed);
        let file = disk.open(Path::new("/a"), Access::Write).unwrap();
        disk.fail_once(Fault::LostSync, 0);
        file.write_at(0, b"1").unwrap();
        file.sync().unwrap_err();
        file.sync().unwrap();
        assert_eq!(disk.image().read("/a").unwrap(), b"1");
        disk.image().after_power_cut(0).image().read("/a").unwrap()[0]
    }));
    assert_eq!(durable, (*b"01").into());
}

#[test]
fn a_short_write_leaves_a_prefix_and_a_fault_for_good_lasts_until_it_is_mended() {
    let (disk, file) = disk_with(b"");
    disk.fail_for_good(Fault::ShortWrite, 0);
    (0..20).for_each(|_| drop(file.write_at(0, b"abcd").unwrap_err()));
    assert_eq!((disk.image().read("/a").unwrap(), disk.failures()), (b"abc".to_vec(), 20));
    disk.mend();
    file.write_at(0, b"abcd").unwrap();
}
