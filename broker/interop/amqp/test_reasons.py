"""Reasons from AMQP clients, which RabbitMQ has no place for. These do not run with --reference."""

import subprocess

import pytest
from brokers import eventually, java
from pika.exceptions import NackError


@pytest.mark.patience(200)
def test_spring_gives_reasons_by_an_error_handler_or_by_republishing(broker, server):
    for queue in ("billing", "shipping", "shipping-errors"):
        broker.ch.queue_declare(queue, durable=True)
    server.cli("group", "set", "billing", "--backoff", "100ms", "--max-reconsume-times", 1)
    text = {"content_type": "text/plain", "content_encoding": "UTF-8"}
    broker.publish("", "billing", "库存不足".encode(), **text)
    broker.publish("", "shipping", b"no such street", message_id="parcel-7", **text)

    program = subprocess.Popen([*java("rabbit"), "spring.Reasons", broker.url.removesuffix("/%2F")])
    try:
        [explained] = eventually(lambda: server.cli("dlq", "list", "billing"), 120)
        eventually(lambda: broker.ready("shipping-errors"))
    finally:
        program.kill()
        program.wait()
    reasons = [attempt["reason"] for attempt in explained["attempts"]]
    assert reasons == ["java.lang.IllegalStateException: 库存不足"] * 2

    # The copy that Spring has republished shows its header as its reason, before and after a reject.
    found = {message["topic"]: message for message in server.cli("message", "find", "parcel-7")}
    assert found["shipping-errors"]["reason"] == "no such street"
    broker.ch.basic_reject(broker.get("shipping-errors").method.delivery_tag, requeue=False)
    [counted] = eventually(lambda: server.cli("dlq", "reasons", "shipping-errors"))
    assert (counted["reason"], counted["count"]) == ("no such street", 1)


def test_a_reason_may_come_later_on_another_channel_and_a_bad_one_is_nacked(broker, server):
    queue = broker.queue("q")
    broker.publish("", queue, b"m", message_id="m-1")
    broker.ch.basic_reject(broker.get(queue).method.delivery_tag, requeue=False)
    eventually(lambda: server.cli("dlq", "list", queue))

    broker.publish("", "REENTRY_REASONS", b"card declined", headers={"TAGS": queue, "KEYS": "m-1"})
    for headers in [
        {},
        {"TAGS": queue, "KEYS": "m-2"},
        {"TAGS": "typo", "KEYS": "m-1"},
        {"x-delivery-tag": 7},
    ]:
        with pytest.raises(NackError):
            broker.publish("", "REENTRY_REASONS", b"wrong", headers=headers)
    assert [it["reason"] for it in server.cli("dlq", "reasons", queue)] == ["card declined"]
