//! How a native dump writes positions, numbers, times and bytes in JSON.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;
use serde::de::{self, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Position;
use crate::model::timestamp;

/// Takes a string, or a whole number as its digits.
struct Digits;

impl Visitor<'_> for Digits {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, or a whole number from 0 to 2^64 - 1")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Some(number.to_string()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

pub(super) fn position<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Position>, D::Error> {
    let text = deserializer.deserialize_any(Digits)?;
    text.map(|text| text.parse().map_err(de::Error::custom)).transpose()
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(super) struct Count(pub u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let count = deserializer.deserialize_any(Digits)?.and_then(|text| text.parse().ok());
        count.map(Self).ok_or_else(|| de::Error::custom("a count must be a whole number"))
    }
}

/// A hash, written as 16 hex digits: tools that hold JSON's numbers as doubles would round a
/// number.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Hash(pub u64);

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:016x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hash = u64::from_str_radix(&String::deserialize(deserializer)?, 16);
        hash.map(Self).map_err(|_| de::Error::custom("a hash must be 16 hex digits"))
    }
}

/// Milliseconds since 1970, as RFC 3339.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Time(pub i64);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&timestamp(self.0))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = String::deserialize(deserializer)?.parse::<Timestamp>();
        Ok(Self(time.map_err(|_| de::Error::custom("a time must be RFC 3339"))?.as_millisecond()))
    }
}

/// A string where the bytes are text, and `{"base64":"…"}` where they are not.
#[derive(Default, PartialEq)]
pub(super) struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_binary = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t');
        match std::str::from_utf8(&self.0) {
            Ok(text) if !text.contains(is_binary) => serializer.serialize_str(text),
            _ => {
                let mut map = serializer.serialize_map(Some(1))?;
                map.serialize_entry("base64", &BASE64.encode(&self.0))?;
                map.end()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrBase64).map(Self)
    }
}

struct TextOrBase64;

impl<'de> Visitor<'de> for TextOrBase64 {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or {\"base64\":\"…\"}")
    }

    fn visit_str<E>(self, text: &str) -> Result<Vec<u8>, E> {
        Ok(text.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<u8>, A::Error> {
        match map.next_entry::<String, String>()? {
            Some((name, text)) if name == "base64" => {
                BASE64.decode(text).map_err(|_| de::Error::custom("a value is not base64"))
            }
            _ => Err(de::Error::missing_field("base64")),
        }
    }
}
