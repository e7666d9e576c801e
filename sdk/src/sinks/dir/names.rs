//! The names of a job's files, such as `000000000042-3fa9c2d107be.jsonl.zst`.

use std::fmt;

use super::Compression;

/// How far a file has come. Until it is finished its name starts with a dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Plain records, which are appended to.
    Part,
    /// A packed copy of a whole part.
    Packed,
    Finished,
}

impl Stage {
    fn affixes(self) -> (&'static str, &'static str) {
        match self {
            Self::Part => (".", ".part"),
            Self::Packed => (".", ".packed"),
            Self::Finished => ("", ""),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub number: u64,
    pub stage: Stage,
    pub job: String,
    /// The extension of the finished file, with its dots.
    pub extension: String,
}

impl Name {
    pub fn parse(name: &str) -> Option<Self> {
        [Stage::Part, Stage::Packed, Stage::Finished].into_iter().find_map(|stage| {
            let (prefix, suffix) = stage.affixes();
            let (number, rest) =
                name.strip_prefix(prefix)?.strip_suffix(suffix)?.split_once('-')?;
            let (job, extension) = rest.split_at(rest.find('.')?);
            let (number, job, extension) = (number.parse().ok()?, job.into(), extension.into());
            // A number of more than 12 digits is another program's, and would leave no room for
            // ours.
            Some(Self { number, stage, job, extension })
                .filter(|parsed| parsed.number < 1_000_000_000_000 && parsed.to_string() == name)
        })
    }

    /// The name of a part once it is ready to be finished.
    pub fn sealed(&self, compression: Compression) -> Self {
        let more = match compression {
            Compression::None => return self.clone(),
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zst",
        };
        Self { extension: self.extension.clone() + more, ..self.at(Stage::Packed) }
    }

    pub fn at(&self, stage: Stage) -> Self {
        Self { stage, ..self.clone() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { number, job, extension, .. }, (prefix, suffix)) = (self, self.stage.affixes());
        write!(f, "{prefix}{number:012}-{job}{extension}{suffix}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_stay_as_they_are_and_no_other_passes_for_one() {
        for (text, stage) in [
            (".000000000042-3fa9.jsonl.part", Stage::Part),
            (".000000000042-3fa9.jsonl.zst.packed", Stage::Packed),
            ("000000000042-3fa9.log.gz", Stage::Finished),
        ] {
            let name = Name::parse(text).unwrap();
            assert_eq!((name.number, &*name.job, name.stage), (42, "3fa9", stage));
        }
        for other in
            ["42-3fa9.log", ".000000000042-3fa9.log", "18446744073709551615-a.log", "a-b.c"]
        {
            assert_eq!(Name::parse(other), None);
        }
    }
}
