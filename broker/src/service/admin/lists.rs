//! Listing and counting dead letters, waiting retries, timers and open transactions.

use reentry_engine::{
    EntryName, EntryNames, Filter, FilterSource, Found, Leader, MessageList, Reasons, Refusal, Result,
    Selection,
};
use reentry_proto::v1;

use super::stored::stored;
use crate::service::access::Need;
use crate::service::caller::Caller;
use crate::service::receive::LARGEST_RESPONSE;

/// A selection that matches little is looked for through this many steps before a short page is given.
const STEPS_PER_PAGE: usize = 256;

/// A page of a list whose bodies are still as their producers compressed them.
pub(crate) struct ListedPage {
    messages: Vec<(Found, Option<EntryName>)>,
    next: Option<v1::Cursor>,
}

impl ListedPage {
    pub fn messages(&self) -> impl Iterator<Item = &Found> {
        self.messages.iter().map(|(found, _)| found)
    }

    /// It decompresses, so a listener first waits for room.
    pub fn into_wire(self) -> v1::Page {
        let messages = self.messages.into_iter().map(|(found, entry)| v1::Stored {
            entry: entry.map(|name| name.to_string()).unwrap_or_default(),
            ..stored(found)
        });
        v1::Page { messages: messages.collect(), next: self.next }
    }
}

fn entry_names(names: &[String]) -> Result<EntryNames> {
    names.iter().map(|name| name.parse::<EntryName>()).collect()
}

pub(super) fn selection(wire: Option<v1::Selection>) -> Result<Selection> {
    let v1::Selection {
        topic,
        tag,
        key,
        ids,
        since,
        until,
        reason,
        body,
        exact_reason,
        entries,
        as_of,
        except,
        sql,
    } = wire.unwrap_or_default();
    let entries = entries.map(|entries| entry_names(&entries.names)).transpose()?;
    let except = if except.is_empty() { None } else { Some(entry_names(&except)?) };
    let as_of = if as_of.is_empty() { None } else { Some(as_of.parse()?) };
    let sql =
        if sql.is_empty() { None } else { Some(Filter::parse(FilterSource { sql: true, expression: sql })?) };
    Ok(Selection {
        topic,
        tag,
        key,
        ids,
        since,
        until,
        reason,
        body,
        exact_reason,
        entries,
        except,
        as_of,
        sql,
    })
}

/// The right to see the messages of a list.
pub(super) fn need_to_see(list: MessageList, owner: &str) -> Need<'_> {
    if list.is_of_topic() { Need::Consume(owner) } else { Need::FailuresOf(owner) }
}

impl Caller {
    /// Reads a part of a list. A group may begin to read another topic at any time, so
    /// the right is checked for each part, in the same hold of the lock.
    fn read_list<T>(
        &self,
        list: MessageList,
        owner: &str,
        read: impl FnOnce(&mut Leader) -> Result<T>,
    ) -> Result<T> {
        self.run(&[need_to_see(list, owner)], |engine, _| read(engine))
    }

    pub async fn list_messages(&self, list: MessageList, request: v1::ListRequest) -> Result<ListedPage> {
        let owner = request.group;
        let selection = selection(request.selection)?;
        let mut budget = LARGEST_RESPONSE;
        if request.limit > 0 {
            budget.messages = budget.messages.min(request.limit as usize);
        }
        let mut next = Some(request.from.map_or([0; 2], |it| [it.queue, it.offset]));
        let mut messages = Vec::new();
        for _ in 0..STEPS_PER_PAGE {
            let Some(from) = next else { break };
            if budget.is_spent() {
                break;
            }
            let page = self.read_list(list, &owner, |engine| {
                engine.list_messages(&owner, list, &selection, from, budget)
            })?;
            for (found, entry) in page.messages.into_iter().zip(page.entries) {
                budget.spend_plain(&found);
                messages.push((found, entry));
            }
            next = page.next;
            tokio::task::yield_now().await;
        }
        let next = next.map(|[queue, offset]| v1::Cursor { queue, offset });
        self.commit(&[], |_, _| Ok(ListedPage { messages, next })).await
    }

    /// Counts the list as it is when the call begins. The commonest reason comes first.
    pub async fn count_messages(&self, list: MessageList, request: v1::ListRequest) -> Result<v1::Reasons> {
        if request.from.is_some() || request.limit > 0 {
            return Err(Refusal::IllegalSetting.because("a count takes neither limit nor from"));
        }
        let owner = request.group;
        let mut counted = request.selection.unwrap_or_default();
        if counted.as_of.is_empty() {
            counted.as_of =
                self.read_list(list, &owner, |engine| Ok(engine.end_of_list(&owner, list)))?.to_string();
        }
        let selection = selection(Some(counted.clone()))?;
        let mut next = Some([0; 2]);
        let mut reasons = Reasons::default();
        while let Some(from) = next {
            next = self.read_list(list, &owner, |engine| {
                engine.count_reasons(&owner, list, &selection, from, &mut reasons)
            })?;
            tokio::task::yield_now().await;
        }
        counted.except.extend(reasons.in_flight.iter().map(EntryName::to_string));
        let reasons =
            reasons.ranked().into_iter().map(|(reason, count)| v1::Reason { reason, count }).collect();
        // After a crash, other failures would take the places of those that were not committed.
        self.commit(&[], |_, _| Ok(v1::Reasons { reasons, counted: Some(counted) })).await
    }
}
