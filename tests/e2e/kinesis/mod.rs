//! Tests against the Kinesis emulators.

mod emulators;
