"""The six checks of a history. docs/guarantees.md says what each may assume."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from history import RETRY_LIMIT, Delivery, delay_after

# A new leader's time drifts to its own clock by this many seconds in a second.
CLOCK_DRIFT = 0.0005


class Violation(NamedTuple):
    body: str
    what: str


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def by_body(items):
    return grouped(items, lambda item: item.body)


def by_copy(history):
    """The deliveries of each stored message. A client that tells no place has each body stored once."""
    return grouped(history.deliveries, lambda delivery: (delivery.body, delivery.place)).values()


def is_last(delivery):
    """Whether the message is done with, if the broker gets the answer."""
    return not delivery.fails or delivery.failures >= RETRY_LIMIT


def no_message_lost(history):
    copies = by_body(history.stored)
    for send in history.sends:
        places = [copy.place for copy in copies[send.body]]
        if send.acknowledged and not places:
            yield Violation(send.body, "was acknowledged, and is not stored")
        elif send.place and send.place not in places:
            yield Violation(send.body, f"was acknowledged at {send.place}, and is stored at {places}")
    for body in by_body(history.deliveries):
        if not copies[body]:
            yield Violation(body, "was delivered, and is not stored")
    ended = {delivery.body for delivery in history.deliveries if not delivery.fails}
    ended |= {letter.body for letter in history.dead_letters}
    for body in by_body(history.stored):
        if body not in ended:
            yield Violation(body, "is stored, but was never consumed and is no dead letter")


def no_ack_undone(history):
    dead_letters, copies = by_body(history.dead_letters), by_body(history.stored)
    for deliveries in by_copy(history):
        for nth, delivery in enumerate(deliveries):
            if delivery.confirmed and not delivery.fails:
                if deliveries[nth + 1 :]:
                    yield Violation(delivery.body, "came again after its ack was acknowledged")
                elif len(dead_letters[delivery.body]) >= max(1, len(copies[delivery.body])):
                    yield Violation(delivery.body, "is a dead letter, though its ack was acknowledged")


def no_offset_used_twice(history):
    told = [it for it in (*history.sends, *history.deliveries, *history.stored) if it.place]
    for place, claims in grouped(told, lambda it: it.place).items():
        first, *others = sorted({claim.body for claim in claims})
        if others:
            yield Violation(first, f"shares {place} with {', '.join(others)}")
    # One receipt, one copy: the other way round, a message must not take two offsets.
    if not history.may_store_twice:
        for body, copies in by_body(history.stored).items():
            if len(copies) > 1:
                yield Violation(body, f"is stored at {[copy.place for copy in copies]}")


def no_order_broken(history):
    first_places = {body: min(it.place for it in copies) for body, copies in by_body(history.stored).items()}
    yield from stored_out_of_order(history, first_places)
    yield from delivered_out_of_order(history, first_places)


def stored_out_of_order(history, first_places):
    """A send with no answer may be stored at any later time, so only the others have an order."""
    acknowledged = [send for send in history.sends if send.acknowledged and send.body in first_places]
    placed = [(send.body, *(send.place or first_places[send.body])) for send in acknowledged]
    for in_queue in grouped(placed, lambda it: it[1]).values():
        for (earlier, _, earlier_offset), (later, _, later_offset) in pairwise(in_queue):
            if later_offset < earlier_offset:
                yield Violation(later, f"was sent after {earlier}, and is stored before it")


def delivered_out_of_order(history, first_places):
    """A consumer may be taken back to an earlier message, if an ack was lost. It may never skip one."""
    lines = grouped(sorted(history.stored, key=lambda it: it.place), lambda it: it.key)
    lines.pop(None, None)
    for key, line in lines.items():
        if len({copy.place[0] for copy in line}) > 1:
            yield Violation(line[0].body, f"has the key {key}, which is in several queues")
    turns = {copy.place: (key, turn) for key, line in lines.items() for turn, copy in enumerate(line)}
    next_turns = Counter()
    for delivery in history.deliveries:
        place = delivery.place or first_places.get(delivery.body)
        if place in turns:
            key, turn = turns[place]
            if turn > next_turns[key]:
                yield Violation(delivery.body, f"came while {lines[key][next_turns[key]].body} was not done")
            next_turns[key] = turn + 1 if is_last(delivery) else turn


def attempts_of_each_message(history):
    """A classic retry has a place of its own, so it cannot be told which of two copies it is of."""
    return by_body(history.deliveries).values() if history.by_offset else by_copy(history)


def no_retry_early(history):
    for deliveries in attempts_of_each_message(history):
        # If a delivery with the same count has failed twice, either failure may be the one that counted.
        first_failures, previous = {}, None
        for delivery in deliveries:
            is_certain = previous and previous.fails and previous.confirmed
            if failed := previous if is_certain else first_failures.get(delivery.failures - 1):
                waited, wanted = delivery.time - failed.time, delay_after(failed)
                if waited < wanted * (1 - CLOCK_DRIFT):
                    yield Violation(delivery.body, f"came again after {waited:.3f} s, and not {wanted} s")
            if delivery.fails:
                first_failures.setdefault(delivery.failures, delivery)
            previous = delivery


def no_failure_miscounted(history):
    sent_at = {send.body: send.time for send in history.sends}
    for deliveries in attempts_of_each_message(history):
        yield from counted_too_often(history, deliveries, sent_at.get(deliveries[0].body, 0))
        if not history.by_offset:
            yield from counted_too_seldom(history, deliveries)
        elif any(it.place is None and it.failures == 0 for it in deliveries):
            yield Violation(deliveries[0].body, "came from the retry topic with no failures")
    yield from died_wrongly(history, sent_at)


def leases_run_out(history, since, until):
    """How often a simple consumer's lease can have run out, because a message or its answer was lost."""
    if history.lease is None:
        return 0
    # A node may still serve a call that its client has given up.
    lost_calls = sum(since - history.lease <= time <= until for time in history.unanswered_calls)
    return min(lost_calls, int((until - since) / (history.lease * (1 - CLOCK_DRIFT))))


def counted_too_often(history, deliveries, sent_at):
    explained, since = 0, sent_at
    for delivery in deliveries:
        if delivery.failures > explained + leases_run_out(history, since, delivery.time):
            what = f"has {delivery.failures} failures, and its consumer caused at most {explained}"
            yield Violation(delivery.body, what)
        explained = max(explained, delivery.failures + delivery.fails)
        since = delivery.asked_at or delivery.time


def counted_too_seldom(history, deliveries):
    for earlier, later in pairwise(deliveries):
        # A simple consumer only says when its lease is to end. A new leader counts nothing for that.
        known = earlier.failures + (earlier.fails and earlier.confirmed and history.lease is None)
        if later.failures < known:
            yield Violation(
                later.body, f"has {later.failures} failures, after the broker had told of {known}"
            )
    if deliveries[-1].failures > RETRY_LIMIT:
        yield Violation(deliveries[-1].body, "was delivered beyond the retry limit")


def died_wrongly(history, sent_at):
    deliveries, copies = by_body(history.deliveries), by_body(history.stored)
    for body, letters in by_body(history.dead_letters).items():
        if len(letters) > len(copies[body]):
            yield Violation(body, f"became a dead letter {len(letters)} times")
        for letter in letters:
            # A classic consumer that cannot report a failure tries again by itself, also beyond the limit.
            if letter.failures <= RETRY_LIMIT or (
                letter.failures > RETRY_LIMIT + 1 and not history.by_offset
            ):
                yield Violation(body, f"became a dead letter at failure {letter.failures}")
            if not any(it.fails and it.failures == letter.failures - 1 for it in deliveries[body]):
                death = Delivery(body, letter.time, letter.failures)
                yield from counted_too_often(history, [*deliveries[body], death], sent_at.get(body, 0))


CHECKS = [
    no_message_lost,
    no_ack_undone,
    no_offset_used_twice,
    no_order_broken,
    no_retry_early,
    no_failure_miscounted,
]


def violations(history):
    """Gives each with the name of its check."""
    return [(check.__name__, found) for check in CHECKS for found in dict.fromkeys(check(history))]
