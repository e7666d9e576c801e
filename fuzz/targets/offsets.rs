//! Files of offsets from other systems. The last byte picks the options.
#![no_main]

use leftoff_store::ErrorKind;
use leftoff_store::dump::{Format, Offsets, ReadOptions};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, file)) = input.split_last() else { return };
    let options = ReadOptions::new()
        .group((choice & 0x40 != 0).then(|| "g".into()))
        .last_read(choice & 0x80 != 0);
    let format = Format::ALL.get(usize::from(choice & 0x0F)).copied();
    match Offsets::read(file, &options.clone().format(format)) {
        Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error:#}"),
        Ok(offsets) => {
            let named = Offsets::read(file, &options.format(offsets.format()));
            assert!(named.expect("it has the format that it reports").iter().eq(offsets.iter()));
        }
    }
});
