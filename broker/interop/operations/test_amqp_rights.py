"""What one AMQP user can learn of another's messages and names, and what is logged of refusals."""

import os
import socket

import pika
import pytest
from brokers import captured_log, eventually
from pika.exceptions import (
    ChannelClosedByBroker,
    ConnectionClosedByBroker,
    NackError,
    ProbableAuthenticationError,
    UnroutableError,
)
from wires import BROKER, Grpc, Http, amqp

SECRET = "the-right-secret"
USERS = f"""
[users.root]
secret = "{SECRET}"
admin = ["*"]
vhosts = ["/", "shop"]

[users.ann]
secret = "{SECRET}"
publish = ["ann-*"]
consume = ["ann-*"]
groups = ["ann-*"]

[users.idle]
secret = "{SECRET}"
"""
READS_LETTERS = {"x-reentry-topic": "%DLQ%ann-group"}
DIRECT_REPLY = "amq.rabbitmq.reply-to"


@pytest.fixture
def broker(serve):
    return serve(config=USERS)


def make_dead_letter(broker, topic, body):
    """Has the group ann-group read `topic`, and fail a message of it for good."""
    Http(broker, "root", SECRET).ok("POST", f"/topics/{topic}/messages", body)
    root = Grpc(broker, "root", SECRET)
    failure = {"handle": root.receive("ann-group", topic)[0]["handle"], "dead_letter": {}}
    root.call(BROKER, "Settle", group="ann-group", settlement={"failures": [failure]})


def refused(operation):
    with pytest.raises(ChannelClosedByBroker) as caught:
        operation()
    assert caught.value.reply_code == 403
    return caught.value.reply_text


def test_a_running_reader_of_dead_letters_is_stopped_when_their_group_reads_more(broker):
    make_dead_letter(broker, "ann-orders", b"hers")
    with amqp(broker, "ann", SECRET) as connection:
        ch = connection.channel()
        ch.queue_declare("ann-letters", durable=True, arguments=READS_LETTERS)
        letters = ch.consume("ann-letters", auto_ack=True, inactivity_timeout=30)
        assert next(letters)[2] == b"hers"
        make_dead_letter(broker, "payroll", b"not hers")
        assert "payroll" not in refused(lambda: next(letters))
        refused(lambda: connection.channel().basic_get("ann-letters"))
    with amqp(broker, "root", SECRET) as connection:
        assert connection.channel().basic_get("ann-letters")[2] == b"not hers"


@pytest.mark.parametrize("name", ["ann-letters", ""])
def test_dead_letters_cannot_be_set_to_flow_on_to_where_no_right_guards_them(broker, name):
    make_dead_letter(broker, "ann-orders", b"hers")
    arguments = {**READS_LETTERS, "x-message-ttl": 0, "x-dead-letter-exchange": "ann-exchange"}
    with amqp(broker, "ann", SECRET) as connection:
        refused(lambda: connection.channel().queue_declare(name, durable=True, arguments=arguments))
    with amqp(broker, "root", SECRET) as connection:
        connection.channel().queue_declare(name, durable=True, arguments=arguments)


def test_a_refusal_does_not_name_the_topic_that_a_queue_reads(broker):
    with amqp(broker, "root", SECRET) as connection:
        connection.channel().queue_declare("ann-copy", durable=True, arguments={"x-reentry-topic": "payroll"})
    with amqp(broker, "ann", SECRET) as connection:
        assert "payroll" not in refused(lambda: connection.channel().basic_get("ann-copy"))


def test_a_passive_declaration_takes_no_right_to_what_its_arguments_name(broker):
    arguments = {"x-dead-letter-exchange": "others"}
    with amqp(broker, "root", SECRET) as connection:
        connection.channel().queue_declare("ann-work", durable=True, arguments=arguments)
    with amqp(broker, "ann", SECRET) as connection:
        counts = connection.channel().queue_declare("ann-work", passive=True, arguments=arguments)
        assert counts.method.queue == "ann-work"


def test_a_full_disk_does_not_tell_a_limited_user_whose_messages_fill_it(serve):
    broker = serve("--max-disk", "32MiB", config=USERS)

    def publish_until_blocked(user, queue):
        # A blocked connection cannot be closed. It ends with the broker.
        connection, reasons = amqp(broker, user, SECRET), []
        connection.add_on_connection_blocked_callback(lambda _, frame: reasons.append(frame.method.reason))
        ch = connection.channel()
        ch.queue_declare(queue, durable=True)
        while not reasons:
            ch.basic_publish("", queue, os.urandom(100_000))
            connection.process_data_events(0.01)
        return reasons[0]

    publish_until_blocked("root", "payroll")
    assert "payroll" not in publish_until_blocked("ann", "ann-work")


def test_a_reply_address_holds_only_in_its_virtual_host_and_for_users_with_some_right(broker):
    with amqp(broker, "ann", SECRET) as asking:
        ch = asking.channel()
        ch.queue_declare("ann-requests", durable=True)
        ch.basic_consume(DIRECT_REPLY, print, auto_ack=True)
        ch.basic_publish("", "ann-requests", b"?", pika.BasicProperties(reply_to=DIRECT_REPLY))
        address = ch.basic_get("ann-requests")[1].reply_to

        def reply(user, virtual_host):
            url = f"amqp://{user}:{SECRET}@{broker.amqp}/{virtual_host}"
            with pika.BlockingConnection(pika.URLParameters(url)) as connection:
                replying = connection.channel()
                replying.confirm_delivery()
                replying.basic_publish("", address, b"!", mandatory=True)

        reply("root", "%2F")
        refused(lambda: reply("idle", "%2F"))
        with pytest.raises(UnroutableError):
            reply("root", "shop")


def test_a_renewed_secret_must_be_the_users(broker):
    connection = amqp(broker, "ann", SECRET)
    connection.update_secret(SECRET, "renewal")
    with pytest.raises(ConnectionClosedByBroker) as caught:
        connection.update_secret("another", "renewal")
    assert caught.value.reply_code == 530


def test_each_kind_of_refusal_is_logged_with_the_clients_address_and_software(serve, capfd):
    broker = serve(config=USERS)
    with pytest.raises(ProbableAuthenticationError):
        amqp(broker, "ann", "a-wrong-secret")
    connection = amqp(broker, "ann", SECRET)
    with pytest.raises(ChannelClosedByBroker):
        connection.channel().basic_get("ann-missing")
    ch = connection.channel()
    ch.confirm_delivery()
    ch.queue_declare("ann-full", durable=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    with pytest.raises(NackError):
        ch.basic_publish("", "ann-full", b"m")
    with pytest.raises(ConnectionClosedByBroker):
        ch.basic_recover(requeue=False)
    host, port = broker.amqp.split(":")
    with socket.create_connection((host, int(port))) as stranger:
        stranger.sendall(b"AMQP\x00\x01\x00\x00")
        assert stranger.recv(4) == b"AMQP"

    def line_with(kind):
        return next((line for line in captured_log().splitlines() if f": {kind}: " in line), None)

    for kind in ("ACCESS_REFUSED", "NOT_FOUND", "NACK", "NOT_IMPLEMENTED"):
        line = eventually(lambda kind=kind: line_with(kind), 10)
        assert all(part in line for part in ("amqp client at 127.0.0.1:", "Pika", "Python", pika.__version__))
    assert "amqp client at 127.0.0.1:" in eventually(lambda: line_with("PROTOCOL_HEADER"), 10)
    assert "a-wrong-secret" not in captured_log()
