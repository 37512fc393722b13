//! Filters, receipt handles and tickets.

use std::cell::RefCell;
use std::sync::Arc;

use reentry_engine::*;
use reentry_store::disk::MemoryDisk;

const NOW: Time = Time(1 << 50);

pub fn filters() -> Vec<Vec<u8>> {
    let examples = [
        "a BETWEEN 1 AND 9 AND (b IN ('x', 'it''s') OR NOT c IS NULL)",
        "TAGS = 'red' AND a NOT BETWEEN -1.5e3 AND 2 OR b NOT IN ('y') OR TRUE",
        "b CONTAINS 'x' AND b NOT STARTSWITH 'é' AND b ENDSWITH '' AND a <> 9223372036854775807",
    ];
    examples.map(Into::into).into()
}

/// A filter means the same in brackets, and never matches what its negation does.
pub fn run_filter(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let properties = [("a", "5"), ("b", "x")].map(|(name, value)| (name.into(), value.into())).into();
    let message = Message { tag: "red".into(), properties, ..Message::default() };
    let judge = |sql, expression: String| {
        Some(Filter::parse(FilterSource { sql, expression }).ok()?.matches(&message))
    };
    judge(false, text.into());
    let Some(verdict) = judge(true, text.into()) else { return false };
    assert!(judge(true, format!("({text})")).is_none_or(|bracketed| bracketed == verdict), "{text}");
    assert!(!(verdict && judge(true, format!("NOT ({text})")) == Some(true)), "{text}");
    true
}

struct Issuer {
    engine: Leader,
    handle: Handle,
    ticket: Ticket,
}

thread_local!(static ISSUER: RefCell<Issuer> = RefCell::new(issuer().expect("these calls are good")));

fn issuer() -> Result<Issuer> {
    let (mut engine, mut writer) = Leader::open(Arc::new(MemoryDisk::default()), crate::log::config(), NOW)?;
    let (route, message) =
        (engine.route("t", None, NOW)?, Message { id: "id".into(), body: "m".into(), ..Message::default() });
    engine.send(route, Outgoing::new(message.clone()), NOW)?;
    let timing = Timing::Transaction { first_check: None, checker: None };
    let ticket =
        engine.send(route, Outgoing { timing, ..Outgoing::new(message) }, NOW)?.ticket.expect("it is held");
    engine.flush(&mut writer)?;
    let (member, topic) = (engine.join("g", "worker", Mode::Lease, None, NOW)?, engine.find_topic("t")?);
    let subscription = engine.subscribe(member, topic, Filter::all(), Start::Oldest, NOW)?;
    let handle = engine.receive(member, subscription, &Want::default(), NOW)?.deliveries[0].handle;
    Ok(Issuer { engine, handle, ticket })
}

pub fn handles() -> Vec<Vec<u8>> {
    ISSUER.with_borrow(|it| {
        vec![it.handle.to_string().into(), it.handle.to_bytes().into(), it.ticket.to_string().into()]
    })
}

/// What can be read can be written again, and only what was issued is honoured.
pub fn run_handle(input: &[u8]) -> bool {
    let text = str::from_utf8(input).unwrap_or_default();
    ISSUER.with_borrow_mut(|Issuer { engine, handle: issued, ticket: given }| {
        let mut is_honoured = false;
        for handle in [Handle::from_bytes(input), text.parse()].into_iter().flatten() {
            assert_eq!(handle.to_string().parse::<Handle>().ok(), Some(handle));
            is_honoured |= handle == *issued;
            assert_eq!(engine.check_handle("g", handle).is_ok(), handle == *issued);
        }
        if let Ok(ticket) = text.parse::<Ticket>() {
            is_honoured |= ticket == *given;
            assert_eq!(engine.end_transaction("t", ticket, true, NOW).is_ok(), ticket == *given);
        }
        is_honoured
    })
}
