//! The SDK through its public API, with sources that need no server.

mod generator;
