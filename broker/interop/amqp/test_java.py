"""Three programs as RabbitMQ's users write them, with the Java client and with Spring AMQP."""

import subprocess

import pytest
from brokers import java

pytestmark = [pytest.mark.patience(200), pytest.mark.users]


def run(program, url):
    """Gives what the program reports, in order. It declares what it needs, under the name given."""
    main, *arguments = program.split()
    # Spring takes the virtual host of an address as it is written.
    command = [*java("rabbit"), main, url.removesuffix("/%2F"), *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120).stdout
    print(output)
    return [line[1:] for line in output.splitlines() if line.startswith("@")]


@pytest.mark.differs("RabbitMQ 4 restarts a republished x-death at 1, so the loop never ends")
@pytest.mark.parametrize("client", ["plain", "spring"])
def test_retry_three_times_then_park(broker, client):
    broker.queues += ["queue@normal", "queue@retry", "queue@filed"]
    reports = [line.split(" after ") for line in run(f"{client}.RetryThenPark", broker.url)]
    assert [what for what, _ in reports] == ["count 0", "count 1", "count 2", "count 3", "parked order 7"]
    assert all(int(millis) >= 10_000 for _, millis in reports[1:4])


@pytest.mark.parametrize("client", ["plain", "spring"])
def test_manual_acks_and_a_nack_to_the_dead_letter_queue(broker, client):
    broker.queues += ["work", "work.dead"]
    expected = [
        "acked good at try 1",
        "acked flaky at try 3",
        "nacked bad",
        "dead bad rejected from work",
        "ready 0",
    ]
    assert run(f"{client}.ManualAcks", broker.url) == expected


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        (
            "plain",
            ["waited true", "confirmed 1000 nacked 0 unknown 0", "returned 312 NO_ROUTE lost", "stored 1001"],
        ),
        (
            "spring",
            ["good acked true", "lost acked true returned 312 NO_ROUTE", "nowhere acked false", "reply PING"],
        ),
    ],
)
def test_confirms_and_returns_in_a_virtual_host(broker, server, client, expected):
    assert run(f"{client}.Confirms", f"amqp://shop:shop-secret@{server.amqp}/shop") == expected
