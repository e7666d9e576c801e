//! Finding an AWS service and the credentials for it, as AWS's own tools do.

use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};

use crate::{Error, ErrorKind, Result};

/// What was set in code. The rest comes from the `AWS_*` variables, profiles and roles.
#[derive(Clone, Default)]
pub(super) struct Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub keys: Option<(String, String)>,
    pub session_token: Option<String>,
}

impl Access {
    pub fn loader(&self) -> ConfigLoader {
        let https = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .build_https();
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(https);
        if let Some(endpoint) = &self.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some((id, secret)) = &self.keys {
            let token = self.session_token.clone();
            loader = loader.credentials_provider(Credentials::new(id, secret, token, None, "set"));
        }
        loader
    }
}

/// Whether an error's code says that the credentials have expired or are not accepted. The caller
/// must then load them anew, as a provider reads its files only once.
pub(super) fn refuses_credentials(code: &str) -> bool {
    let codes = [
        "ExpiredToken",
        "InvalidToken",
        "InvalidTokenId",
        "TokenRefreshRequired",
        "InvalidAccessKeyId",
        "SignatureDoesNotMatch",
        "InvalidClientTokenId",
        "UnrecognizedClient",
        "InvalidSignature",
    ];
    codes.contains(&code.trim_end_matches("Exception"))
}

/// Whether it could name a region, a stream or a bucket.
pub(super) fn is_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=128).contains(&name.len()) && name.bytes().all(allowed)
}

/// Refuses an endpoint that could hold a secret, without repeating it.
pub(super) fn check_endpoint(service: &str, url: &str) -> Result<()> {
    let is_http = url.starts_with("http://") || url.starts_with("https://");
    if is_http && !url.contains(['@', '?', '#', ' ']) { Ok(()) } else { Err(bad_endpoint(service)) }
}

pub(super) fn bad_endpoint(service: &str) -> Error {
    Error::invalid(format!("the {service} endpoint is not a plain http or https URL"))
        .with_hint("set AWS_ENDPOINT_URL to https://HOST[:PORT], with no user or password")
}

/// Asks for credentials anew. `None` if requests are not to be signed.
pub(super) async fn credentials(config: &SdkConfig) -> Result<Option<Credentials>> {
    let Some(provider) = config.credentials_provider() else { return Ok(None) };
    provider.provide_credentials().await.map(Some).map_err(|failure| {
        let kind = match failure {
            CredentialsError::CredentialsNotLoaded(_)
            | CredentialsError::InvalidConfiguration(_) => ErrorKind::InvalidInput,
            _ => ErrorKind::Unreachable,
        };
        Error::new(kind, "found no AWS credentials")
            .with_cause(causes(&failure))
            .with_hint("set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    })
}

pub(super) fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// An error and its causes as text, so that a client library's error, which may hold a request,
/// never leaves the source.
pub(super) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(chain.map(|error| first_line(&error.to_string()).to_owned())).join(": ")
}
