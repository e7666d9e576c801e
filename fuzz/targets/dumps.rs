//! Dumps, and any other file that a restore takes. The last byte picks the options.
#![no_main]

use leftoff_store::ErrorKind;
use leftoff_store::dump::{DumpOptions, RestoreOptions};
use leftoff_store::sim::fuzz;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, file)) = input.split_last() else { return };
    // Taking it as edited is what gets past the trailer's checksum.
    let options = RestoreOptions::new()
        .edited(choice & 1 == 0)
        .replace(choice & 2 == 0)
        .source((choice & 4 != 0).then(|| "o".into()));
    let Ok(restore) = options.read(file) else { return };
    fuzz::with_example_store(|store| {
        if let Err(error) = store.restore(&restore) {
            return assert!(error.kind() != ErrorKind::Damaged && !error.kind().is_transient());
        }
        let (snapshot, mut dump) = (store.snapshot().unwrap(), Vec::new());
        fuzz::read_all(&snapshot).unwrap();
        assert_eq!(snapshot.verify().unwrap().problems(), [""; 0]);
        snapshot.dump(&mut dump, &DumpOptions::new()).unwrap();
        RestoreOptions::new().read(&dump[..]).expect("a store's own dump can be read");
    });
});
