"""Each protocol call by call, for what no stock client would send or show."""

import base64
import functools
import hmac
import http.client
import json
import socket
import struct
import subprocess
import tempfile
from importlib.resources import files

import grpc
import pika
from brokers import ROOT
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_tools import protoc

STOCK, BROKER, ADMIN = "apache.rocketmq.v2.MessagingService", "reentry.v1.Broker", "reentry.v1.Admin"
CLUSTER = "reentry.v1.Cluster"
# For the tests that try every HTTP route, on the topic t and the group g.
REQUIRED_QUERIES = {
    "get /messages": "?key=k&topic=t",
    "get /groups/{group}/reset": "?to=oldest",
    "post /groups/{group}/receive": "?topic=t",
}


def b64(data):
    return base64.b64encode(data).decode()


@functools.cache
def protos():
    source, pool = ROOT / "proto/proto", descriptor_pool.DescriptorPool()
    with tempfile.NamedTemporaryFile() as compiled:
        flags = [f"-I{source}", f"-I{files('grpc_tools') / '_proto'}", "--include_imports"]
        assert not protoc.main(["", *flags, f"-o{compiled.name}", *map(str, source.rglob("*.proto"))])
        for file in descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file:
            pool.Add(file)
    return pool


class Grpc:
    def __init__(self, broker, user=None, secret=""):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(broker.grpc, options)
        self.headers = [("x-mq-client-id", "tester"), ("x-mq-date-time", "now")]
        if user:
            signature = hmac.digest(secret.encode(), b"now", "sha1").hex()
            self.headers.append(("authorization", f"MQv2-HMAC-SHA1 Credential={user}, Signature={signature}"))

    def stream(self, service, name, request, timeout=20):
        method = protos().FindMethodByName(f"{service}.{name}")
        given, answer = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        call = self.channel.stream_stream(f"/{service}/{name}", given.SerializeToString, answer.FromString)
        responses = call(iter([json_format.ParseDict(request, given())]), timeout, self.headers)
        return (json_format.MessageToDict(it, preserving_proto_field_name=True) for it in responses)

    def call(self, service, name, **request):
        return list(self.stream(service, name, request))[-1]

    def receive(self, group, topic, most=32, lease=30, wait=0):
        membership = {"group": group, "consumer": "tester", "subscriptions": [{"topic": topic}]}
        times = {"lease": int(lease * 1e6), "wait": int(wait * 1e6)}
        return self.call(BROKER, "Receive", membership=membership, max_messages=most, **times).get(
            "messages", []
        )

    def kill(self, group, topic, reason_of):
        """Makes a dead letter of every message that the group has yet to consume."""
        while messages := self.receive(group, topic, 1000):
            failures = [
                {"handle": it["handle"], "reason": reason_of(it), "dead_letter": {}} for it in messages
            ]
            self.call(BROKER, "Settle", group=group, settlement={"failures": failures})


class Classic:
    def __init__(self, broker, user=None, secret="", language="JAVA", version=479):
        self.socket = socket.create_connection(broker.classic.rsplit(":", 1), 20)
        self.answers, self.user, self.secret = self.socket.makefile("rb"), user, secret
        self.sender = {"language": language, "version": version}
        self.asked = []

    def call(self, code, body=b"", /, **fields):
        """Gives the response's header and body."""
        self.write(code, body, fields)
        return self.response()

    def write(self, code, body, fields, **header):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {name: str(value) for name, value in fields.items()}
        if self.user:
            fields["AccessKey"] = self.user
            signed = "".join(value for _, value in sorted(fields.items())).encode() + body
            fields["Signature"] = b64(hmac.digest(self.secret.encode(), signed, "sha1"))
        self.write_frame(
            json.dumps({"code": code, **self.sender, "extFields": fields, **header}).encode(), body
        )

    def write_frame(self, header, body):
        self.socket.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)

    def response(self):
        """The broker's own requests that come before it are kept in `asked`."""
        while not (frame := self.read_frame())[0]["flag"] & 1:
            self.asked.append(frame)
        return frame

    def read_frame(self):
        whole, size = struct.unpack(">II", self.read(8))
        return json.loads(self.read(size)), self.read(whole - 4 - size)

    def read(self, size):
        if len(data := self.answers.read(size)) < size:
            raise ConnectionResetError
        return data


def records(data):
    """The physical offset, count and body of each message of a pull."""
    while data:
        size, physical_offset, count, length = struct.unpack_from(">I24xQ36xI8xI", data)
        yield physical_offset, count, data[88 : 88 + length]
        data = data[size:]


def amqp(broker, user="guest", secret="guest"):
    host, port = broker.amqp.split(":")
    credentials = pika.PlainCredentials(user, secret)
    return pika.BlockingConnection(pika.ConnectionParameters(host, int(port), credentials=credentials))


class Http:
    def __init__(self, broker, user=None, secret=""):
        self.address = broker.http
        self.headers = {"Authorization": "Basic " + b64(f"{user}:{secret}".encode())} if user else {}

    def request(self, method, path, body=None, **headers):
        """Gives the status, and the body as JSON if it is that."""
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
        connection = http.client.HTTPConnection(self.address, timeout=60)
        connection.request(method, path, body, {**self.headers, **headers})
        with connection.getresponse() as response:
            is_json = response.getheader("Content-Type") == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def ok(self, method, path, body=None):
        status, answer = self.request(method, path, body)
        assert status == 200, answer
        return answer


def run(broker, *arguments, input=b""):
    """Any command, whatever becomes of it."""
    command = [broker.serve[0], *map(str, arguments), "--server", broker.grpc]
    return subprocess.run(command, input=input, capture_output=True, timeout=120)


def lines(texts):
    return "".join(f"{text}\n" for text in texts).encode()


def drain(broker, topic, group):
    """The bodies of all that the group has yet to consume."""
    owed = sum(
        it["lag"] + it["retrying"]
        for it in broker.cli("group", "show", group)[0]["topics"]
        if it["topic"] == topic
    )
    return (
        [it["body"] for it in broker.cli("consume", topic, "--group", group, "--count", owed)] if owed else []
    )
