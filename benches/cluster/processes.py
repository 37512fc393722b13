"""Starts and ends servers, and waits for them."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from options import ROOT

Result = TypeVar("Result")


def eventually(what: str, condition: Callable[[], Result | None], seconds: float = 120) -> Result:
    """Gives the first result that is neither None nor False."""
    deadline = time.monotonic() + seconds
    while (result := condition()) is None or result is False:
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.1)
    return result


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as attempt:
        return attempt.connect_ex((host, port)) == 0


def java(module: str, home: Path, *arguments: str) -> list[str]:
    built = ROOT / "broker/interop/java" / module / "target"
    classpath = f"{built}/classes:{(built / 'classpath').read_text()}"
    return ["java", f"-Duser.home={home}", f"-Djava.io.tmpdir={home}", "-cp", classpath, *arguments]


class Server:
    """A process that can be started again."""

    def __init__(self, command: Sequence[object], log: Path, variables: Mapping[str, str] = {}) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self.environment = {**os.environ, **variables}
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def terminate(self) -> None:
        self.process.terminate()
        status = self.process.wait(timeout=60)
        assert status == 0, f"{self.command[0]} ended with {status}; see {self.log}"
