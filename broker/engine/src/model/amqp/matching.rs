//! Whether a binding matches a message.

use amq_protocol::types::{AMQPValue, FieldTable};

use super::content::{Headers, as_integer, as_text};

/// The values of `x-match`.
pub(crate) const MATCHES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

/// Whether a topic exchange's `pattern` matches `key`. The empty key has no words.
pub(crate) fn matches_topic(pattern: &str, key: &[&str]) -> bool {
    // For each number of the key's words: whether the pattern so far can stand for them.
    let mut reached = vec![false; key.len() + 1];
    reached[0] = true;
    for word in pattern.split('.') {
        if word == "#" {
            let first = reached.iter().position(|&it| it).unwrap_or(reached.len());
            reached[first..].fill(true);
        } else {
            for nth in (0..key.len()).rev() {
                reached[nth + 1] = reached[nth] && (word == "*" || word == key[nth]);
            }
            reached[0] = false;
        }
    }
    reached[key.len()]
}

/// Whether a binding of a headers exchange, with these `arguments`, matches `headers`.
pub(crate) fn matches_headers(arguments: &FieldTable, headers: &Headers) -> bool {
    let mode = arguments.inner().get("x-match").and_then(as_text).unwrap_or("all");
    let counts = |name: &str| name != "x-match" && (mode.ends_with("-with-x") || !name.starts_with("x-"));
    let mut results =
        arguments.into_iter().filter(|(name, _)| counts(name.as_str())).map(|(name, wanted)| {
            headers.get(name).is_some_and(|given| {
                *wanted == AMQPValue::Void
                    || given == wanted
                    || as_integer(given).is_some_and(|it| Some(it) == as_integer(wanted))
            })
        });
    if mode.starts_with("any") { results.any(|it| it) } else { results.all(|it| it) }
}
