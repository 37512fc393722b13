//! The named fields of a command. A send has a dozen, all short, so they share one string.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// Of two with one name, the later counts.
#[derive(Clone, Default)]
pub struct Fields {
    text: String,
    /// Where each name begins, where its value begins, and where that ends.
    spans: Vec<[usize; 3]>,
}

impl Fields {
    /// The value of a field.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.position(name).map(|nth| &self.text[self.spans[nth][1]..self.spans[nth][2]])
    }

    #[inline]
    fn position(&self, name: &str) -> Option<usize> {
        // Most names are one letter, for which this beats a call to compare.
        let is_named = |other: &[u8]| other.len() == name.len() && other.iter().copied().eq(name.bytes());
        let text = self.text.as_bytes();
        self.spans.iter().rposition(|&[start, end, _]| text.get(start..end).is_some_and(is_named))
    }

    pub(super) fn set(&mut self, name: &str, value: impl Display) {
        self.position(name).map(|earlier| self.spans.remove(earlier));
        self.push(name, value);
    }

    /// Does not search, as a frame may have very many.
    pub(super) fn push(&mut self, name: &str, value: impl Display) {
        self.make_room();
        let start = self.text.len();
        self.text.push_str(name);
        write!(self.text, "{value}").expect("a string grows");
        self.spans.push([start, start + name.len(), self.text.len()]);
    }

    /// The same without the cost of formatting.
    #[inline]
    pub(super) fn push_text(&mut self, name: &str, value: &str) {
        self.make_room();
        let start = self.text.len();
        self.text.push_str(name);
        self.text.push_str(value);
        self.spans.push([start, start + name.len(), self.text.len()]);
    }

    fn make_room(&mut self) {
        if self.spans.is_empty() {
            self.text.reserve(256);
            self.spans.reserve(16);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().map(|&[name, value, end]| (&self.text[name..value], &self.text[value..end]))
    }

    /// Those that count, in the order of their names.
    pub(super) fn sorted(&self) -> BTreeMap<&str, &str> {
        self.iter().collect()
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.sorted() == other.sorted()
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.sorted().fmt(formatter)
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

/// Appends any value as text, and gives whether there was one. Some clients write numbers and
/// nulls where Java's writes text.
struct Append<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for Append<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: serde::de::Error>(self, value: $type) -> Result<bool, E> {
            self.visit_str(&Value::from(value).to_string())
        }
    )*};
}

impl<'de> Visitor<'de> for Append<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    fn visit_str<E>(self, value: &str) -> Result<bool, E> {
        self.0.push_str(value);
        Ok(true)
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<bool, A::Error> {
        self.visit_str(&Value::deserialize(SeqAccessDeserializer::new(list))?.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<bool, A::Error> {
        self.visit_str(&Value::deserialize(MapAccessDeserializer::new(map))?.to_string())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        self.make_room();
        while let start = self.text.len()
            && map.next_key_seed(Append(&mut self.text))?.is_some()
        {
            let value = self.text.len();
            if map.next_value_seed(Append(&mut self.text))? {
                self.spans.push([start, value, self.text.len()]);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_value_is_text_and_null_is_none() {
        let json = r#"{"a":"old","n":null,"i":-3,"t":true,"f":1.5,"l":[1],"m":{"k":2},"a":"\u0001é"}"#;
        let fields: Fields = serde_json::from_str(json).unwrap();
        let expected =
            [("a", "\u{1}é"), ("f", "1.5"), ("i", "-3"), ("l", "[1]"), ("m", r#"{"k":2}"#), ("t", "true")];
        assert_eq!(fields.sorted(), expected.into());
        assert_eq!((fields.get("a"), fields.get("n")), (Some("\u{1}é"), None));
    }
}
