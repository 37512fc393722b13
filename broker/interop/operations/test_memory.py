"""All connections share max_buffer_memory, and what one client does with it leaves the others served."""

import gzip
import resource
import struct
import zlib
from contextlib import contextmanager

import floods
import grpc
import pika
import pytest
from brokers import eventually
from floods import field
from harness import Wire
from meters import MIB, Bystander, Peak, memory, metric
from remoting import Remoting, code, pull_fields
from wires import BROKER, STOCK, Grpc, Http, amqp

SMALL_BUDGET = ("--max-buffer-memory", "32MiB")
USER = ("user", "f3b1c07e55d94a26")
WITH_USER = f'[users.{USER[0]}]\nsecret = "{USER[1]}"\nadmin = ["*"]'
LARGE = bytes(4 * MIB)


@contextmanager
def growing_less_than(mebibytes, broker, *credentials):
    with Bystander(broker, *credentials) as bystander, Peak(broker) as peak:
        yield
    assert peak.growth < mebibytes * MIB
    assert bystander.sent.value > 0 and bystander.failures.value == 0


def closed_as(broker, kind, *credentials):
    return metric(broker, f'refusals_total.*"{kind}"', *credentials)


def raw_call(client, path, request):
    return client.channel.unary_unary(path)(request, 30, client.headers)


def stock_send(topic, body):
    return field(1, field(1, field(2, topic.encode())) + field(3, field(3, b"id")) + field(4, body))


def send_by_grpc(broker):
    assert b"OK" in raw_call(Grpc(broker), f"/{STOCK}/SendMessage", stock_send("t", LARGE))


def send_by_amqp(broker):
    """In a transaction, whose size the broker cannot know before its end."""
    with amqp(broker) as connection:
        channel = connection.channel()
        channel.queue_declare("t", durable=True)
        channel.tx_select()
        for _ in range(8):
            channel.basic_publish("", "t", LARGE[: MIB // 2])
        channel.tx_commit()


SENDERS = {
    "classic": lambda broker: Remoting(broker).send("t", LARGE),
    "grpc": send_by_grpc,
    "amqp": send_by_amqp,
    "http": lambda broker: Http(broker).ok("POST", "/topics/t/messages", LARGE),
}


@pytest.mark.parametrize("size", [MIB - 100, 15 * MIB])
def test_a_header_of_small_objects_does_not_swell(serve, size):
    broker = serve(config=WITH_USER)
    with growing_less_than(48, broker, *USER):
        floods.swelling_headers(broker, 1, size)
    assert closed_as(broker, "malformed_frame", *USER) == 1


def test_other_requests_of_many_small_entries_are_refused_unparsed(serve):
    broker = serve()
    objects = b'{"a":[' + b"{}," * 500_000 + b"{}]}"
    with growing_less_than(30, broker):
        assert "too many entries" in Remoting(broker).refused(code.HEARTBEAT, objects)
        assert "too many entries" in Remoting(broker).refused(code.SEND_BATCH, bytes(22 * 190_000), b="t")
        assert "too many entries" in str(Http(broker).request("PUT", "/groups/g", objects))
        for path, request in [
            (f"/{STOCK}/SendMessage", field(1, b"") * 500_000),
            (f"/{BROKER}/Publish", field(3, field(4, b"") * 500_000)),
        ]:
            with pytest.raises(grpc.RpcError, match="too many entries"):
                raw_call(Grpc(broker), path, request)


def test_unfinished_frames_share_the_budget_and_end_with_the_handshake_time(serve):
    broker = serve(*SMALL_BUDGET, "--handshake-time", "1s")
    with growing_less_than(48, broker):
        floods.unfinished_frames(broker, 24, 8 * MIB)
    assert closed_as(broker, "NotSignedIn") == 24
    eventually(lambda: metric(broker, "buffer_bytes") == 0)


def test_unfinished_calls_share_the_budget_and_end_with_the_handshake_time(serve):
    broker = serve(*SMALL_BUDGET, "--handshake-time", "1s")
    with growing_less_than(48, broker):
        floods.unfinished_calls(broker, 1, 8 * MIB, connections=24)
    assert closed_as(broker, "NotSignedIn") == 24
    eventually(lambda: metric(broker, "buffer_bytes") == 0)


def test_a_connection_that_has_not_signed_in_holds_one_large_call_at_most(serve):
    broker = serve("--handshake-time", "2s")
    with growing_less_than(80, broker):
        floods.unfinished_calls(broker, 12, 60 * MIB)
    assert closed_as(broker, "NotSignedIn") == 1


def test_a_large_call_with_no_signature_is_not_read(serve):
    broker = serve(config=WITH_USER)
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        raw_call(Grpc(broker), f"/{STOCK}/SendMessage", stock_send("t", LARGE))
    assert b"OK" in raw_call(Grpc(broker, *USER), f"/{STOCK}/SendMessage", stock_send("t", LARGE))


@pytest.mark.parametrize("protocol", SENDERS)
def test_more_large_requests_than_fit_are_all_served_in_turn(serve, protocol):
    broker = serve("--max-buffer-memory", "8MiB", "--handshake-time", "60s")
    floods.together(10, lambda: SENDERS[protocol](broker))
    assert metric(broker, "stored_total") == (80 if protocol == "amqp" else 10)
    eventually(lambda: metric(broker, "buffer_bytes") == 0)


def stall_in_a_frame(broker):
    client = Remoting(broker)
    client.ok(code.CLUSTER_INFO)
    client.socket.sendall(struct.pack(">I", 8 * MIB) + bytes(1000))
    return client


def stall_in_a_message(broker):
    wire = Wire(pika.URLParameters(f"amqp://{broker.amqp}"))
    wire.send(pika.spec.Basic.Publish(routing_key="t"))
    wire.sock.sendall(pika.frame.Header(1, 8 * MIB, pika.BasicProperties()).marshal())
    return wire


def stall_in_an_upload(broker):
    connection = floods.connect(broker.http)
    connection.sendall(b"POST /topics/t/messages HTTP/1.1\r\nContent-Length: 8000000\r\n\r\n" + bytes(1000))
    return connection


@pytest.mark.parametrize("stall", [stall_in_a_frame, stall_in_a_message, stall_in_an_upload])
def test_a_client_that_holds_memory_without_progress_is_closed_for_one_that_waits(serve, stall):
    broker = serve(*SMALL_BUDGET, "--handshake-time", "60s")
    _stalled = [stall(broker), stall(broker)]
    eventually(lambda: metric(broker, "buffer_bytes") > 15 * MIB)
    assert closed_as(broker, "Stalled") == 0
    Remoting(broker).send("t", LARGE)
    assert closed_as(broker, "Stalled") == 1


def test_a_client_that_publishes_before_it_reads_its_deliveries_is_still_read(serve):
    broker = serve(*SMALL_BUDGET)
    amqp(broker).channel().queue_declare("in")
    amqp(broker).channel().queue_declare("out")
    for _ in range(4):
        Http(broker).ok("POST", "/topics/in/messages", LARGE)
    wire = Wire(pika.URLParameters(f"amqp://{broker.amqp}"))
    wire.send(pika.spec.Basic.Consume(queue="in", consumer_tag="worker"))
    eventually(lambda: metric(broker, "buffer_bytes") > 4 * MIB)
    for _ in range(3):
        wire.send(pika.spec.Basic.Publish(routing_key="out"))
        wire.sock.sendall(pika.frame.Header(1, 4 * MIB, pika.BasicProperties()).marshal())
        wire.sock.sendall(pika.frame.Body(1, bytes(MIB // 16)).marshal() * 64)
    eventually(lambda: Http(broker).ok("GET", "/topics/out")["messages"] == 3)


def test_classic_connections_that_were_once_large_shrink(serve):
    broker = serve(*SMALL_BUDGET)
    before = memory(broker)
    _open = floods.once_large(broker, 20)
    eventually(lambda: memory(broker) - before < 30 * MIB, 20)


def test_grpc_streams_that_were_once_large_shrink(serve):
    broker = serve()
    before = memory(broker)
    connections = [floods.Http2(broker) for _ in range(20)]
    for number, connection in enumerate(connections, 1):
        batch = field(1, b"t") + field(4, field(1, field(1, LARGE)))
        request = b"\x09" + struct.pack("<Q", number) + field(3, batch)
        connection.send(connection.call(f"/{BROKER}/Publish"), struct.pack(">BI", 0, len(request)) + request)
    eventually(lambda: metric(broker, "stored_total") == 20)
    eventually(lambda: memory(broker) - before < 30 * MIB, 15)


def test_pulls_that_are_not_read_share_the_budget(serve):
    broker = serve(*SMALL_BUDGET)
    with growing_less_than(48, broker):
        _deaf = floods.unread_pulls(broker, 8, pulls=50)
        eventually(lambda: closed_as(broker, "Stalled") > 0)
    assert [message.body for message in Remoting(broker).pull("other", "pulled")] == [LARGE]


def test_bodies_that_swell_are_delivered_a_few_at_a_time(serve):
    broker = serve()
    bodies = [bytes([number]) * (3 * MIB) for number in range(12)]
    with amqp(broker) as connection:
        channel = connection.channel()
        channel.queue_declare("t", durable=True)
        for body in bodies:
            Remoting(broker).ok(code.SEND_V2, zlib.compress(body), b="t", e=0, f=1)
        deliveries = channel.consume("t", auto_ack=True)
        assert [next(deliveries)[2] for _ in bodies] == bodies
    for group in ([], ["--group", "g"]):
        consumed = broker.cli("consume", "t", "--from", "oldest", "--count", len(bodies), *group)
        assert len({message["offset"] for message in consumed}) == len(bodies)


def test_bodies_that_swell_are_listed_a_few_at_a_time(serve):
    broker = serve()
    for number in range(6):
        body = zlib.compress(bytes([97 + number]) * (3 * MIB))
        Remoting(broker).ok(code.SEND_V2, body, b="t", e=0, f=1, i="DELAY\x0118\x02")
    page = Http(broker).ok("GET", "/topics/t/timers")
    assert len(page["messages"]) == 1 and page["next"]
    assert [timer["body"][0] for timer in broker.cli("timer", "list", "t")] == list("abcdef")


@pytest.mark.parametrize(("path", "properties"), [("messages", ""), ("timers", "DELAY\x0118\x02")])
def test_pages_that_nobody_reads_wait_for_room_before_they_are_made(serve, path, properties):
    broker = serve(*SMALL_BUDGET)
    Remoting(broker).ok(code.SEND_V2, zlib.compress(b"\x01" * MIB), b="t", e=0, f=1, i=properties)
    with growing_less_than(120, broker):
        readers = [floods.connect(broker.http) for _ in range(30)]
        for reader in readers:
            reader.sendall(f"GET /topics/t/{path} HTTP/1.1\r\nHost: {broker.http}\r\n\r\n".encode())
        eventually(lambda: metric(broker, "buffer_waiting") >= 10)


def test_a_pull_of_bodies_that_swell_goes_on_where_it_was_cut(serve):
    broker = serve()
    broker.cli("topic", "create", "t", "--queues", 1)
    packed = field(3, field(3, b"id") + b"\x28\x02") + field(4, gzip.compress(bytes(3 * MIB)))
    raw_call(Grpc(broker), f"/{STOCK}/SendMessage", field(1, field(1, field(2, b"t")) + packed) * 6)
    header, _ = Remoting(broker).call(code.PULL, **pull_fields("g", "t"))
    assert header["extFields"]["nextBeginOffset"] == "2"
    assert [message.offset for message in Remoting(broker).pull("g", "t", 2)] == [2, 3]


def test_idle_connections_take_little(serve):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    broker = serve()
    Remoting(broker).send("t")
    before = memory(broker)
    clients = [Remoting(broker) for _ in range(1000)]
    for client in clients:
        client.ok(code.CLUSTER_INFO, bytes(100_000))
    eventually(lambda: memory(broker) - before < len(clients) * (20 << 10), 20)
    eventually(lambda: metric(broker, "buffer_bytes") == 0)


def test_a_burst_of_delayed_lines_takes_little_memory(serve):
    broker = serve()
    with growing_less_than(32, broker):
        floods.delayed_lines(broker, 100_000)
