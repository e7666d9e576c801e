//! The URLs of our two calls, and what their answers mean. No I/O.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

use super::LONGEST_KEY_BYTES;
use super::mark::Version;
use crate::sources::aws::first_line;
use crate::{Error, ErrorKind, Timestamp};

/// What a signature wants escaped.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
const LONGEST_ETAG_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Object {
    pub version: Version,
    pub modified_ms: i64,
    pub bytes: u64,
}

pub(super) struct Page {
    pub objects: Vec<Object>,
    /// What asks for the next page, if there is one.
    pub token: Option<String>,
}

/// A bucket's URL at AWS itself.
pub(super) fn aws_bucket_url(
    bucket: &str,
    region: &str,
    suffix: &str,
    fips: bool,
    dual_stack: bool,
) -> String {
    let fips = if fips { "-fips" } else { "" };
    let dual_stack = if dual_stack { ".dualstack" } else { "" };
    let host = format!("s3{fips}{dual_stack}.{region}.{suffix}");
    // Only a plain lower-case name can go in the host: the service's certificate covers just one
    // more label, and host names ignore case.
    match bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        true => format!("https://{bucket}.{host}"),
        false => format!("https://{host}/{bucket}"),
    }
}

pub(super) fn list_url(bucket_url: &str, prefix: &str, keys: u16, token: Option<&str>) -> String {
    let prefix = utf8_percent_encode(prefix, IN_QUERY);
    let mut url =
        format!("{bucket_url}/?list-type=2&encoding-type=url&max-keys={keys}&prefix={prefix}");
    url.extend(token.map(|t| format!("&continuation-token={}", utf8_percent_encode(t, IN_QUERY))));
    url
}

/// `None` for a key with a `.` or `..` between its slashes: the HTTP client would resolve that,
/// escaped or not, and fetch another object.
pub(super) fn object_url(bucket_url: &str, key: &str) -> Option<String> {
    let is_plain = !key.split('/').any(|part| matches!(part, "." | ".."));
    is_plain.then(|| format!("{bucket_url}/{}", utf8_percent_encode(key, IN_PATH)))
}

pub(super) fn bare_etag(etag: &str) -> &str {
    etag.trim_start_matches("W/").trim_matches('"')
}

/// The first byte and the object's size in `bytes FIRST-LAST/SIZE`.
pub(super) fn content_range(header: &str) -> Option<(u64, u64)> {
    let (range, size) = header.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()?))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    /// Required, so that no other document passes for an empty bucket.
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
    #[serde(default)]
    contents: Vec<Listed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    #[serde(default)]
    e_tag: String,
    last_modified: String,
    size: u64,
}

/// `None` unless all of it is understood: an object that was left out would count as deleted.
pub(super) fn page(body: &[u8]) -> Option<Page> {
    let listing: Listing = quick_xml::de::from_reader(body).ok()?;
    let is_escaped = listing.encoding_type.as_deref() == Some("url");
    let object = |listed: Listed| {
        let key = match is_escaped {
            true => percent_decode_str(&listed.key.replace('+', " ")).decode_utf8().ok()?.into(),
            false => listed.key,
        };
        let etag = bare_etag(&listed.e_tag).to_owned();
        let is_sound = (1..=LONGEST_KEY_BYTES).contains(&key.len())
            && (usize::from(listed.size > 0)..=LONGEST_ETAG_BYTES).contains(&etag.len())
            && etag.bytes().all(|byte| byte.is_ascii_graphic());
        let modified_ms = listed.last_modified.parse::<Timestamp>().ok()?.as_millisecond();
        is_sound.then_some(Object {
            version: Version { key, etag },
            modified_ms,
            bytes: listed.size,
        })
    };
    let token = match listing.is_truncated {
        true => Some(listing.next_continuation_token.filter(|token| !token.is_empty())?),
        false => None,
    };
    Some(Page { objects: listing.contents.into_iter().map(object).collect::<Option<_>>()?, token })
}

/// The body of a failed call. Its other fields are not read, as they may quote the request with its
/// session token.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Refusal {
    pub code: String,
    message: String,
    region: Option<String>,
}

impl Refusal {
    pub fn new(body: &[u8], bucket_region: Option<&str>) -> Self {
        let refusal: Self = quick_xml::de::from_reader(body).unwrap_or_default();
        Self { region: bucket_region.map(Into::into).or(refusal.region), ..refusal }
    }

    pub fn error(&self, status: u16, message: &str, our_region: &str) -> Error {
        use ErrorKind::{InvalidInput, NotFound, Unreachable, Unsupported};
        let region = self.region.as_deref().filter(|r| !r.is_empty() && *r != our_region);
        let (kind, hint) = match (self.code.as_str(), status, region) {
            ("RequestTimeout" | "SlowDown", ..) | (_, 408 | 429 | 500.., _) => (Unreachable, None),
            ("NoSuchBucket", ..) => (NotFound, Some("check its name, and AWS_ENDPOINT_URL".into())),
            (_, 301 | 307 | 400, Some(region)) => {
                (InvalidInput, Some(format!("add ?region={} to the URL", region.escape_debug())))
            }
            ("", ..) => (InvalidInput, Some("check AWS_ENDPOINT_URL, its scheme and port".into())),
            ("InvalidObjectState", ..) => (Unsupported, Some("restore it from its archive".into())),
            _ => {
                let hint = "check the credentials and the clock; reading takes s3:ListBucket and \
                            s3:GetObject, and kms:Decrypt if the objects are encrypted";
                (InvalidInput, Some(hint.to_owned()))
            }
        };
        let cause = match self.code.as_str() {
            "" => format!("the answer (HTTP {status}) is not one of S3's"),
            code => format!("{code}: {}", first_line(&self.message)),
        };
        let cause = String::from_iter(cause.chars().filter(|c| !c.is_control()).take(400));
        hint.into_iter().fold(Error::new(kind, message).with_cause(cause), Error::with_hint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(head: &str, key: &str) -> String {
        format!(
            "<ListBucketResult>{head}<Contents><Key>{key}</Key><ETag>&quot;e-2&quot;</ETag>\
             <LastModified>1970-01-01T00:00:01.000Z</LastModified><Size>3</Size></Contents>\
             </ListBucketResult>"
        )
    }

    #[test]
    fn a_key_is_unescaped_only_if_the_server_says_that_it_escaped_it() {
        let key = |head| {
            let body = listing(&format!("<IsTruncated>false</IsTruncated>{head}"), "/a//b+%2B/");
            page(body.as_bytes()).unwrap().objects.remove(0).version.key
        };
        assert_eq!(key("<EncodingType>url</EncodingType>"), "/a//b +/");
        assert_eq!(key(""), "/a//b+%2B/");
    }

    #[test]
    fn nothing_but_a_whole_listing_is_taken_for_one() {
        let whole = listing("<IsTruncated>false</IsTruncated>", "k");
        assert!(page(whole.as_bytes()).is_some());
        assert!((0..whole.len()).all(|cut| page(&whole.as_bytes()[..cut]).is_none()));
        assert!(page(b"<html><body>Sign in</body></html>").is_none());
        assert!(page(whole.replace("false", "true").as_bytes()).is_none());
        assert!(page(whole.replace("e-2", "e\n2").as_bytes()).is_none());
    }

    #[test]
    fn a_url_names_its_very_key_or_there_is_none() {
        assert_eq!(object_url("b", "/a//é +?..").unwrap(), "b//a//%C3%A9%20%2B%3F..");
        assert_eq!([object_url("b", "a/../c"), object_url("b", "./c")], [None, None]);
    }

    #[test]
    fn a_bucket_is_in_the_host_only_if_a_certificate_can_cover_it() {
        let url = |bucket, region| aws_bucket_url(bucket, region, "amazonaws.com", false, false);
        assert_eq!(url("a-1", "eu-west-1"), "https://a-1.s3.eu-west-1.amazonaws.com");
        assert_eq!(url("a.b", "eu-west-1"), "https://s3.eu-west-1.amazonaws.com/a.b");
    }

    #[test]
    fn a_refusal_names_the_right_region_and_quotes_no_request() {
        let body = b"<Error><Code>X</Code><CanonicalRequest>hunter2</CanonicalRequest></Error>";
        let error = |status| Refusal::new(body, Some("eu-west-1")).error(status, "no", "us-east-1");
        let text = format!("{:#}", error(301));
        assert!(text.contains("?region=eu-west-1") && !text.contains("hunter2"), "{text}");
        assert!(error(503).kind().is_transient() && !error(403).kind().is_transient());
    }
}
