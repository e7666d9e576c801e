//! The sources that come with leftoff. All but the generator are cargo features.

mod generator;
mod url;

pub use generator::Generator;
pub use url::UrlOptions;
