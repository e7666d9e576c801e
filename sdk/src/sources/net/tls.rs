//! Whom a source trusts, and what it shows.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::{Error, Remedy, Result};

const MOST_FILE_BYTES: u64 = 4 << 20;

/// TLS for a source. The server's certificate and name are always checked.
///
/// ```
/// let tls = leftoff::sources::Tls::new().ca_file("ca.pem").identity("me.pem", "me.key");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Tls {
    pub(in crate::sources) ca: Option<PathBuf>,
    pub(in crate::sources) certificate: Option<PathBuf>,
    pub(in crate::sources) key: Option<PathBuf>,
}

impl Tls {
    /// The `-X` settings, under the names that Kafka's clients give them.
    pub(in crate::sources) const KEYS: [&str; 3] =
        ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"];

    /// Trusts the system's certificate authorities, and shows no certificate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts only the certificates in this PEM file.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca: Some(path.into()), ..self }
    }

    /// Shows the certificate chain in one PEM file, with the private key in another or the same.
    pub fn identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: Some(certificate.into()), key: Some(key.into()), ..self }
    }

    /// What the settings in [`KEYS`](Self::KEYS) say, or `None` if none is given.
    pub(in crate::sources) fn from_options(options: &crate::sources::UrlOptions) -> Option<Self> {
        let [ca, certificate, key] = Self::KEYS.map(|key| options.get(key).map(PathBuf::from));
        Some(Self { ca, certificate, key }).filter(|tls| *tls != Self::new())
    }

    /// Picks rustls's cryptography, unless the application has. Call it before a client makes its
    /// own configuration: rustls panics if two are compiled in and none was picked.
    pub(in crate::sources) fn pick_provider() {
        drop(aws_lc_rs::default_provider().install_default());
    }

    /// Reads the files.
    pub(in crate::sources) fn config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        let trusted = match &self.ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        if roots.add_parsable_certificates(trusted).0 == 0 {
            return Err(Error::invalid("found no certificate authority to trust")
                .with_hint("install ca-certificates")
                .with_remedy(Remedy::configure(["ssl.ca.location"])));
        }
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| aws_lc_rs::default_provider().into());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::invalid("rustls has no usable cryptography").with_cause(cause))?
            .with_root_certificates(roots);
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(chain), Some(key)) => {
                // The parser's error may quote the file.
                let key = PrivateKeyDer::from_pem_slice(&Self::read(key)?).map_err(|_| {
                    Error::invalid(format!("{} holds no unencrypted PEM key", key.display()))
                })?;
                builder.with_client_auth_cert(certificates(chain)?, key).map_err(|cause| {
                    Error::invalid("the client's key does not suit its certificate")
                        .with_cause(cause)
                })
            }
            _ => Err(Error::invalid("ssl.certificate.location and ssl.key.location go together")),
        }
    }

    /// The bytes of a file of certificates or keys, up to 4 MiB.
    pub(in crate::sources) fn read(path: &Path) -> Result<Vec<u8>> {
        let (shown, mut bytes) = (path.display(), Vec::new());
        let is_content = |text: &str| text.contains(['\n', '{']) || text.contains("-----");
        if is_content(&path.to_string_lossy()) && !path.exists() {
            return Err(Error::invalid(
                "a setting holds a key or a certificate in place of a path",
            )
            .with_hint("save it in a file, and give the file's path"));
        }
        File::open(path)
            .and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::invalid(format!("can't read {shown}")).with_cause(cause))?;
        match bytes.len() as u64 <= MOST_FILE_BYTES {
            true => Ok(bytes),
            false => Err(Error::invalid(format!("{shown} is over 4 MiB"))),
        }
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let parsed = Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(&Tls::read(path)?));
    parsed
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| Error::invalid(format!("{} holds no PEM certificate", path.display())))
}
