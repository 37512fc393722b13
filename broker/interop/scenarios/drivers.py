"""Runs a client's driver, and talks to it. README.md in the folder above has the protocol."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from brokers import ROOT, java, turn_to_start, unique

INTEROP = ROOT / "broker/interop"
BUILT = ROOT / "target/interop"


def classic(module, home, *options):
    return [*java(module, f"-Duser.home={home}", *options), "app.Driver" if module == "spring" else "Driver"]


GRPC_CLIENTS = {
    "java": lambda home: [*java("grpc", f"-Duser.home={home}"), "Driver"],
    "go": lambda home: [BUILT / "go/grpc"],
    "python": lambda home: [sys.executable, INTEROP / "python/driver.py"],
    "node": lambda home: ["node", INTEROP / "node/driver.js"],
    "rust": lambda home: [BUILT / "rust/debug/driver"],
}
CLASSIC_CLIENTS = {
    "java4": lambda home: classic("classic4", home),
    "java5": lambda home: classic("classic5", home),
    "java5_binary": lambda home: classic("classic5", home, "-Drocketmq.serialize.type=ROCKETMQ"),
    "spring": lambda home: classic("spring", home),
    "go2": lambda home: [BUILT / "go/classic"],
    "cpp": lambda home: ["env", f"PYTHONPATH={BUILT / 'cpp'}", sys.executable, INTEROP / "cpp/driver.py"],
}
AMQP_CLIENTS = {"pika": lambda home: [sys.executable, INTEROP / "python/pika_driver.py"]}


class Refused(Exception):
    """The client raised an error."""


class Driver:
    def __init__(self, client, broker, home: Path):
        self.client = client
        if client in GRPC_CLIENTS:
            command, address = GRPC_CLIENTS[client], broker.grpc
        elif client in AMQP_CLIENTS:
            command, address = AMQP_CLIENTS[client], broker.amqp
        else:
            command, address = CLASSIC_CLIENTS[client], broker.namesrv
        # Clients keep their logs, and broadcast consumers their offsets, under the home directory.
        self.command, self.environment = [*command(home), address], {**os.environ, "HOME": str(home)}
        self.process, self.replies, self.deliveries = None, queue.Queue(), queue.Queue()

    def launch(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.process = subprocess.Popen(self.command, env=self.environment, **pipes)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            if line.startswith("@"):
                said = json.loads(line[1:])
                if "delivery" in said:
                    self.deliveries.put({**said["delivery"], "at": time.time()})
                else:
                    self.replies.put(said)
        self.replies.put({"died": True})

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def call(self, op, **fields):
        if not self.process:
            with turn_to_start() if self.command[0] == "java" else nullcontext():
                self.launch()
                return self.call(op, **fields)
        print(json.dumps({"op": op, **fields}), file=self.process.stdin, flush=True)
        reply = self.replies.get(timeout=120)
        assert "died" not in reply, f"the {self.client} driver died"
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["ok"]

    def producer(self, *topics, **fields):
        self.call("producer", topics=topics, group=unique("producers"), **fields)
        return self

    def send(self, topic, body, **fields):
        return self.call("send", topic=topic, body=body, **fields)

    def simple(self, group, topic, filter="*", sql=False, wait=6):
        self.call("simple", group=group, topic=topic, filter=filter, sql=sql, wait=wait)
        return self

    def push(self, group, topic, filter="*", sql=False, **fields):
        self.call("push", group=group, topic=topic, filter=filter, sql=sql, **fields)
        return self

    def poll(self, most=16, lease=30):
        return [{**message, "at": time.time()} for message in self.call("receive", max=most, lease=lease)]

    def receive(self, count, lease=30, ack=True, within=90):
        """Polls until `count` messages have come."""
        messages, deadline = [], time.monotonic() + within
        while len(messages) < count:
            assert time.monotonic() < deadline, f"only {bodies(messages)} came"
            for message in self.poll(count - len(messages), lease):
                messages.append(message)
                if ack:
                    self.ack(message)
        return messages

    def ack(self, message):
        self.call("ack", id=message["id"], topic=message["topic"])

    def pushed(self, count, within=90):
        """Waits for the next `count` deliveries to the push listener."""
        return [self.deliveries.get(timeout=within) for _ in range(count)]

    def pushed_until(self, condition, within=120):
        """Gathers the next deliveries, until `condition` holds for the list of them."""
        messages, deadline = [], time.monotonic() + within
        while not condition(messages):
            assert time.monotonic() < deadline, f"only {bodies(messages)} came"
            with suppress(queue.Empty):
                messages.append(self.deliveries.get(timeout=1))
        return messages

    def stays_quiet(self, seconds):
        try:
            raise AssertionError(f"{self.deliveries.get(timeout=seconds)} was delivered")
        except queue.Empty:
            return True


def succeeds(call):
    with suppress(Refused):
        return call()


def in_seconds(seconds):
    """A time in milliseconds that is a whole second, which is all that some clients can send."""
    return (int(time.time()) + seconds) * 1000


def bodies(messages):
    return [message["body"] for message in messages]


def gaps(messages):
    return [later["at"] - earlier["at"] for earlier, later in zip(messages, messages[1:], strict=False)]


def on_time(measured, expected):
    """Never early, and late by no more than busy clients on a small machine can explain."""
    pairs = zip(measured, expected, strict=True)
    return all(wanted - 0.25 <= gap <= wanted + 5 for gap, wanted in pairs)
