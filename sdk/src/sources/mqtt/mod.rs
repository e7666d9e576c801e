//! Not built yet.

/// Not built yet.
#[derive(Debug)]
pub struct Mqtt;

impl Mqtt {
    pub(super) fn from_url(_: &str, _: &super::UrlOptions) -> crate::Result<super::Generator> {
        Err(crate::Error::new(crate::ErrorKind::Unsupported, "this source is not built yet"))
    }
}
