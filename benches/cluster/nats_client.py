"""As much of the NATS protocol as a request needs."""

import itertools
import json
import socket
import uuid
from typing import Any

from clients import Client, SendFailed
from cluster import HOSTS

PORT = 4222
# A publish that has gone to a dead leader gets no answer, and a long timeout would add to the failover.
SEND_TIMEOUT = 0.25


class Connection:
    def __init__(self, host: str, timeout: float) -> None:
        self.socket = socket.create_connection((host, PORT), timeout)
        self.incoming = self.socket.makefile("rb")
        self.inbox = f"inbox.{uuid.uuid4().hex}"
        greeting = json.dumps({"verbose": False, "headers": True, "no_responders": True})
        self.socket.sendall(f"CONNECT {greeting}\r\nSUB {self.inbox} 1\r\n".encode())

    def request(self, subject: str, body: str = "") -> Any:
        self.socket.sendall(f"PUB {subject} {self.inbox} {len(body)}\r\n{body}\r\n".encode())
        for line in self.incoming:
            if line.startswith(b"PING"):
                self.socket.sendall(b"PONG\r\n")
            elif line.startswith((b"MSG", b"HMSG")):
                answer = self.incoming.read(int(line.split()[-1]) + 2)
                # Only a status, such as that nobody listens, comes with headers.
                if line.startswith(b"HMSG") or b'"error"' in answer:
                    raise ConnectionError(answer)
                return json.loads(answer)
        raise ConnectionError("the server closed the connection")

    def close(self) -> None:
        self.incoming.close()
        self.socket.close()


class NatsClient(Client):
    """After any failure it goes on to the next node at once."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.hosts = itertools.cycle(HOSTS)
        self.connection: Connection | None = None

    def send(self, body: str) -> None:
        try:
            self.connection = self.connection or Connection(next(self.hosts), SEND_TIMEOUT)
            self.connection.request(self.name, body)
        except OSError as error:
            if self.connection:
                self.connection.close()
            self.connection = None
            raise SendFailed(repr(error)) from error
