//! The filters that choose among the messages of a list.

use reentry_engine::{Filter, FilterSource, Start};
use reentry_proto::v1;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::ApiError;
use crate::service::admin::start;
use crate::text::units::{TextTime, micros_since_1970, parse_past, parse_start};

/// Chooses messages, which must pass every filter that is given. For timers and transactions, `since` and
/// `until` are about when they were sent.
// A misspelt filter is refused, because ignoring it would select more. A query cannot give a list,
// so the lists are no parameters. `from` and `limit` are, but only of the routes that declare them.
#[derive(Default, Deserialize, Serialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filters {
    /// The topic that they were sent to.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    topic: Option<String>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    tag: Option<String>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    key: Option<String>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    id: Option<String>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    #[param(ignore)]
    ids: Option<Vec<String>>,
    /// One entry, as a list shows it.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    entry: Option<String>,
    /// Only these entries, 40,000 at most.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    #[param(ignore)]
    entries: Option<Vec<String>>,
    /// They last failed then or later. A time such as 2030-01-31T09:00:00Z, or a duration ago such as 2h.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    since: Option<String>,
    /// They last failed before then. A time such as 2030-01-31T09:00:00Z, or a duration ago such as 2h.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    until: Option<String>,
    /// Text in the last reason.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    reason: Option<String>,
    /// The last reason, just as a count shows it; empty for none given.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    exact_reason: Option<String>,
    /// Text in the body.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    body: Option<String>,
    /// An SQL92 test of the properties.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    sql: Option<String>,
    /// From a count: leaves out what has failed since.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "is_absent_or_empty")]
    #[schema(nullable = false)]
    as_of: Option<String>,
    /// From a count: retries that were in flight.
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    #[param(ignore)]
    except: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    #[param(ignore)]
    from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    #[param(ignore)]
    limit: Option<u32>,
}

/// `jq` writes null for a value that it did not find. If null meant no filter, a job would select more.
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// A count takes an empty text as no filter, and a job refuses it. So a count does not give it back.
fn is_absent_or_empty(filter: &Option<String>) -> bool {
    filter.as_deref().is_none_or(str::is_empty)
}

/// The text of a page's `next`, which the client gives back as `from`.
pub(super) fn format_cursor(cursor: v1::Cursor) -> String {
    format!("{}.{}", cursor.queue, cursor.offset)
}

fn parse_cursor(text: &str) -> Result<v1::Cursor, ApiError> {
    if let Some((queue, offset)) = text.split_once('.')
        && let Ok(queue) = queue.parse()
        && let Ok(offset) = offset.parse()
    {
        return Ok(v1::Cursor { queue, offset });
    }
    Err(ApiError::invalid("from is not the next of a page"))
}

/// In a selection, a time is in microseconds since 1970, and zero means none.
fn parse_time_filter(filter: Option<&str>) -> Result<u64, ApiError> {
    match filter {
        Some(text) => parse_past(text).map(micros_since_1970).map_err(ApiError::invalid),
        None => Ok(0),
    }
}

fn format_time_filter(micros: u64) -> Option<String> {
    (micros > 0).then(|| format!("{:.6}", TextTime::from_micros(micros)))
}

impl Filters {
    fn selection(&self) -> Result<v1::Selection, ApiError> {
        let mut ids = self.ids.clone().unwrap_or_default();
        if let Some(id) = &self.id
            && !id.is_empty()
        {
            ids.push(id.clone());
        }
        let mut entries = self.entries.clone();
        if let Some(entry) = &self.entry {
            entries.get_or_insert_default().push(entry.clone());
        }
        Ok(v1::Selection {
            topic: self.topic.clone().unwrap_or_default(),
            tag: self.tag.clone().unwrap_or_default(),
            key: self.key.clone().unwrap_or_default(),
            ids,
            since: parse_time_filter(self.since.as_deref())?,
            until: parse_time_filter(self.until.as_deref())?,
            reason: self.reason.clone().unwrap_or_default(),
            body: self.body.clone().unwrap_or_default(),
            sql: self.sql.clone().unwrap_or_default(),
            exact_reason: self.exact_reason.clone(),
            entries: entries.map(|names| v1::Entries { names }),
            as_of: self.as_of.clone().unwrap_or_default(),
            except: self.except.clone().unwrap_or_default(),
        })
    }

    /// A limit of zero asks for as many messages as fit on a page.
    pub fn list_request(&self, owner: String, default_limit: u32) -> Result<v1::ListRequest, ApiError> {
        Ok(v1::ListRequest {
            group: owner,
            from: self.from.as_deref().map(parse_cursor).transpose()?,
            selection: Some(self.selection()?),
            limit: self.limit.unwrap_or(default_limit),
        })
    }

    /// Refuses an empty filter, as from a shell variable that is not set. It would make the job select more.
    pub fn selection_for_job(&self) -> Result<v1::Selection, ApiError> {
        if self.limit.is_some() || self.from.is_some() {
            return Err(ApiError::invalid("a job takes neither limit nor from"));
        }
        let texts =
            [&self.topic, &self.tag, &self.key, &self.id, &self.reason, &self.body, &self.sql, &self.as_of];
        let has_empty_text = texts.into_iter().flatten().any(String::is_empty);
        if has_empty_text || self.ids.as_ref().is_some_and(Vec::is_empty) {
            return Err(ApiError::invalid("a filter is empty; leave it out, or give it a value"));
        }
        self.selection()
    }

    /// The same filters, narrowed to the messages that a count has seen. A duration ago becomes a fixed time.
    pub fn narrowed_to(self, counted: v1::Selection) -> Self {
        Self {
            since: format_time_filter(counted.since),
            until: format_time_filter(counted.until),
            as_of: Some(counted.as_of),
            except: (!counted.except.is_empty()).then_some(counted.except),
            ..self
        }
    }
}

/// The filter of a consumer or a reader, from the parameters `tag` and `sql`.
pub(super) fn parse_filter(tag: Option<String>, sql: Option<String>) -> Result<Filter, ApiError> {
    let source = match (tag, sql) {
        (Some(_), Some(_)) => return Err(ApiError::invalid("give either tag or sql, not both")),
        (None, Some(expression)) => FilterSource { sql: true, expression },
        (tags, None) => FilterSource { sql: false, expression: tags.unwrap_or_default() },
    };
    Ok(Filter::parse(source)?)
}

/// Where a new group or a reader begins. That is the oldest message unless `when` says otherwise.
pub(super) fn parse_beginning(when: Option<&str>) -> Result<Start, ApiError> {
    let when = when.map(parse_start).transpose().map_err(ApiError::invalid)?;
    Ok(start(when.map(Into::into)))
}
