"""What all clients have in common. A flow is a topic with one producer and one consumer."""

import itertools
import time
from datetime import datetime
from typing import NamedTuple

from checker import is_last
from history import BACKOFF, RETRY_LIMIT, DeadLetter, History, Send, Stored

ALWAYS = 99
# How often a consumer is to fail a message, and the weight of each choice.
PLANS = {0: 90, 1: 6, 2: 2, ALWAYS: 2}
# How long a consumer works on a message, so that a fault finds some in its hands.
WORK_TIME = 0.02


class Message(NamedTuple):
    number: int
    key: int
    failures: int

    @property
    def body(self):
        return "-".join(map(str, self))

    @classmethod
    def parse(cls, body):
        return cls(*map(int, body.split("-")))


class Flow:
    """A subclass has `connect`, `send` and `consume`. The last two each run on a thread of their own."""

    # Of the topic, and of the group.
    name: str
    # What the checks may assume: the settings of a `History`.
    rules = {}
    queues = 4
    # Into how many keys the messages fall, if they are ordered.
    keys = None
    plans = PLANS
    calls_a_second = 20

    def __init__(self, cluster, chance):
        self.cluster, self.chance = cluster, chance
        self.history, self.numbers = History(self.name, **self.rules), itertools.count()
        # When the latest send began that was acknowledged.
        self.last_success = 0

    def create(self):
        self.cluster.ask("topic", "create", self.name, "--queues", self.queues)
        self.set_retries()

    def set_retries(self):
        backoff = " ".join(f"{seconds}s" for seconds in BACKOFF)
        self.cluster.ask(
            "group", "set", self.name, "--backoff", backoff, "--max-reconsume-times", RETRY_LIMIT
        )

    def next_message(self):
        [failures] = self.chance.choices(list(self.plans), list(self.plans.values()))
        return Message(next(self.numbers), self.chance.randrange(self.keys or 1), failures)

    def begin(self, message):
        self.history.sends.append(send := Send(message.body, time.time()))
        return send

    def acknowledge(self, send, place=None):
        send.acknowledged, send.place, self.last_success = True, place, send.time

    def produce(self, stop):
        # Without chance in the pauses, the flows would fall into step.
        while not stop.wait(self.chance.uniform(0, 2 / self.calls_a_second)):
            self.send(self.next_message())

    def close(self):
        pass

    def is_drained(self):
        done = {delivery.body for delivery in self.history.deliveries if is_last(delivery)}
        [group] = self.cluster.ask("group", "show", self.name)
        missing = [send for send in self.history.sends if send.acknowledged and send.body not in done]
        return not missing and group["lag"] + group["in_flight"] + group["retrying"] == 0

    def read_what_is_left(self):
        """Completes the history with all messages of the topic, and the dead letters."""
        [topic] = self.cluster.ask("topic", "show", self.name)
        count = ["--count", topic["messages"], "--idle-exit", "20s"]
        for it in self.cluster.ask("consume", self.name, *count):
            key = str(Message.parse(it["body"]).key) if self.keys else None
            self.history.stored.append(Stored(it["body"], (it["queue"], it["offset"]), it["id"], key))
        for it in self.cluster.ask("dlq", "export", self.name):
            died_at = datetime.fromisoformat(it["attempts"][-1]["time"]).timestamp()
            self.history.dead_letters.append(DeadLetter(it["body"], died_at, it["reconsume_times"] + 1))
