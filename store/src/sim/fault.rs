//! Which calls of the simulated disk fail, and how.

use std::io;

/// A way for a disk to fail. Each strikes only the calls that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Any call fails and does nothing. If it lasts, it also models a process that has just died.
    Io,
    /// A write, a sync, a change of length or a new name fails and does nothing. Reads work.
    NoSpace,
    /// A write fails after part of its data.
    ShortWrite,
    /// A file's sync fails. Its data stays readable, but what did not reach the disk never will,
    /// however many later syncs succeed, unless it is written again.
    LostSync,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Look,
    Change,
    Write,
    Sync,
}

impl Fault {
    /// Every fault.
    pub const ALL: [Self; 4] = [Self::Io, Self::NoSpace, Self::ShortWrite, Self::LostSync];

    fn strikes(self, call: Call) -> bool {
        match self {
            Self::Io => true,
            Self::NoSpace => call != Call::Look,
            Self::ShortWrite => call == Call::Write,
            Self::LostSync => call == Call::Sync,
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NoSpace | Fault::ShortWrite => {
                Self::new(io::ErrorKind::StorageFull, "no space left on the simulated disk")
            }
            Fault::Io | Fault::LostSync => Self::other("I/O error on the simulated disk"),
        }
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    pub fault: Option<Fault>,
    /// How many more of the fault's calls succeed first.
    pub spared: u64,
    pub for_good: bool,
    pub calls: u64,
    pub failures: u64,
}

impl Schedule {
    pub fn admit(&mut self, call: Call) -> Result<(), Fault> {
        self.calls += 1;
        let Some(fault) = self.fault.filter(|fault| fault.strikes(call)) else { return Ok(()) };
        if self.spared > 0 {
            self.spared -= 1;
            return Ok(());
        }
        self.fault = self.fault.filter(|_| self.for_good);
        self.failures += 1;
        Err(fault)
    }
}
