"""Single requests of RocketMQ's classic protocol."""

import json
import re
import socket
import struct
from typing import Any

from clients import Client, SendFailed

NAME_SERVER = "127.0.0.1:9876"
SEND, UPDATE_TOPIC, ROUTE, SYNC_STATE = 310, 17, 105, 1006
MASTER_ID = "0"


def request(address: str, code: int, fields: dict[str, object], body: str = "") -> Any:
    """Gives the body of the response. It raises an OSError for any failure."""
    host, port = address.split(":")
    texts = {name: str(value) for name, value in fields.items()}
    header = json.dumps({"code": code, "language": "JAVA", "version": 479, "extFields": texts})
    with socket.create_connection((host, int(port)), 5) as connection, connection.makefile("rb") as incoming:
        lengths = struct.pack(">II", 4 + len(header) + len(body), len(header))
        connection.sendall(lengths + (header + body).encode())
        if len(lengths := incoming.read(8)) < 8:
            raise ConnectionError("the server closed the connection")
        whole_size, header_size = struct.unpack(">II", lengths)
        response = json.loads(incoming.read(header_size))
        answer = incoming.read(whole_size - 4 - header_size).decode()
    if response["code"] != 0:
        raise ConnectionError(response)
    # RocketMQ writes the keys that are numbers without quotes.
    return json.loads(re.sub(r"([{,])(\d+):", r'\1"\2":', answer or "null"))


def master_of(topic: str) -> str:
    addresses = request(NAME_SERVER, ROUTE, {"topic": topic})["brokerDatas"][0]["brokerAddrs"]
    if MASTER_ID not in addresses:
        raise ConnectionError("the name server knows no master")
    return str(addresses[MASTER_ID])


class ClassicClient(Client):
    """It asks for the route before each send, so it goes on as soon as the cluster is back."""

    def send(self, body: str) -> None:
        fields = {"a": "bench", "b": self.name, "c": "TBW102", "d": 4, "e": 0, "f": 0, "g": 0, "h": 0}
        try:
            request(master_of(self.name), SEND, fields, body)
        except OSError as error:
            raise SendFailed(repr(error)) from error
