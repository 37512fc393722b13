"""The behaviour that Apache's own end-to-end suite asserts of a server, with the Java client."""

import time

import pytest
from drivers import Refused, bodies

pytestmark = pytest.mark.strict

MIB = 1 << 20


def now_ms():
    return int(time.time() * 1000)


def test_startup_needs_every_topic_to_exist(broker, start):
    driver = start("java")
    for starting in [
        lambda: driver.producer(broker.topic(), "missing"),
        lambda: driver.simple(broker.group(), "missing"),
        lambda: driver.push(broker.group(), "missing"),
    ]:
        with pytest.raises(Refused):
            starting()
    driver.producer()


def test_largest_messages_of_every_type(broker, start):
    driver = start("java").producer()
    extras = {
        "normal": {},
        "fifo": {"group": "a"},
        "delay": {"deliver_at": now_ms()},
        "transaction": {"transaction": "commit"},
    }
    for kind, extra in extras.items():
        topic = broker.topic(kind)
        driver.send(topic, "x" * 4 * MIB, properties={"k": "v" * 16383}, **extra)
        with pytest.raises(Refused):
            driver.send(topic, "x" * (4 * MIB + 1), **extra)
        [message] = driver.simple(broker.group(fifo=kind == "fifo"), topic).receive(1)
        assert (len(message["body"]), len(message["properties"]["k"])) == (4 * MIB, 16383)


def test_limits_of_properties_tags_and_keys(broker, start):
    topic = broker.topic()
    driver = start("java").producer(topic).simple(broker.group(), topic)
    for fields in [
        {"properties": {str(n): "v" for n in range(129)}},
        {"properties": {"k": "v" * 16384}},
        {"properties": {"k": "v" * 16380}, "tag": "tt", "keys": ["kk"]},
        {"tag": "t" * 16385},
        {"keys": ["k" * 16385]},
        {"properties": {"k": "\0"}},
        {"tag": "a\0"},
        {"keys": ["a\0"]},
        {"properties": {"UNIQ_KEY": "v"}},
        {"tag": "a|b"},
    ]:
        with pytest.raises(Refused):
            driver.send(topic, "refused", **fields)
    driver.send(topic, "many", properties={str(n): "v" for n in range(128)})
    driver.send(topic, "large", properties={"k": "v" * 16379}, tag="tt", keys=["kk"])
    driver.send(topic, " ", keys=["一", "😀", "three"])
    messages = {message["body"]: message for message in driver.receive(3) + driver.poll()}
    assert sorted(messages) == [" ", "large", "many"]
    assert sorted(messages[" "]["keys"]) == ["three", "一", "😀"]


def test_invisible_time(broker, start):
    topic = broker.topic()
    driver = start("java").producer(topic).simple(broker.group(), topic)
    for lease, text in [
        (9, "the invisibleTime is too small"),
        (12 * 3600 + 1, "the invisibleTime is too large"),
    ]:
        with pytest.raises(Refused, match=text):
            driver.poll(lease=lease)
    driver.send(topic, "late")
    [message] = driver.receive(1, lease=10, ack=False)
    time.sleep(11)
    with pytest.raises(Refused, match="INVALID_RECEIPT_HANDLE"):
        driver.ack(message)
    assert bodies(driver.receive(1)) == ["late"]


def test_polls_and_batches(broker, start):
    topic = broker.topic()
    driver = start("java").producer(topic).simple(broker.group(), topic, wait=10)
    started = time.monotonic()
    assert driver.poll() == []
    assert 10 < time.monotonic() - started < 20
    for n in range(100):
        driver.send(topic, str(n))
    seen = []
    while batch := driver.poll(100_000, lease=10):
        assert len(batch) <= 32
        seen += bodies(batch)
        for message in batch:
            driver.ack(message)
    assert sorted(seen + bodies(driver.poll()), key=int) == [str(n) for n in range(100)]


@pytest.mark.parametrize("size", [1, 3])
def test_fifo_repeats_a_batch_whose_first_is_unacked(broker, start, size):
    topic = broker.topic("fifo")
    driver = start("java").producer(topic).simple(broker.group(fifo=True), topic)
    for n in range(10):
        driver.send(topic, str(n), group="a")
    seen = []
    while len(seen) < 3 * size:
        batch = driver.poll(size, lease=10)
        seen += bodies(batch)
        for message in batch[1:]:
            driver.ack(message)
    assert seen == [str(n) for n in range(size)] * 3


def test_timers(broker, start):
    topic = broker.topic("delay")
    driver = start("java").producer(topic).simple(broker.group(), topic)
    with pytest.raises(Refused, match="BadRequestException"):
        driver.send(topic, "too far", deliver_at=now_ms() + (24 * 3600 + 5) * 1000)
    due = now_ms() + 10_000
    driver.send(topic, "timed", deliver_at=due)
    driver.send(topic, "past", deliver_at=now_ms() - 20_000)
    past, timed = driver.receive(2)
    assert (past["body"], timed["deliver_at"]) == ("past", due)
    assert abs(timed["at"] - due / 1000) < 5


def test_filters(broker, start):
    topic = broker.topic()
    driver = start("java").producer(topic)
    # The first two have the same hash code.
    for tag, price in [("Aa", "10"), ("BB", "30"), ("aa", "50")]:
        driver.send(topic, tag, tag=tag, properties={"price": price})
    for expression, sql, expected in [
        ("*", False, ["Aa", "BB", "aa"]),
        (" Aa  ||aa ", False, ["Aa", "aa"]),
        ("BB", False, ["BB"]),
        ("TRUE", True, ["Aa", "BB", "aa"]),
        ("price>20", True, ["BB", "aa"]),
        ("price BETWEEN 10 AND 30 AND price IS NOT NUll", True, ["Aa", "BB"]),
        ("unknown > 1", True, []),
    ]:
        driver.simple(broker.group(), topic, expression, sql)
        assert sorted(bodies(driver.receive(len(expected)) + driver.poll())) == expected, expression
