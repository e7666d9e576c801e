//! JSON values that keep their line, their repeated keys and their numbers' own digits.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::dump::text::{Nesting, at_line, bad_json, quoted};
use crate::{Error, Result};

/// A value that is known to be valid JSON, and is parsed one level at a time.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    text: &'a str,
    pub line: u64,
}

pub(super) struct Object<'a> {
    pub line: u64,
    pub members: Vec<(String, Node<'a>)>,
}

impl<'a> Node<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (mut nesting, mut line) = (Nesting::default(), 1);
        for byte in text.bytes() {
            line += u64::from(byte == b'\n');
            nesting.step(byte);
            nesting.check(line)?;
        }
        let value = serde_json::from_str(text).map_err(|error| bad_json(1, &error))?;
        Ok(Self { text, line: 1 }.locator()(value))
    }

    /// Returns a function that finds the line of each value nested in this one. It must be given
    /// the values in the order of the text.
    fn locator(self) -> impl FnMut(&'a RawValue) -> Self {
        let (mut line, mut counted) = (self.line, 0);
        move |value| {
            let start = value.get().as_ptr().addr() - self.text.as_ptr().addr();
            line += self.text[counted..start].matches('\n').count() as u64;
            counted = start;
            Self { text: value.get(), line }
        }
    }

    fn is_not(self, expected: &str) -> Error {
        at_line(self.line, format!("{} is not {expected}", quoted(self.text)))
    }

    pub fn is_null(self) -> bool {
        self.text == "null"
    }

    pub fn is_object(self) -> bool {
        self.text.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.text.starts_with('[')
    }

    pub fn object(self) -> Result<Object<'a>> {
        let members = serde_json::Deserializer::from_str(self.text).deserialize_map(Members);
        let (members, mut locate) =
            (members.map_err(|_| self.is_not("an object"))?, self.locator());
        let members = members.into_iter().map(|(name, value)| (name, locate(value))).collect();
        Ok(Object { line: self.line, members })
    }

    pub fn items(self) -> Result<impl Iterator<Item = Self>> {
        let items: Vec<&RawValue> =
            serde_json::from_str(self.text).map_err(|_| self.is_not("an array"))?;
        Ok(items.into_iter().map(self.locator()))
    }

    /// A string's content, or a number as it is written.
    pub fn scalar(self) -> Result<Cow<'a, str>> {
        if self.text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return Ok(self.text.into());
        }
        let text = serde_json::from_str::<String>(self.text);
        Ok(text.map_err(|_| self.is_not("a string or a number"))?.into())
    }
}

impl<'a> Object<'a> {
    /// A member, unless it is absent or null.
    pub fn get(&self, name: &str) -> Result<Option<Node<'a>>> {
        let mut named = self.members.iter().filter(|member| member.0 == name).map(|m| m.1);
        let first = named.next();
        match named.find(|other| first.is_some_and(|first| first.text != other.text)) {
            Some(other) => Err(at_line(other.line, format!("{name:?} is given twice"))),
            None => Ok(first.filter(|node| !node.is_null())),
        }
    }

    pub fn require(&self, name: &str) -> Result<Node<'a>> {
        self.get(name)?.ok_or_else(|| self.lacks(name))
    }

    /// A member that must be there, but may be null.
    pub fn nullable(&self, name: &str) -> Result<Option<Node<'a>>> {
        if self.has(name) { self.get(name) } else { Err(self.lacks(name)) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.0 == name)
    }

    pub fn lacks(&self, name: &str) -> Error {
        at_line(self.line, format!("{name:?} is missing"))
    }
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
