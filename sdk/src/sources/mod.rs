//! The sources that come with leftoff. All but the generator are cargo features.

#[cfg(feature = "file")]
mod file;
mod generator;
#[cfg(feature = "file")]
mod lines;
mod url;

#[cfg(feature = "file")]
pub use file::Files;
pub use generator::Generator;
pub use url::UrlOptions;
