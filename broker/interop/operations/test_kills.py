"""SIGKILL at random moments, with a producer and a failing consumer on each protocol and with
retention at work. KILL_ROUNDS says how often."""

import base64
import itertools
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pika
from brokers import eventually
from wires import BROKER, STOCK, Classic, Grpc, Http, amqp, b64, records

LIMIT = 2
CUT_OFF = (OSError, grpc.RpcError, pika.exceptions.AMQPError)


def body(number):
    return f"{number} {'x' * (number % 3000)}".encode()


def is_poison(number):
    return number % 7 == 0


class Traffic:
    """One protocol's topic and group, which have its name, and what the broker has acknowledged."""

    def __init__(self, broker):
        self.broker, self.name, self.numbers = broker, type(self).__name__, itertools.count()
        self.sent, self.handled, self.acked = set(), set(), set()
        Http(broker).ok("PUT", f"/groups/{self.name}", {"max_reconsume_times": LIMIT})

    def produce(self, stop):
        send = self.sender()
        while not stop.is_set():
            send(body(number := next(self.numbers)))
            self.sent.add(number)

    def handle(self, data, failures):
        """Gives the message's number if it succeeds. One in seven never does, and one only when retried."""
        number = int(data.split()[0])
        assert data == body(number) and failures <= LIMIT
        assert number not in self.acked, f"the ack of {number} was undone"
        if not is_poison(number) and (failures or number % 7 != 1):
            self.handled.add(number)
            return number

    def owes_nothing(self):
        group = Http(self.broker).ok("GET", f"/groups/{self.name}")
        return group["lag"] + group["in_flight"] + group["retrying"] == 0

    def check(self):
        letters = self.broker.cli("dlq", "list", self.name)
        dead = Counter(int(letter["body"].split()[0]) for letter in letters)
        assert not self.sent - self.handled - set(dead), "an acknowledged send was lost"
        assert set(dead.values()) == {1}, "a message died twice"
        assert {len(letter["attempts"]) for letter in letters} == {LIMIT + 1}
        assert not self.acked & set(dead)
        print(f"{self.name}: {len(self.sent)} acknowledged, {len(dead)} dead")


def succeeded(answer):
    if answer["status"].get("code") != "OK":
        raise ConnectionError(answer)


class Native(Traffic):
    def sender(self):
        wire = Grpc(self.broker)

        def send(data):
            batch = {"topic": self.name, "messages": [{"content": {"body": b64(data)}}]}
            answer = wire.call(BROKER, "Publish", producer=random.getrandbits(63), batches=[batch])
            assert "refusal" not in answer["outcomes"][0]

        return send

    def consume(self, stop):
        wire = Grpc(self.broker)
        while not stop.is_set():
            for it in wire.receive(self.name, self.name, lease=2, wait=0.2):
                number = self.handle(base64.b64decode(it["content"]["body"]), it.get("reconsume_times", 0))
                said = {"acks": [it["handle"]]} if number else {"failures": [{"handle": it["handle"]}]}
                refusals = wire.call(BROKER, "Settle", group=self.name, settlement=said).get("refusals")
                if number and not any(refusals or []):
                    self.acked.add(number)


class Stock(Traffic):
    def sender(self):
        wire, topic = Grpc(self.broker), {"name": self.name}

        def send(data):
            about = {"message_id": data.split()[0].decode(), "message_type": "NORMAL"}
            message = {"topic": topic, "system_properties": about, "body": b64(data)}
            succeeded(wire.call(STOCK, "SendMessage", messages=[message]))

        return send

    def consume(self, stop):
        wire, named = Grpc(self.broker), {"name": self.name}
        times = {"invisible_duration": "10s", "long_polling_timeout": "0.2s"}
        poll = {"group": named, "message_queue": {"topic": named}, "batch_size": 32, **times}
        while not stop.is_set():
            for it in [it["message"] for it in wire.stream(STOCK, "ReceiveMessage", poll) if "message" in it]:
                about = it["system_properties"]
                handle = {"receipt_handle": about["receipt_handle"]}
                if number := self.handle(base64.b64decode(it["body"]), about["delivery_attempt"] - 1):
                    succeeded(wire.call(STOCK, "AckMessage", group=named, topic=named, entries=[handle]))
                    self.acked.add(number)
                else:
                    wire.call(
                        STOCK, "ChangeInvisibleDuration", group=named, invisible_duration="0.05s", **handle
                    )


class Remoting(Traffic):
    def sender(self):
        wire = Classic(self.broker)

        def send(data):
            assert wire.call(310, data, b=self.name, e=0)[0]["code"] == 0

        return send

    def consume(self, stop):
        wire, offsets = Classic(self.broker), {}
        queues = [
            {"consumerGroup": self.name, "topic": it + self.name, "queueId": 0} for it in ("", "%RETRY%")
        ]
        while not stop.is_set():
            for queue in queues:
                if (offset := offsets.get(queue["topic"])) is None:
                    offset = wire.call(14, **queue)[0]["extFields"].get("offset", 0)
                terms = {"maxMsgNums": 32, "sysFlag": 7, "subscription": "*", "suspendTimeoutMillis": 20}
                header, data = wire.call(11, **queue, **terms, queueOffset=offset, commitOffset=offset)
                for physical_offset, failures, text in records(data):
                    if not self.handle(text, failures):
                        assert (
                            wire.call(36, group=self.name, offset=physical_offset, delayLevel=0)[0]["code"]
                            == 0
                        )
                offsets[queue["topic"]] = header["extFields"]["nextBeginOffset"]


class Amqp(Traffic):
    def channel(self):
        (ch := amqp(self.broker).channel()).queue_declare(self.name, durable=True)
        return ch

    def sender(self):
        (ch := self.channel()).confirm_delivery()
        return lambda data: ch.basic_publish("", self.name, data, mandatory=True)

    def consume(self, stop):
        (ch := self.channel()).basic_qos(prefetch_count=32)
        for method, properties, data in ch.consume(self.name, inactivity_timeout=0.2):
            if stop.is_set():
                return
            if method:
                number = self.handle(data, (properties.headers or {}).get("x-delivery-count", 0))
                (ch.basic_ack if number else ch.basic_nack)(method.delivery_tag)


def persist(work, stop):
    while not stop.is_set():
        with suppress(*CUT_OFF):
            work(stop)
        time.sleep(0.02)


def test_nothing_acknowledged_is_lost_and_sigterm_ends_well(serve):
    broker = serve(config='delay_levels = "50ms"\nretention = "1s"\ndefault_queues = 1')
    everyone, chance = [kind(broker) for kind in (Native, Stock, Remoting, Amqp)], random.Random(1)
    stop_sending, stop_consuming = threading.Event(), threading.Event()

    def is_so(condition):
        for task in tasks:
            assert not task.done() or task.result() is None
        return all(map(condition, everyone))

    def await_progress():
        sent, handled = {it: len(it.sent) for it in everyone}, {it: len(it.handled) for it in everyone}
        eventually(
            lambda: is_so(lambda it: len(it.sent) > sent[it] + 30 and len(it.handled) > handled[it] + 10)
        )

    with ThreadPoolExecutor(2 * len(everyone)) as pool:
        try:
            tasks = [pool.submit(persist, it.consume, stop_consuming) for it in everyone]
            eventually(lambda: is_so(lambda it: Http(broker).ok("GET", f"/groups/{it.name}")["topics"]))
            tasks += [pool.submit(persist, it.produce, stop_sending) for it in everyone]
            for nth in range(int(os.environ.get("KILL_ROUNDS", 8)) + 1):
                await_progress()
                time.sleep(chance.random() * 0.3)
                if nth == 0:
                    broker.process.terminate()
                    assert broker.process.wait(30) == 0
                broker.restart()
            stop_sending.set()
            [task.result() for task in tasks[len(everyone) :]]
            eventually(lambda: is_so(Traffic.owes_nothing), 120)
        finally:
            stop_sending.set()
            stop_consuming.set()
    for traffic in everyone:
        traffic.check()
