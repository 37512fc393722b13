//! Which messages a consumer wants: by tag, or by an SQL92 expression over properties.

mod eval;
mod lexer;
mod parser;

use std::sync::{Arc, LazyLock};

use reentry_store::work;

use super::error::{Refusal, Result, quoted, require};
use super::hash::tag_hint;
use super::message::Message;
use parser::Expression;

/// The longest filter, in bytes.
const MAX_LENGTH: usize = 16 << 10;
const BESIDE_THE_TEXT: usize = 8;

/// A filter as its consumer wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilterSource {
    /// Whether it is SQL92, not a list of tags.
    pub sql: bool,
    /// Its text.
    pub expression: String,
}

impl FilterSource {
    /// About how many bytes it takes in a record.
    pub(crate) fn size(&self) -> usize {
        self.expression.len() + BESIDE_THE_TEXT
    }

    /// Whether every message passes it.
    pub(crate) fn takes_all(&self) -> bool {
        !self.sql && matches!(self.expression.trim(), "" | "*")
    }
}

/// A parsed filter. It is cheap to clone, and equal to another of the same text.
#[derive(Clone, Debug)]
pub struct Filter(Arc<(FilterSource, Test)>);

#[derive(Debug)]
enum Test {
    All,
    Tags(Vec<(u16, String)>),
    Sql(Expression),
}

fn counted<T>(tags: &[T]) -> impl Iterator<Item = &T> {
    work::count(tags.len() / eval::CHOICES_PER_UNIT);
    tags.iter()
}

impl Filter {
    /// The filter that every message passes.
    pub fn all() -> Self {
        static ALL: LazyLock<Filter> = LazyLock::new(|| {
            Filter(Arc::new((FilterSource { sql: false, expression: "*".into() }, Test::All)))
        });
        ALL.clone()
    }

    /// Parses `*`, a list such as `paid || refunded`, or SQL92.
    pub fn parse(source: FilterSource) -> Result<Self> {
        let text = source.expression.trim();
        require!(
            text.len() <= MAX_LENGTH,
            IllegalFilter,
            "the filter is too long: {} bytes, and the limit is {MAX_LENGTH}",
            text.len()
        );
        if source.sql {
            let illegal = |problem| {
                Refusal::IllegalFilter.because(format!("illegal filter {}: {problem}", quoted(text)))
            };
            let expression = parser::parse(text).map_err(illegal)?;
            return Ok(Self(Arc::new((source, Test::Sql(expression)))));
        }
        if source.takes_all() {
            return Ok(Self::all());
        }
        let mut tags: Vec<&str> = text.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
        require!(
            !tags.is_empty() && !tags.iter().any(|tag| tag.contains('|')),
            IllegalFilter,
            "illegal filter {}: it should be * or tags with || between them",
            quoted(text)
        );
        // Members that list the same tags in another order do not disagree.
        tags.sort_unstable();
        tags.dedup();
        let test = Test::Tags(tags.iter().map(|&tag| (tag_hint(tag), tag.into())).collect());
        Ok(Self(Arc::new((FilterSource { sql: false, expression: tags.join(" || ") }, test))))
    }

    /// Its text.
    pub fn source(&self) -> &FilterSource {
        &self.0.0
    }

    /// Whether `message` passes.
    pub fn matches(&self, message: &Message) -> bool {
        match &self.0.1 {
            Test::All => true,
            Test::Tags(tags) => counted(tags).any(|(_, tag)| *tag == message.tag),
            Test::Sql(expression) => eval::is_true(expression, message),
        }
    }

    pub(crate) fn takes_all(&self) -> bool {
        matches!(self.0.1, Test::All)
    }

    /// False if the index alone shows that a message does not pass.
    pub(crate) fn may_match(&self, hint: u16) -> bool {
        match &self.0.1 {
            Test::Tags(tags) => counted(tags).any(|(wanted, _)| *wanted == hint),
            Test::All | Test::Sql(_) => true,
        }
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}
