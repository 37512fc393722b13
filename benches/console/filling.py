"""Fills a broker with messages, dead letters, waiting retries and timers."""

import http.client
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[2]
HTTP, GRPC = "127.0.0.1:8082", "127.0.0.1:8081"
TOPIC, DEAD_GROUP, RETRYING_GROUP = "orders", "billing", "shipping"
LINES_PER_REQUEST = 50_000
BATCH = 1000
HOUR_IN_MICROS = 3600 * 10**6
REASONS = ["payments: connection timed out", "card declined", "HTTP 503", "HTTP 400"]


def request(method: str, path: str, body: str | None = None) -> Any:
    connection = http.client.HTTPConnection(HTTP, timeout=300)
    connection.request(method, path, body)
    with connection.getresponse() as response:
        answer = json.load(response)
    assert response.status == 200, answer
    return answer


def send(size: int, query: str = "") -> None:
    for first in range(0, size, LINES_PER_REQUEST):
        numbers = range(first, min(size, first + LINES_PER_REQUEST))
        lines = "".join(f'{{"order": {number}, "total": {10 + number % 90}}}\n' for number in numbers)
        request("POST", f"/topics/{TOPIC}/messages?lines&tag=paid{query}", lines)


def compile_protos() -> Any:
    source = ROOT / "proto/proto"
    pool = descriptor_pool.DescriptorPool()
    with tempfile.NamedTemporaryFile() as compiled:
        flags = [f"-I{source}", f"-I{files('grpc_tools') / '_proto'}", "--include_imports"]
        status = protoc.main(["", *flags, f"-o{compiled.name}", str(source / "reentry/v1/broker.proto")])
        assert status == 0
        for file in descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file:
            pool.Add(file)
    return pool


class Consumer:
    """Reentry's gRPC protocol, call by call. The command line would start a process for each failure."""

    def __init__(self, protos: Any, group: str) -> None:
        self.protos = protos
        self.group = group
        self.channel = grpc.insecure_channel(GRPC, [("grpc.enable_http_proxy", 0)])

    def call(self, name: str, **fields: object) -> Any:
        method = self.protos.FindMethodByName(f"reentry.v1.Broker.{name}")
        given = message_factory.GetMessageClass(method.input_type)
        answer = message_factory.GetMessageClass(method.output_type)
        stub = self.channel.unary_unary(
            f"/reentry.v1.Broker/{name}", given.SerializeToString, answer.FromString
        )
        return stub(given(**fields))

    def fail(self, size: int, **retry: object) -> None:
        membership = {"group": self.group, "consumer": "bench", "subscriptions": [{"topic": TOPIC}]}
        failed = 0
        while failed < size:
            received = self.call(
                "Receive", membership=membership, max_messages=BATCH, lease=HOUR_IN_MICROS, wait=10**6
            )
            failures = [
                {"handle": message.handle, "reason": REASONS[nth % len(REASONS)], **retry}
                for nth, message in enumerate(received.messages)
            ]
            self.call("Settle", group=self.group, settlement={"failures": failures})
            failed += len(failures)


def fill(size: int) -> None:
    """Two groups fail the same messages, so each list has `size` entries."""
    send(size)
    protos = compile_protos()
    with ThreadPoolExecutor() as threads:
        parts = [
            threads.submit(Consumer(protos, DEAD_GROUP).fail, size, dead_letter={}),
            threads.submit(Consumer(protos, RETRYING_GROUP).fail, size, delay=2 * HOUR_IN_MICROS),
            threads.submit(send, size, "&delay=24h"),
        ]
    for part in parts:
        part.result()
    topic = request("GET", f"/topics/{TOPIC}")
    assert topic["messages"] == topic["withheld"] == size, topic
    assert request("GET", f"/groups/{DEAD_GROUP}")["dead_letters"] == size
    assert request("GET", f"/groups/{RETRYING_GROUP}")["retrying"] == size
