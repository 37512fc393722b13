//! The named fields of a command. A send has a dozen, all short, so they are kept inline in one list.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::{CompactString, ToCompactString};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Of two with one name, the later counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(Vec<(CompactString, CompactString)>);

impl Fields {
    /// The value of a field.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn set(&mut self, name: &str, value: CompactString) {
        match self.0.iter_mut().rfind(|(other, _)| other == name) {
            Some((_, old)) => *old = value,
            None => self.push(name, value),
        }
    }

    /// Does not search, as a frame may have very many.
    pub(super) fn push(&mut self, name: &str, value: CompactString) {
        self.0.reserve(if self.0.is_empty() { 16 } else { 1 });
        self.0.push((name.into(), value));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Those that count, in the order of their names.
    pub(super) fn sorted(&self) -> BTreeMap<&str, &str> {
        self.iter().collect()
    }
}

impl std::ops::Index<&str> for Fields {
    type Output = str;

    fn index(&self, name: &str) -> &str {
        self.get(name).expect("the field is there")
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// Some clients write numbers and nulls where Java's writes text.
#[derive(Deserialize)]
#[serde(untagged)]
enum Given {
    Text(CompactString),
    Other(Option<serde_json::Value>),
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, given)) = map.next_entry::<CompactString, _>()? {
            match given {
                Given::Text(text) => self.push(&name, text),
                Given::Other(Some(value)) => self.push(&name, value.to_compact_string()),
                Given::Other(None) => {}
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}
