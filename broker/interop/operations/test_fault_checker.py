"""Each check of `scripts/faults` fails on a planted history, and passes what the broker may do."""

import pytest
from checker import CHECKS, violations
from history import DeadLetter, Delivery, History, Send, Stored

FIRST, SECOND, THIRD = (0, 0), (0, 1), (0, 2)
CLASSIC = {"by_offset": True, "may_store_twice": True}


def acked(time, failures=0, body="a", **rest):
    return Delivery(body, time, failures, **rest)


def failed(time, failures=0, body="a", **rest):
    return Delivery(body, time, failures, fails=True, **rest)


def one_message(*deliveries, **changes):
    """The message `a` is acknowledged at the time 0, and stored."""
    usual = {"sends": [Send("a", 0, True, FIRST)], "stored": [Stored("a", FIRST)]}
    return History("planted", deliveries=list(deliveries), **usual | changes)


def three_messages(*deliveries, keys="kkk", **changes):
    """The same for `a`, `b` and `c`. A delivery that is only a body is acked."""
    places = dict(zip("abc", (FIRST, SECOND, THIRD), strict=True))
    usual = {
        "sends": [Send(body, 0, True) for body in places],
        "stored": [Stored(body, places[body], key=key) for body, key in zip(places, keys, strict=True)],
    }
    deliveries = [acked(20, body=it) if isinstance(it, str) else it for it in deliveries]
    return History("planted", deliveries=deliveries, **usual | changes)


TO_THE_LIMIT = [failed(1), failed(2, 1), failed(6, 2)]
DEATH = DeadLetter("a", 6, 3)
TWO_COPIES = [Stored("a", FIRST), Stored("a", SECOND)]

BAD = {
    "no_message_lost": {
        "acknowledged and not stored": one_message(stored=[]),
        "stored at another place": one_message(acked(1), stored=[Stored("a", SECOND)]),
        "delivered and not stored": one_message(acked(1), sends=[Send("a", 0)], stored=[]),
        "never delivered": one_message(),
        "never retried": one_message(failed(1)),
        "no dead letter": one_message(*TO_THE_LIMIT),
    },
    "no_ack_undone": {
        "delivered again": one_message(acked(1, confirmed=True), acked(2)),
        "dead": one_message(*TO_THE_LIMIT, acked(7, 2, confirmed=True), dead_letters=[DEATH]),
    },
    "no_offset_used_twice": {
        "by a delivery": three_messages("a", acked(1, body="b", place=FIRST), "c", keys=[None] * 3),
        "in the topic": three_messages(*"ab", stored=[Stored("a", FIRST), Stored("b", FIRST)], sends=[]),
        "a resend is stored again": one_message(acked(1), stored=TWO_COPIES),
    },
    "no_order_broken": {
        "stored": three_messages(*"abc", sends=[Send(body, 0, True) for body in "bac"]),
        "delivered": three_messages(*"acb"),
        "past a failure": three_messages(failed(1), "b", acked(21, 1), *"bc"),
        "skipped after going back": three_messages(*"abac"),
        "in two queues": three_messages(
            *"ab", stored=[Stored("a", FIRST, key="k"), Stored("b", (1, 0), key="k")], sends=[]
        ),
    },
    "no_retry_early": {
        "the first": one_message(failed(1), acked(1.99, 1)),
        "the second": one_message(failed(1), failed(2, 1), acked(5.99, 2)),
        "classic": one_message(failed(1, place=FIRST), acked(1.5, 1), **CLASSIC),
        "after the failure that counted": one_message(failed(1), failed(3, confirmed=True), acked(3.5, 1)),
        "before the lease has ended": one_message(failed(1, confirmed=True), acked(1.5), lease=10),
    },
    "no_failure_miscounted": {
        "before any delivery": one_message(acked(1, 1)),
        "for a lost ack": one_message(acked(1), acked(2, 1)),
        "twice": one_message(failed(1), acked(9, 2)),
        "twice, classic": one_message(failed(1, place=FIRST), acked(9, 2), **CLASSIC),
        "not though acknowledged": one_message(failed(1, confirmed=True), acked(3)),
        "backwards": one_message(failed(1), acked(2, 1), acked(3)),
        "a classic retry with none": one_message(failed(1, place=FIRST), acked(2), **CLASSIC),
        "before the lease has run out": one_message(acked(1), acked(9, 1), lease=10, unanswered_calls=[2]),
        "though no call was lost": one_message(acked(20, 1), lease=10),
        "beyond the limit": one_message(*TO_THE_LIMIT, acked(20, 3)),
        "dead too soon": one_message(failed(1), dead_letters=[DeadLetter("a", 1, 1)]),
        "dead with no last failure": one_message(failed(1), failed(2, 1), dead_letters=[DEATH]),
        "dead twice": one_message(*TO_THE_LIMIT, dead_letters=[DEATH, DEATH]),
    },
}

GOOD = {
    "retries and a dead letter": one_message(*TO_THE_LIMIT, dead_letters=[DEATH]),
    "a send with no answer is not stored": one_message(sends=[Send("a", 0)], stored=[]),
    "a send with no answer is stored late": three_messages(
        *"abc", sends=[Send("c", 0), Send("a", 1, True), Send("b", 2, True)]
    ),
    "a stock client's resend is stored again": one_message(
        acked(1, place=FIRST, confirmed=True), acked(2, place=SECOND), stored=TWO_COPIES, may_store_twice=True
    ),
    "an ack with no answer is lost": one_message(acked(1), acked(2)),
    "a failure with no answer is lost": one_message(failed(1), acked(1.1)),
    "a consumer goes back": three_messages(*"ababc"),
    "other keys overtake": three_messages(*"cba", keys="klm"),
    "a key goes on after a dead letter": three_messages(*TO_THE_LIMIT, *"bc", dead_letters=[DEATH]),
    "a classic consumer reads again": one_message(
        failed(1, place=FIRST), acked(2, 1), acked(3, place=FIRST), **CLASSIC
    ),
    "a lease runs out after a lost ack": one_message(acked(1), acked(11, 1), lease=10, unanswered_calls=[2]),
    "a new leader excuses a lease": one_message(failed(1, confirmed=True), acked(2), lease=10),
}


@pytest.mark.parametrize("check, case", [(check, case) for check, cases in BAD.items() for case in cases])
def test_a_bad_history_fails_its_check_and_no_other(check, case):
    assert {name for name, _ in violations(BAD[check][case])} == {check}


def test_each_check_has_a_bad_history():
    assert list(BAD) == [check.__name__ for check in CHECKS]


@pytest.mark.parametrize("case", GOOD)
def test_a_good_history_passes(case):
    assert violations(GOOD[case]) == []
