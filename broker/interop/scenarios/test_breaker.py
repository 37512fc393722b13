"""The outage breaker, the rate and the retry limit, with consumers that know nothing of them."""

import time
from itertools import pairwise

import pika
import pytest
from brokers import eventually, unique
from drivers import bodies

pytestmark = pytest.mark.only_reentry

LIMIT, QUEUES = 2, 4
every_client = pytest.mark.parametrize("client", ["java5", "go2", "java", "go", "pika"])


def show(broker, group):
    return broker.cli("group", "show", group)[0]


def numbered(stem, count):
    return [{"body": f"{stem} {number}"} for number in range(count)]


def is_settled(broker, group):
    shown = show(broker, group)
    return shown["lag"] == shown["in_flight"] == shown["retrying"] == 0


def consume_all(driver, messages):
    """Waits until the listener has succeeded with each."""
    wanted = set(bodies(messages))
    driver.pushed_until(lambda seen: wanted <= {it["body"] for it in seen if not it["fails"]}, 240)


def with_breaker(broker, start, client):
    """A consumer that is seen to work. Without the breaker, what it fails would be dead within a second."""
    if client == "pika":
        topic = group = unique("queue")
        with pika.BlockingConnection(pika.URLParameters(f"amqp://{broker.amqp}")) as connection:
            connection.channel().queue_declare(group, durable=True)
    else:
        topic, group = broker.topic(queues=QUEUES), unique("group")
    broker.cli("group", "set", group, "--breaker", "--backoff", "400ms", "--max-reconsume-times", LIMIT)
    driver = start(client).push(group, topic, limit=LIMIT)
    broker.send_all(topic, healthy := numbered("before", 5))
    consume_all(driver, healthy)
    return driver, topic, group


def ends_with_probes(deliveries):
    """Whether the last four came a second or more apart, by the consumer's own clock."""
    times = [delivery["micros"] / 1e6 for delivery in deliveries[-4:]]
    return len(times) == 4 and all(later - earlier >= 0.95 for earlier, later in pairwise(times))


@every_client
def test_an_outage_makes_no_dead_letter(broker, start, client):
    driver, topic, group = with_breaker(broker, start, client)
    # Successes that were reported late would speak against the outage.
    eventually(lambda: is_settled(broker, group))
    assert show(broker, group)["breaker"]["state"] == "closed"

    driver.call("outage", failing=True)
    broker.send_all(topic, backlog := numbered("during", 40))
    eventually(lambda: show(broker, group)["breaker"]["state"] == "open")
    driver.pushed_until(ends_with_probes)
    shown = show(broker, group)
    assert (shown["breaker"]["state"], shown["dead_letters"]) == ("open", 0)
    assert shown["breaker"]["opened_at"]
    retries = broker.cli("retry", "list", group)
    assert any(not attempt["counted"] for retry in retries for attempt in retry["attempts"])

    driver.call("outage", failing=False)
    consume_all(driver, backlog)
    # So many successes bring it to its full rate, so the test need not wait for a slow recovery.
    broker.send_all(topic, later := numbered("after", 1000))
    consume_all(driver, later)
    eventually(lambda: show(broker, group)["breaker"]["state"] == "closed" and is_settled(broker, group))
    assert show(broker, group)["dead_letters"] == 0


@every_client
def test_a_poison_message_among_healthy_ones_dies_at_its_limit(broker, start, client):
    driver, topic, group = with_breaker(broker, start, client)
    poison = {"body": "poison", "properties": {"failures": "99"}}
    broker.send_all(topic, [*numbered("ahead", 20), poison, *numbered("behind", 20)])
    [letter] = eventually(lambda: broker.cli("dlq", "list", group))
    assert letter["body"] == "poison"
    assert [attempt["counted"] for attempt in letter["attempts"]] == [True] * (LIMIT + 1)
    assert bodies(driver.pushed(40 + LIMIT + 1)).count("poison") == LIMIT + 1
    assert driver.stays_quiet(1) and show(broker, group)["breaker"]["state"] == "closed"


@pytest.mark.parametrize("client", ["java5", "go2"])
def test_a_rate_is_shared_among_the_queues_of_a_classic_consumer(broker, start, client):
    rate, batch, count = 40, 2, 240
    topic, group = broker.topic(queues=QUEUES), unique("group")
    broker.cli("group", "set", group, "--rate", rate)
    driver = start(client).producer(topic).push(group, topic)
    for queue in range(QUEUES):
        driver.send(topic, "hello", queue=queue)
    driver.pushed(QUEUES)

    began = time.time()
    for number in range(count):
        driver.send(topic, "capped", queue=number % QUEUES)
    deliveries = driver.pushed(count)
    # Counted from the start, as a consumer that is held up works off what it has fetched in a burst.
    # A pull that comes late may make up for one batch.
    for nth, delivery in enumerate(deliveries, 1):
        assert nth <= (delivery["at"] - began) * rate + 2 * batch
    # By the second quarter every queue has a backlog, and none has had the time to finish.
    order = "".join(str(delivery["queue"]) for delivery in deliveries)
    assert len(set(order[count // 4 : count * 5 // 8])) == QUEUES, order


@pytest.mark.parametrize("client", ["java4", "go2"])
def test_a_group_shows_the_limit_of_a_classic_consumer_that_has_its_own(broker, start, client):
    topic, group = broker.topic(queues=1), broker.group(limit=9)

    def limits():
        shown = show(broker, group)
        return shown["max_reconsume_times"], shown["effective_max_reconsume_times"], shown["limit_set_by"]

    assert limits() == (9, 9, "group")
    start(client).push(group, topic, limit=3)
    broker.send_all(topic, [{"body": "failing", "properties": {"failures": "99"}}])
    eventually(lambda: broker.cli("retry", "list", group))
    assert limits() == (9, 3, "consumer")
