"""RocketMQ's own clients, through their drivers and the balancer."""

import queue
import time
from contextlib import suppress
from types import SimpleNamespace

from drivers import Driver, Refused
from flow import WORK_TIME, Flow, Message
from history import Delivery, delay_after

# The shortest that a simple consumer may ask for.
LEASE = 10
# As the classic Java client has it by default.
SEND_TIMEOUT_MILLIS = 3000


class DriverFlow(Flow):
    """One driver has the producer and a push consumer."""

    client: str
    push_options = {}
    # A listener works on many messages at once, so each may take longer than WORK_TIME.
    work_millis = 100

    def __init__(self, cluster, chance):
        super().__init__(cluster, chance)
        self.drivers = []

    def new_driver(self, client):
        host = self.cluster.balancer.address
        balancer = SimpleNamespace(grpc=f"{host}:8081", namesrv=f"{host}:9876")
        self.drivers.append(Driver(client, balancer, self.cluster.home / self.name))
        return self.drivers[-1]

    def connect(self):
        self.producer = self.new_driver(self.client).producer(self.name, timeout=SEND_TIMEOUT_MILLIS)
        self.consumer = self.producer.push(self.name, self.name, **self.push_options)

    def close(self):
        for driver in self.drivers:
            driver.kill()

    def send_options(self, message):
        return {}

    def send(self, message):
        send = self.begin(message)
        properties = {"failures": str(message.failures), "work": str(self.work_millis)}
        options = {"properties": properties, **self.send_options(message)}
        with suppress(Refused):
            self.acknowledge(send, self.place_of(self.producer.send(self.name, message.body, **options)))

    def consume(self, stop):
        while not stop.is_set() or not self.consumer.deliveries.empty():
            with suppress(queue.Empty):
                it = self.consumer.deliveries.get(timeout=0.2)
                delivery = Delivery(it["body"], it["micros"] / 1e6, it["attempt"] - 1, self.place_of(it))
                delivery.fails = it["fails"]
                self.history.deliveries.append(delivery)


class Classic(DriverFlow):
    rules = {"may_store_twice": True, "by_offset": True}

    def place_of(self, told):
        # A retry is pulled from another topic.
        is_retry = "RETRY_TOPIC" in told.get("properties", {})
        return None if is_retry else (told["queue"], told["offset"])


class ClassicJava(Classic):
    name, client = "classic-java", "java5"


class ClassicGo(Classic):
    name, client = "classic-go", "go2"


class ClassicOrderly(Classic):
    name, client = "classic-java-orderly", "java5"
    keys = Classic.queues
    push_options = {"orderly": True}
    work_millis = 20
    # This consumer retries in its own process, which says nothing of the broker.
    plans = {0: 1}

    def send_options(self, message):
        return {"queue": message.key}


class Grpc(DriverFlow):
    rules = {"may_store_twice": True}
    # These clients tell the offset, but not the queue.
    queues = 1

    def place_of(self, told):
        return (0, told["offset"])


class GrpcJavaOrdered(Grpc):
    name, client = "grpc-java-ordered", "java"
    keys = 32

    def send_options(self, message):
        return {"group": str(message.key)}


class GrpcGoPush(Grpc):
    name, client = "grpc-go-push", "go"


class GrpcJavaSimple(Grpc):
    """Go's simple consumer would not do: it reports success for an ack that the broker has refused."""

    name, client = "grpc-java-simple", "java"
    rules = {**Grpc.rules, "lease": LEASE}

    def connect(self):
        # A driver makes one call at a time, so the producer needs its own. Go's starts sooner.
        self.producer = self.new_driver("go").producer(self.name)
        self.consumer = self.new_driver(self.client).simple(self.name, self.name, wait=5)

    def consume(self, stop):
        while not stop.is_set():
            asked_at = time.time()
            for message in self.answer_to("receive", max=8, lease=LEASE) or []:
                self.settle(message, asked_at)

    def answer_to(self, op, **fields):
        """Gives False if the call fails."""
        try:
            return self.consumer.call(op, **fields)
        except Refused:
            self.history.unanswered_calls.append(time.time())
            time.sleep(0.1)
            return False

    def settle(self, message, asked_at):
        delivery = Delivery(message["body"], time.time(), message["attempt"] - 1, self.place_of(message))
        delivery.fails, delivery.asked_at = (
            delivery.failures < Message.parse(delivery.body).failures,
            asked_at,
        )
        self.history.deliveries.append(delivery)
        time.sleep(WORK_TIME)
        copy = f"{message['id']}@{message['offset']}"
        if delivery.fails:
            # This API has no other way to fail a message than to have its lease end.
            delay = delay_after(delivery)
            delivery.confirmed = self.answer_to("extend", id=copy, lease=delay) is not False
        else:
            # A handle outlives the leader, so the ack is worth repeating.
            delivery.confirmed = any(self.answer_to("ack", id=copy) is not False for _ in range(3))
