"""Runs all flows at once."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from amqp_flows import Amqp, AmqpTransactions
from nodes import PATIENCE, Stuck
from reentry_flows import ReentryBursts, ReentrySingle
from rocketmq_flows import ClassicGo, ClassicJava, ClassicOrderly, GrpcGoPush, GrpcJavaOrdered, GrpcJavaSimple

FLOWS = [
    ClassicJava,
    ClassicGo,
    ClassicOrderly,
    GrpcJavaOrdered,
    GrpcJavaSimple,
    GrpcGoPush,
    Amqp,
    AmqpTransactions,
    ReentrySingle,
    ReentryBursts,
]


class Load:
    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.flows = [kind(cluster, random.Random(f"{seed} {kind.name}")) for kind in FLOWS]
        self.stop_sending, self.stop_consuming = threading.Event(), threading.Event()
        self.producers, self.consumers, self.errors = [], [], []

    def spawn(self, flow, work, stop):
        def run():
            try:
                work(stop)
            except Exception as error:
                if not stop.is_set():
                    self.errors.append(f"{flow.name} failed: {error!r}")

        # A client that hangs must not keep the run from ending.
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def start(self):
        for flow in self.flows:
            flow.create()
        with ThreadPoolExecutor(len(self.flows)) as threads:
            list(threads.map(lambda flow: flow.connect(), self.flows))
        self.consumers = [self.spawn(flow, flow.consume, self.stop_consuming) for flow in self.flows]
        self.producers = [self.spawn(flow, flow.produce, self.stop_sending) for flow in self.flows]
        self.wait_until_each("has had a message", lambda flow: flow.history.deliveries)

    def wait_until_each(self, what, condition, **options):
        waiting = list(self.flows)

        def is_so_for_all():
            if self.errors:
                raise Stuck(self.errors[0])
            waiting[:] = [flow for flow in waiting if not condition(flow)]
            return not waiting

        try:
            self.cluster.wait_until(f"each flow {what}", is_so_for_all, **options)
        except Stuck as stuck:
            raise Stuck(f"{stuck} (waiting for {', '.join(flow.name for flow in waiting)})") from None

    def wait_for_sends(self):
        now = time.time()
        self.wait_until_each("has had a new send acknowledged", lambda flow: flow.last_success > now)

    def drain(self):
        self.stop_sending.set()
        for producer in self.producers:
            producer.join(PATIENCE)
        self.wait_until_each("has consumed all", lambda flow: flow.is_drained(), look_every=0.5)

    def stop(self):
        self.stop_sending.set()
        self.stop_consuming.set()
        for flow in self.flows:
            flow.close()
        for consumer in self.consumers:
            consumer.join(PATIENCE)
