"""The clients that are watched while nodes fail."""

import json
import os
import queue
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from options import ROOT
from processes import java
from stage import Stage

Reply = dict[str, Any]


class SendFailed(Exception):
    """The client has given up, after any retries of its own."""


def result_of(reply: Reply) -> Any:
    if "error" in reply:
        raise SendFailed(reply["error"])
    return reply["ok"]


class Client(ABC):
    """It has a topic of its own, which has its name."""

    # Whether a send may begin while another is under way.
    overlaps_sends = False

    def __init__(self, name: str) -> None:
        self.name = name
        # When each body first came, if the client consumes.
        self.arrivals: dict[str, float] | None = None

    @abstractmethod
    def send(self, body: str) -> None:
        """Returns when the broker has acknowledged it."""

    def note_arrival(self, body: str) -> None:
        assert self.arrivals is not None
        self.arrivals.setdefault(body.rstrip(), time.monotonic())


class Driver(Client):
    """A client in a process of its own. broker/interop/README.md has the protocol."""

    def __init__(self, stage: Stage, name: str, command: Sequence[object]) -> None:
        super().__init__(name)
        self.replies: queue.Queue[Reply] = queue.Queue()
        self.asking = threading.Lock()
        with (stage.logs / f"{name}.log").open("w") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, "HOME": str(stage.home)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        stage.cleanups.callback(self.process.kill)
        threading.Thread(target=self.read, daemon=True).start()
        self.call("producer", topics=[name], group=f"{name}-producers")

    def read(self) -> None:
        for line in self.process.stdout or []:
            if line.startswith("@"):
                said = json.loads(line[1:])
                if "delivery" in said:
                    self.note_arrival(said["delivery"]["body"])
                else:
                    self.note_reply(said)
        self.replies.put({"error": f"the driver {self.name} has ended"})

    def note_reply(self, reply: Reply) -> None:
        self.replies.put(reply)

    def ask(self, operation: str, **fields: object) -> None:
        with self.asking:
            print(json.dumps({"op": operation, **fields}), file=self.process.stdin, flush=True)

    def call(self, operation: str, **fields: object) -> Any:
        self.ask(operation, **fields)
        return result_of(self.replies.get())

    def send(self, body: str) -> None:
        self.call("send", topic=self.name, body=body)

    def consume(self) -> None:
        self.arrivals = {}
        self.call("push", group=self.name, topic=self.name, filter="*")


class OverlappingDriver(Driver):
    """Go's classic client waits out a send whose connection has closed. That must not hide the others."""

    overlaps_sends = True

    def __init__(self, stage: Stage, name: str, command: Sequence[object]) -> None:
        self.waiting: dict[str, queue.Queue[Reply]] = {}
        super().__init__(stage, name, command)

    def note_reply(self, reply: Reply) -> None:
        if "later" in reply:
            self.waiting.pop(reply["later"]["ticket"]).put(reply["later"])
        else:
            super().note_reply(reply)

    def send(self, body: str) -> None:
        ticket = body.rstrip()
        replies = self.waiting[ticket] = queue.Queue()
        self.ask("send", topic=self.name, body=body, ticket=ticket)
        result_of(replies.get())


def java_driver(stage: Stage, name: str, module: str, address: str) -> Driver:
    # The optimizing compiler would take the cores from the nodes.
    modest = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    return Driver(stage, name, java(module, stage.home, *modest, "Driver", address))


def go_driver(stage: Stage, name: str, program: str, address: str) -> Driver:
    kind = OverlappingDriver if program == "classic" else Driver
    return kind(stage, name, [ROOT / "target/interop/go" / program, address])
