//! The two calls that we make: a page of a listing, and a range of one version of an object.
//!
//! They go through `object_store`'s signer and HTTP client, not its `ObjectStore`. That one takes
//! keys for paths: it fails a whole listing on `a//b`, and drops a slash at either end of a key.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use futures_util::StreamExt;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpError, HttpRequest, HttpRequestBody, HttpResponse};
use tokio::sync::Mutex;

use super::Settings;
use super::mark::Version;
use super::text::HEAD_BYTES;
use super::wire::{self, Object, Page, Refusal};
use crate::source::kit::{Peer, Tls, backoff};
use crate::sources::aws;
use crate::{Error, ErrorKind, Result};

/// The most objects in a listing. Each takes a split in the store, and memory in every listing.
const MOST_OBJECTS: usize = 1_000_000;
/// The most pages in a listing, so that one with endless pages fails.
const MOST_PAGES: usize = 100_000;
const PAGE_KEYS: u16 = 1000;
const PAGE_BYTES: usize = 16 << 20;
const RETRY_PAGE_FOR: Duration = Duration::from_secs(5);
const REFUSAL_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence. A slow link may take any time over a whole answer.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// How long before their expiry credentials are renewed, and the longest that any are kept.
const RENEW_EARLY: Duration = Duration::from_secs(60);
const RENEW_EVERY: Duration = Duration::from_secs(900);

/// Some bytes of an object, and the size of all of it.
pub(super) struct Part {
    pub bytes: Vec<u8>,
    pub size: u64,
}

/// What there is under a version's key.
pub(super) enum ObjectRead {
    Part(Part),
    Overwritten,
    Deleted,
}

pub(super) struct Client {
    http: HttpClient,
    access: aws::Access,
    is_anonymous: bool,
    peer: Peer,
    /// The cached credentials, and when to renew them.
    credentials: Mutex<Option<(Arc<AwsCredential>, SystemTime)>>,
    bucket: String,
    bucket_url: String,
    region: String,
}

impl Client {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let loader = settings.access.loader();
        let loader = if settings.is_anonymous { loader.no_credentials() } else { loader };
        let config = loader.load().await;
        let region = config.region().map_or("us-east-1", AsRef::as_ref).to_owned();
        if !aws::is_name(&region) {
            return Err(Error::invalid("an AWS region is a name such as eu-west-1"));
        }
        let bucket = settings.bucket.clone();
        let bucket_url = match settings.access.endpoint.clone().or_else(|| endpoint(&config)) {
            Some(endpoint) => {
                aws::check_endpoint("S3", &endpoint)?;
                let url = reqwest::Url::parse(&endpoint).map_err(|_| aws::bad_endpoint("S3"))?;
                format!("{}/{bucket}", url.as_str().trim_end_matches('/'))
            }
            None => {
                let [fips, dual_stack] =
                    [config.use_fips(), config.use_dual_stack()].map(|on| on == Some(true));
                wire::aws_bucket_url(
                    &bucket,
                    &region,
                    &dns_suffix(&region).await?,
                    fips,
                    dual_stack,
                )
            }
        };
        // Check the URL here, as the signer panics on one that does not parse.
        reqwest::Url::parse(&bucket_url).map_err(|_| aws::bad_endpoint("S3"))?;
        let http = http_client(bucket_url.starts_with("https:"), settings.tls.as_ref())?;
        let (access, is_anonymous, peer) =
            (settings.access.clone(), settings.is_anonymous, Peer::new("S3"));
        Ok(Self {
            http,
            access,
            is_anonymous,
            peer,
            credentials: Mutex::new(None),
            bucket,
            bucket_url,
            region,
        })
    }

    /// An object's name for a message.
    pub fn name(&self, key: &str) -> String {
        format!("s3://{}/{}", self.bucket, key.escape_debug())
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let Page { mut objects, mut token } = self.page(prefix, PAGE_KEYS, None).await?;
        let (mut failures, mut answered) = (0, Instant::now());
        for _ in 0..MOST_PAGES {
            if objects.len() > MOST_OBJECTS {
                break;
            }
            let Some(asked) = token.as_deref() else { return Ok(objects) };
            match self.page(prefix, PAGE_KEYS, Some(asked)).await {
                Ok(page) => {
                    objects.extend(page.objects);
                    (token, failures, answered) = (page.token, 0, Instant::now());
                }
                // On a poor link a long listing would never end if each failure began it anew.
                Err(error)
                    if error.kind().is_transient() && answered.elapsed() < RETRY_PAGE_FOR =>
                {
                    failures += 1;
                    tokio::time::sleep(backoff(failures)).await;
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::invalid(format!("{} lists over a million objects", self.name(prefix)))
            .with_hint("read it as several sources, each with a longer prefix"))
    }

    async fn page(&self, prefix: &str, keys: u16, token: Option<&str>) -> Result<Page> {
        let failed = format!("can't list {}", self.name(prefix));
        let url = wire::list_url(&self.bucket_url, prefix, keys, token);
        let response = self.get(&url, &[], &failed).await?;
        if response.status() != 200 {
            return Err(self.refusal(response, &failed).await);
        }
        let mut body = Vec::new();
        read_body(response, &mut body, PAGE_BYTES).await.map_err(|e| self.broken(&failed, &e))?;
        wire::page(&body).ok_or_else(|| {
            unusable(&failed, "the answer is not an S3 listing").with_hint("check AWS_ENDPOINT_URL")
        })
    }

    /// Fetches the bytes in `range`, or a first part of them, and only from this version of the
    /// object.
    pub async fn part(&self, version: &Version, range: Range<u64>) -> Result<ObjectRead> {
        let failed = format!("can't read {}", self.name(&version.key));
        let url = wire::object_url(&self.bucket_url, &version.key).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, &failed)
                .with_cause("its key has a . or .. between slashes")
                .with_hint("to read it, copy it to another key before its rest is skipped")
        })?;
        let headers = [
            ("range", format!("bytes={}-{}", range.start, range.end - 1)),
            ("if-match", format!("\"{}\"", version.etag)),
        ];
        let response = self.get(&url, &headers, &failed).await?;
        let place = match response.status().as_u16() {
            200 => header(&response, "content-length").and_then(|n| Some((0, n.parse().ok()?))),
            206 => header(&response, "content-range").and_then(wire::content_range),
            404 | 412 | 416 => return self.fate(version, &failed).await,
            _ => return Err(self.refusal(response, &failed).await),
        };
        // Not every server heeds If-Match.
        if header(&response, "etag").map(wire::bare_etag) != Some(&version.etag) {
            return self.fate(version, &failed).await;
        }
        let Some((_, size)) = place.filter(|(first, size)| *first == range.start && first < size)
        else {
            return Err(unusable(&failed, "the answer is not the range that was asked for"));
        };
        let wanted = (range.end.min(size) - range.start) as usize;
        let mut bytes = Vec::with_capacity(wanted);
        let outcome = read_body(response, &mut bytes, wanted).await;
        match outcome {
            // Keep the bytes that came before the connection broke, so that a poor link still makes
            // progress.
            _ if bytes.len() >= wanted.min(HEAD_BYTES) => {
                Ok(ObjectRead::Part(Part { bytes, size }))
            }
            Ok(()) => Err(unusable(&failed, "the answer was cut short")),
            Err(cause) => Err(self.broken(&failed, &cause)),
        }
    }

    /// Finds out what became of a version that was not served. Giving it up can't be undone, so a
    /// listing has to confirm it: a proxy's 404 must not lose an object.
    async fn fate(&self, version: &Version, failed: &str) -> Result<ObjectRead> {
        let page = self.page(&version.key, 1, None).await?;
        match page.objects.iter().find(|object| object.version.key == version.key) {
            None if page.objects.is_empty() && page.token.is_some() => {
                Err(unusable(failed, "the server neither serves it nor says that it is gone"))
            }
            None => Ok(ObjectRead::Deleted),
            Some(now) if now.version != *version => Ok(ObjectRead::Overwritten),
            Some(_) => Err(unusable(failed, "the server lists it, but does not serve it")),
        }
    }

    async fn get(
        &self,
        url: &str,
        headers: &[(&'static str, String)],
        failed: &str,
    ) -> Result<HttpResponse> {
        let unfit = || Error::invalid(failed).with_cause("it does not fit in an HTTP request");
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.parse().map_err(|_| unfit())?;
        for (name, value) in headers {
            let value = value.parse().ok().filter(|_| value.is_ascii()).ok_or_else(unfit)?;
            request.headers_mut().insert(*name, value);
        }
        if let Some(credentials) = self.credentials().await? {
            AwsAuthorizer::new(&credentials, "s3", &self.region)
                .try_authorize(&mut request, None)
                .map_err(|cause| Error::invalid(failed).with_cause(aws::causes(&cause)))?;
        }
        let response =
            self.http.execute(request).await.map_err(|cause| self.broken(failed, &cause))?;
        if response.status().is_success() { self.peer.login(Ok(response)) } else { Ok(response) }
    }

    fn broken(&self, failed: &str, cause: &HttpError) -> Error {
        let error = self.peer.broken(cause);
        let error = Error::new(error.kind(), failed).with_way_out_of(&error).with_cause(error);
        match error.kind() {
            ErrorKind::Unreachable => error,
            _ => error.with_hint("check the endpoint's scheme and host; to trust a private authority, set AWS_CA_BUNDLE"),
        }
    }

    async fn credentials(&self) -> Result<Option<Arc<AwsCredential>>> {
        if self.is_anonymous {
            return Ok(None);
        }
        let (mut kept, now) = (self.credentials.lock().await, SystemTime::now());
        if let Some((credentials, _)) = kept.as_ref().filter(|(_, until)| now < *until) {
            return Ok(Some(credentials.clone()));
        }
        let find = async { aws::credentials(&self.access.loader().load().await).await };
        let found = tokio::time::timeout(READ_TIMEOUT, Box::pin(find)).await;
        let late = |_| unusable("found no AWS credentials", "their provider does not answer");
        let Some(found) = found.map_err(late)?.map_err(|error| self.peer.refusal(error))? else {
            return Ok(None);
        };
        let (key_id, token) = (found.access_key_id(), found.session_token());
        // The signer panics on what can't go in a header.
        if !key_id.bytes().chain(token.unwrap_or("").bytes()).all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid("the AWS key id or session token has a stray character")
                .with_hint("look for a space or a line's end in it"));
        }
        let credentials = Arc::new(AwsCredential {
            key_id: key_id.into(),
            secret_key: found.secret_access_key().into(),
            token: token.map(Into::into),
        });
        let expiring = found.expiry().and_then(|expiry| expiry.checked_sub(RENEW_EARLY));
        let until = expiring.into_iter().fold(now + RENEW_EVERY, SystemTime::min);
        *kept = Some((credentials.clone(), until));
        Ok(Some(credentials))
    }

    async fn refusal(&self, response: HttpResponse, failed: &str) -> Error {
        let status = response.status().as_u16();
        let region = header(&response, "x-amz-bucket-region").map(str::to_owned);
        let mut body = Vec::new();
        if let Err(cause) = read_body(response, &mut body, REFUSAL_BYTES).await {
            return self.broken(failed, &cause);
        }
        let refusal = Refusal::new(&body, region.as_deref());
        let error = refusal.error(status, failed, &self.region);
        if !aws::refuses_credentials(&refusal.code) {
            return error;
        }
        *self.credentials.lock().await = None;
        self.peer.refusal(error)
    }
}

/// The region's DNS suffix, such as `amazonaws.com`. It is cut from the region's STS address, which
/// the AWS SDK knows.
async fn dns_suffix(region: &str) -> Result<String> {
    use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
    let unknown = || {
        Error::invalid(format!("AWS has no address for the region {region}"))
            .with_hint("set AWS_ENDPOINT_URL")
    };
    let params = Params::builder().region(region).build().map_err(|_| unknown())?;
    let endpoint = DefaultResolver::new().resolve_endpoint(&params).await.map_err(|_| unknown())?;
    endpoint
        .url()
        .split_once(&format!(".{region}."))
        .map(|(_, suffix)| suffix.into())
        .ok_or_else(unknown)
}

/// The endpoint for S3 alone, or else the one for every service.
fn endpoint(config: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id("S3");
    let key = key.env("AWS_ENDPOINT_URL").profile("endpoint_url").build().ok();
    let own = config.service_config().zip(key).and_then(|(all, key)| all.load_config(key));
    own.or_else(|| config.endpoint_url().map(Into::into))
}

fn http_client(is_https: bool, tls: Option<&Tls>) -> Result<HttpClient> {
    let bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty());
    let tls = match (is_https, tls) {
        (true, tls) => {
            let tls = tls.cloned().unwrap_or_default();
            bundle.filter(|_| tls.ca.is_none()).into_iter().fold(tls, Tls::ca_file).config()?
        }
        (false, Some(_)) => {
            return Err(Error::invalid("TLS is set up, but the S3 endpoint is plain http")
                .with_hint("set AWS_ENDPOINT_URL to https://HOST[:PORT]"));
        }
        // Plain HTTP needs no certificate authorities, but the client's default TLS set-up fails on
        // a machine that has none.
        (false, None) => {
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            rustls::ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .map_err(|cause| Error::invalid("can't set up HTTP").with_cause(cause))?
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth()
        }
    };
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("leftoff/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        // A redirect would take the session token to another host.
        .redirect(reqwest::redirect::Policy::none())
        // Ranges count the bytes as they are stored, whatever their Content-Encoding.
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate();
    let failed = |cause| Error::invalid("can't set up HTTP").with_cause(aws::causes(&cause));
    client.build().map(HttpClient::new).map_err(failed)
}

fn header<'a>(response: &'a HttpResponse, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Reads up to `limit` bytes.
async fn read_body(
    response: HttpResponse,
    bytes: &mut Vec<u8>,
    limit: usize,
) -> Result<(), HttpError> {
    let mut body = response.into_body().bytes_stream();
    while let Some(piece) = body.next().await.transpose()? {
        let room = limit - bytes.len();
        bytes.extend_from_slice(&piece[..piece.len().min(room)]);
        if piece.len() > room {
            break;
        }
    }
    Ok(())
}

fn unusable(failed: &str, why: &str) -> Error {
    Error::new(ErrorKind::Unreachable, failed).with_cause(why)
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_region_has_the_suffix_of_its_partition() {
        for (region, suffix) in [
            ("us-east-1", "amazonaws.com"),
            ("cn-north-1", "amazonaws.com.cn"),
            ("us-iso-east-1", "c2s.ic.gov"),
            ("eusc-de-east-1", "amazonaws.eu"),
        ] {
            assert_eq!(super::dns_suffix(region).await.unwrap(), suffix);
        }
    }
}
