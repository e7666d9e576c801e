//! TLS settings: which servers a source trusts, and which client certificate it presents.

use std::error::Error as StdError;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::Peer;
use crate::{Error, Remedy, Result};

const MOST_FILE_BYTES: u64 = 4 << 20;

/// TLS for a source. By default the server's certificate and name are checked.
///
/// ```
/// let tls = leftoff::sources::Tls::new().ca_file("ca.pem").identity("me.pem", "me.key");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Tls {
    /// The PEM file of the authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The PEM file of the certificate chain to show.
    pub certificate: Option<PathBuf>,
    /// The PEM file of its private key.
    pub key: Option<PathBuf>,
    /// What is checked of the server's certificate.
    pub trust: Trust,
}

/// What is checked of a server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    /// A trusted authority has signed it, for the host's name.
    #[default]
    Name,
    /// A trusted authority has signed it, for any name.
    Authority,
    /// Nothing. The connection is encrypted, but anyone could be at its other end.
    Anyone,
}

impl Tls {
    /// Its settings, under the names that Kafka's clients give them.
    pub const KEYS: [&str; 3] = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"];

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
    pub fn from_options(options: &crate::source::UrlOptions) -> Option<Self> {
        let [ca, certificate, key] = Self::KEYS.map(|key| options.get(key).map(PathBuf::from));
        Some(Self { ca, certificate, key, ..Self::new() }).filter(|tls| *tls != Self::new())
    }

    /// Picks rustls's cryptography, unless the application has. Call it before a client makes its
    /// own configuration: rustls panics if two are compiled in and none was picked.
    pub fn pick_provider() {
        drop(aws_lc_rs::default_provider().install_default());
    }

    fn roots(&self) -> Result<RootCertStore> {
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
        Ok(roots)
    }

    /// Reads the files. Call it for each connection, so that renewed ones are used.
    pub fn config(&self) -> Result<ClientConfig> {
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| aws_lc_rs::default_provider().into());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| {
                Error::invalid("rustls has no usable cryptography").with_cause(cause)
            })?;
        let builder = match self.trust {
            Trust::Name => builder.with_root_certificates(self.roots()?),
            trust => {
                let roots = (trust == Trust::Authority).then(|| self.roots()).transpose()?;
                builder
                    .dangerous()
                    .with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
            }
        };
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(chain), Some(key)) => {
                // Drop the parser's error, which may quote the private key.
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
    pub fn read(path: &Path) -> Result<Vec<u8>> {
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

#[derive(Debug)]
struct AnyName {
    /// `None` if any authority will do.
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The error to report if one side of TLS rejected the other. `None` for any other failure, such as
/// bytes damaged on the way.
pub(super) fn refusal(peer: &Peer, cause: &(dyn StdError + 'static)) -> Option<Error> {
    use rustls::AlertDescription::{
        BadRecordMac, CloseNotify, DecodeError, InternalError, RecordOverflow, UserCanceled,
    };
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
    // An I/O error's `source` passes over the error that it wraps.
    let mut chain =
        std::iter::successors(Some(cause), |error| match error.downcast_ref::<std::io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as &(dyn StdError + 'static)),
            None => (*error).source(),
        });
    let cause = chain.find_map(|error| error.downcast_ref::<rustls::Error>())?;
    let error = Error::invalid(format!("TLS with {peer} failed")).with_cause(cause.clone());
    Some(match cause {
        InvalidCertificate(_) => error
            .with_hint("check the host's name")
            .with_remedy(Remedy::configure(["ssl.ca.location"])),
        AlertReceived(
            BadRecordMac | CloseNotify | DecodeError | InternalError | RecordOverflow
            | UserCanceled,
        ) => return None,
        AlertReceived(_) => {
            error.with_remedy(Remedy::configure(["ssl.certificate.location", "ssl.key.location"]))
        }
        InvalidMessage(_) => error.with_hint("check that this port has TLS"),
        PeerIncompatible(_) => error.with_hint("the server needs TLS 1.2 or later"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use rustls::AlertDescription::{BadRecordMac, CertificateRequired, InternalError};
    use rustls::Error::{AlertReceived, DecryptError, InvalidCertificate};

    use super::*;

    #[test]
    fn a_refusal_is_bad_input_until_a_login_has_worked_and_damage_never_is() {
        for (fault, is_refusal) in [
            (InvalidCertificate(rustls::CertificateError::UnknownIssuer), true),
            (AlertReceived(CertificateRequired), true),
            (AlertReceived(BadRecordMac), false),
            (AlertReceived(InternalError), false),
            (DecryptError, false),
        ] {
            let (peer, cause) =
                (Peer::new("it"), std::io::Error::other(std::io::Error::other(fault)));
            assert_eq!(peer.broken(&cause).kind().is_transient(), !is_refusal, "{cause}");
            peer.login(Ok(())).unwrap();
            assert!(peer.broken(&cause).kind().is_transient(), "{cause}");
        }
    }
}
