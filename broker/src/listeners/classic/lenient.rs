//! Reads JSON values as loosely as RocketMQ's own parser does. Clients rely on that: the C++ client
//! writes some numbers as text, and the values of an enum as numbers.

use std::fmt;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const NOT_A_NUMBER: &str = "a value is not a whole number, or is out of range";

/// RocketMQ takes any other text for false. The C++ client writes `1` and `0`.
pub(super) fn is_true(text: &str) -> bool {
    text == "1" || text.eq_ignore_ascii_case("true")
}

/// Reads a number without making a [`Value`] of it, since every request's header has four.
struct WholeNumber;

impl Visitor<'_> for WholeNumber {
    type Value = Option<i64>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Some(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        i64::try_from(number).map(Some).map_err(|_| E::custom(NOT_A_NUMBER))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        if text.is_empty() {
            return Ok(None);
        }
        text.parse().map(Some).map_err(|_| E::custom(NOT_A_NUMBER))
    }
}

/// A number, bare or in quotes.
pub(super) fn optional_number<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64>,
{
    let number = deserializer.deserialize_any(WholeNumber)?;
    number.map(T::try_from).transpose().map_err(|_| D::Error::custom(NOT_A_NUMBER))
}

/// The same, where null is zero.
pub(super) fn number<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64> + Default,
{
    optional_number(deserializer).map(Option::unwrap_or_default)
}

/// A boolean, a number or the text of either.
pub(super) fn optional_flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::Null => None,
        Value::String(text) => Some(is_true(&text)),
        other => Some(is_true(&other.to_string())),
    })
}

/// Any value, where null is the same as leaving it out.
pub(super) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The one of an enum's `names` that `value` gives, by its name in any case or by its position.
pub(super) fn variant(value: &Value, names: &[&'static str]) -> Option<&'static str> {
    match value {
        Value::String(text) => names.iter().find(|name| name.eq_ignore_ascii_case(text)).copied(),
        other => names.get(usize::try_from(other.as_u64()?).ok()?).copied(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_may_be_bare_quoted_or_absent_but_must_be_whole_and_fit() {
        let read = |json| optional_number::<_, i32>(&mut serde_json::Deserializer::from_str(json)).ok();
        for (json, expected) in
            [("7", Some(7)), ("-7", Some(-7)), (r#""7""#, Some(7)), (r#""""#, None), ("null", None)]
        {
            assert_eq!(read(json), Some(expected), "{json}");
        }
        for json in ["7.5", r#""seven""#, "2147483648", "18446744073709551615", "true", "[7]"] {
            assert_eq!(read(json), None, "{json}");
        }
    }
}
