"""The kinds of work in a soak. Each has a topic of its own, and a group of the same name."""

import base64
import random
import struct
import time
from contextlib import suppress

import pika
from remoting import Remoting, code, joined, messages, pull_fields, queue
from wires import BROKER, STOCK, Grpc, Http, amqp, b64

NUMBER = struct.Struct(">Q")
SECOND = 10**6
NO_ROOM = 507


class Flow:
    """One thread calls `step`. A body begins with its number, by which the flow knows what is missing."""

    body_size = 4 << 10
    steps_a_second = 10

    def __init__(self, broker):
        self.broker, self.name = broker, type(self).__name__.lower()
        self.made = self.arrived = self.refused = 0
        self.missing, self.never_to_arrive = set(), set()
        self.wire, self.web = Grpc(broker), Http(broker)
        self.set_up()
        # The group must be there before the first message, or the broker would not keep that for it.
        self.consume()

    def set_up(self):
        self.web.ok("PUT", f"/topics/{self.name}", {"queues": 1})
        self.web.ok("PUT", f"/groups/{self.name}", {"backoff": ["1s"]})

    def step(self):
        self.produce()
        self.consume()

    def produce(self):
        self.made += 1
        if self.send(self.body_of(self.made)):
            self.missing.add(self.made)
        else:
            self.refused += 1

    def body_of(self, number):
        """Half of it shrinks."""
        noise = random.Random(number).randbytes(self.body_size // 2)
        return (NUMBER.pack(number) + noise).ljust(self.body_size)

    def send(self, body):
        """Gives whether the broker has acknowledged it. Only a lack of room may prevent that."""
        return self.post(self.name, body)

    def post(self, topic, body, query=""):
        status, answer = self.web.request("POST", f"/topics/{topic}/messages{query}", body)
        assert status in (200, NO_ROOM), answer
        return status == 200

    def number_of(self, body):
        (number,) = NUMBER.unpack_from(body)
        assert number <= self.made and body == self.body_of(number), "a body was never sent"
        assert number not in self.never_to_arrive, f"message {number} was rolled back"
        return number

    def arrive(self, body):
        number = self.number_of(body)
        self.arrived += number in self.missing
        self.missing.discard(number)

    def consume(self, most=32):
        acks, failures = [], []
        for message in self.wire.receive(self.name, self.name, most):
            body = base64.b64decode(message["content"]["body"])
            if failure := self.failure_of(self.number_of(body), message.get("reconsume_times", 0)):
                failures.append({"handle": message["handle"], "reason": "on purpose", **failure})
            else:
                self.arrive(body)
                acks.append(message["handle"])
        if acks or failures:
            self.wire.call(BROKER, "Settle", group=self.name, settlement={"acks": acks, "failures": failures})

    def failure_of(self, number, failures):
        return None


class Backlog(Flow):
    """It sends twice as fast as it consumes, and so keeps the disk full."""

    body_size = 128 << 10

    def step(self):
        # This fills the disk early, so that the thirds which are compared are both at the limit.
        while not self.refused:
            self.produce()
        self.produce()
        self.produce()
        self.consume(most=1)


class Failures(Flow):
    """Reentry's own API. Some messages fail twice, and some become dead letters and are redriven."""

    def set_up(self):
        super().set_up()
        self.dead, self.redriven_at = set(), time.monotonic()

    def send(self, body):
        batch = {
            "topic": self.name,
            "first_sequence": self.made,
            "messages": [{"content": {"body": b64(body)}}],
        }
        answer = self.wire.call(BROKER, "Publish", producer=1, settled_below=self.made, batches=[batch])
        refusal = answer["outcomes"][0].get("refusal")
        assert not refusal or refusal["code"] == "CODE_NO_ROOM", refusal
        return not refusal

    def failure_of(self, number, failures):
        if number % 10 == 0 and number not in self.dead:
            self.dead.add(number)
            return {"dead_letter": {}}
        self.dead.discard(number)
        return {"delay": SECOND} if number % 3 == 0 and number % 10 and failures < 2 else None

    def consume(self):
        super().consume()
        if self.dead and time.monotonic() > self.redriven_at + 3:
            self.web.ok("POST", f"/groups/{self.name}/jobs", {"action": "redrive", "all": True})
            self.redriven_at = time.monotonic()


class Timers(Flow):
    """Sent over HTTP."""

    def send(self, body):
        return self.post(self.name, body, f"?delay={random.randint(100, 3000)}ms")


class Stock(Flow):
    """RocketMQ's gRPC API."""

    def send(self, body):
        return self.send_as("NORMAL", body) is not None

    def send_as(self, kind, body):
        system = {"message_id": f"{self.made:034X}", "message_type": kind}
        message = {"topic": {"name": self.name}, "system_properties": system, "body": b64(body)}
        answer = self.wire.call(STOCK, "SendMessage", messages=[message])
        if answer["status"]["code"] == "OK":
            return answer["entries"][0]
        assert "max_disk" in answer["status"]["message"], answer
        return None

    def consume(self):
        name = {"name": self.name}
        poll = {"batch_size": 32, "invisible_duration": "30s", "long_polling_timeout": "0.001s"}
        entries = []
        for answer in self.wire.stream(
            STOCK, "ReceiveMessage", {"group": name, "message_queue": {"topic": name}, **poll}
        ):
            if message := answer.get("message"):
                self.arrive(base64.b64decode(message["body"]))
                entries.append({"receipt_handle": message["system_properties"]["receipt_handle"]})
        if entries:
            self.wire.call(STOCK, "AckMessage", group=name, topic=name, entries=entries)


class Transactions(Stock):
    """Every fourth is rolled back."""

    def produce(self):
        super().produce()
        self.missing -= self.never_to_arrive & {self.made}

    def send(self, body):
        if not (sent := self.send_as("TRANSACTION", body)):
            return False
        if self.made % 4 == 0:
            self.never_to_arrive.add(self.made)
        answer = self.wire.call(
            STOCK,
            "EndTransaction",
            topic={"name": self.name},
            message_id=sent["message_id"],
            transaction_id=sent["transaction_id"],
            resolution="ROLLBACK" if self.made in self.never_to_arrive else "COMMIT",
        )
        assert answer["status"]["code"] == "OK", answer
        return True


class Classic(Flow):
    def set_up(self):
        super().set_up()
        self.remoting = Remoting(self.broker)

    def send(self, body):
        properties = joined({"UNIQ_KEY": f"{self.made:032X}"})
        header, _ = self.remoting.call(code.SEND_V2, body, a="producers", b=self.name, e=0, i=properties)
        assert header["code"] in (code.SUCCESS, code.UNAVAILABLE), header
        return header["code"] == code.SUCCESS


class Pulls(Classic):
    """As a push consumer does, it sends every fifth message back and pulls its retry topic too."""

    def set_up(self):
        super().set_up()
        self.offsets = {self.name: 0, f"%RETRY%{self.name}": 0}

    def consume(self):
        for topic, offset in self.offsets.items():
            pull = pull_fields(self.name, topic, offset, sysFlag=5, commitOffset=offset)
            header, records = self.remoting.call(code.PULL, **pull)
            assert header["code"] in (code.SUCCESS, code.NOTHING_NEW, code.PULL_AGAIN), header
            self.offsets[topic] = int(header["extFields"]["nextBeginOffset"])
            for message in messages(records):
                if topic == self.name and self.number_of(message.body) % 5 == 0:
                    answer, _ = self.remoting.call(
                        code.SEND_BACK, group=self.name, offset=message.physical_offset
                    )
                    # A client whose send-back is refused handles the message again by itself.
                    assert answer["code"] in (code.SUCCESS, code.UNAVAILABLE), answer
                    if answer["code"] == code.SUCCESS:
                        continue
                self.arrive(message.body)


class Pops(Classic):
    def consume(self):
        here = queue(self.name, self.name)
        header, records = self.remoting.call(
            code.POP, **here, initMode=0, maxMsgNums=32, invisibleTime=30_000
        )
        assert header["code"] in (code.SUCCESS, code.POLL_TIMEOUT), header
        for message in messages(records):
            self.arrive(message.body)
            self.remoting.ok(code.POP_ACK, **here, extraInfo=message.properties["POP_CK"])


class Amqp(Flow):
    """Every fifth message is rejected into a queue with a TTL, which sends it back."""

    def set_up(self):
        self.channel, self.publisher = amqp(self.broker).channel(), None
        for name, other, more in [(self.name, "waiting", {}), ("waiting", self.name, {"x-message-ttl": 500})]:
            arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": other, **more}
            self.channel.queue_declare(name, durable=True, arguments=arguments)

    def send(self, body):
        """A publisher that the broker blocks gives up, and comes back on a new connection."""
        if not self.publisher:
            host, port = self.broker.amqp.split(":")
            parameters = pika.ConnectionParameters(host, int(port), blocked_connection_timeout=1)
            self.publisher = pika.BlockingConnection(parameters).channel()
            self.publisher.confirm_delivery()
        try:
            with suppress(pika.exceptions.NackError):
                self.publisher.basic_publish("", self.name, body, pika.BasicProperties(delivery_mode=2))
                return True
        except pika.exceptions.ConnectionBlockedTimeout:
            self.publisher = None
        return False

    def consume(self):
        while (got := self.channel.basic_get(self.name))[0]:
            method, properties, body = got
            if self.number_of(body) % 5 == 0 and not (properties.headers or {}).get("x-death"):
                self.channel.basic_reject(method.delivery_tag, requeue=False)
            else:
                self.arrive(body)
                self.channel.basic_ack(method.delivery_tag)


class Churn(Flow):
    """Each message has a temporary queue of its own, and is rejected there."""

    steps_a_second = 5

    def set_up(self):
        self.channel = amqp(self.broker).channel()

    def produce(self):
        self.made += 1
        body = self.body_of(self.made)
        name = f"{self.name}-{self.made}"
        self.channel.queue_declare(name, auto_delete=True)
        self.channel.queue_bind(name, "amq.topic", f"{name}.#")
        if self.post(name, body):
            self.missing.add(self.made)
            method, _, received = self.channel.basic_get(name)
            self.arrive(received)
            self.channel.basic_reject(method.delivery_tag, requeue=False)
        else:
            self.refused += 1
        self.channel.queue_delete(name)

    def consume(self):
        pass


class Listings(Flow):
    """What the console and Prometheus ask, beside a plain send."""

    steps_a_second = 1

    def step(self):
        super().step()
        for path in ("/overview", "/groups", "/topics", "/jobs", "/metrics"):
            self.web.ok("GET", path)


FLOWS = [Failures, Timers, Stock, Transactions, Pulls, Pops, Amqp, Churn, Listings, Backlog]
