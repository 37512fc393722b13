"""The classic protocol's usual requests, for tests that go frame by frame."""

import re
import struct
from types import SimpleNamespace

from brokers import ROOT
from wires import Classic

CODES = re.findall(r"const (\w+): i32 = (\w+);", (ROOT / "broker/src/listeners/classic/codes.rs").read_text())
code = SimpleNamespace(**{name: int(number) for name, number in CODES})


def joined(properties):
    return "".join(f"{name}\x01{value}\x02" for name, value in properties.items())


def messages(data):
    """The records in a body. Their hosts must be IPv4."""
    found = []
    while data:
        size, offset, physical_offset, length = struct.unpack_from(">I16xQQ48xI", data)
        rest = data[88 + length : size]
        pairs = rest[1 + rest[0] + 2 :].decode().split("\x02")[:-1]
        properties = dict(pair.split("\x01") for pair in pairs)
        body = data[88 : 88 + length]
        found.append(
            SimpleNamespace(offset=offset, physical_offset=physical_offset, body=body, properties=properties)
        )
        data = data[size:]
    return found


def queue(group, topic):
    return {"consumerGroup": group, "topic": topic, "queueId": 0}


def pull_fields(group, topic, offset=0, **fields):
    """A pull that brings its own filter, and does not wait."""
    return {**queue(group, topic), "queueOffset": offset, "maxMsgNums": 32, "sysFlag": 4, **fields}


def consumer(group, *topics, **fields):
    return {
        "groupName": group,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": [{"topic": topic, "subString": "*"} for topic in topics],
        **fields,
    }


class Remoting(Classic):
    def ok(self, request, body=b"", /, **fields):
        """Gives the response's fields and body."""
        header, body = self.call(request, body, **fields)
        assert header["code"] == code.SUCCESS, header
        return header["extFields"], body

    def refused(self, request, body=b"", /, **fields):
        """Gives the cause."""
        header, _ = self.call(request, body, **fields)
        assert header["code"] != code.SUCCESS, header
        return header["remark"]

    def send(self, topic, body=b"m", **properties):
        return self.ok(code.SEND_V2, body, a="producers", b=topic, e=0, i=joined(properties))[0]

    def heartbeat(self, client_id, *consumers, producers=()):
        groups = [{"groupName": group} for group in producers]
        self.ok(
            code.HEARTBEAT, {"clientID": client_id, "consumerDataSet": consumers, "producerDataSet": groups}
        )
        return self

    def pull(self, group, topic, offset=0, **fields):
        header, body = self.call(code.PULL, **pull_fields(group, topic, offset, **fields))
        assert header["code"] in (code.SUCCESS, code.NOTHING_NEW), header
        return messages(body)

    def wait_for(self, group, topic, offset=0):
        return self.pull(group, topic, offset, sysFlag=6, suspendTimeoutMillis=15_000)

    def requests(self, wanted):
        """Those that the broker has sent so far."""
        self.ok(code.CLUSTER_INFO)
        return [frame for frame in self.asked if frame[0]["code"] == wanted]

    def next_request(self, wanted):
        while True:
            header, body = self.asked.pop(0) if self.asked else self.read_frame()
            if header["code"] == wanted:
                return header, body

    def answer(self, request):
        self.write(code.SUCCESS, b"", {}, flag=1, opaque=request["opaque"])
