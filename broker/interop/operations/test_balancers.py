"""The PROXY protocol."""

import json
import socket
import struct

import pytest
from remoting import Remoting, code, consumer
from wires import Http

VERSION_1 = b"PROXY TCP4 192.0.2.7 127.0.0.1 4321 10911\r\n"
SIGNATURE = b"\r\n\r\n\x00\r\nQUIT\n"
ADDRESSES = socket.inet_aton("192.0.2.7") + socket.inet_aton("127.0.0.1") + struct.pack(">HH", 4321, 10911)
# With a long field that means nothing, as some balancers add.
VERSION_2 = SIGNATURE + b"\x21\x11" + struct.pack(">H", 12 + 1003) + ADDRESSES + b"\x04\x03\xe8" + bytes(1000)
OWN_CHECK = SIGNATURE + b"\x20\x00\x00\x00"


def address_seen(connection):
    connection.heartbeat("one", consumer("g", "t"))
    _, body = connection.ok(code.CONSUMER_CONNECTIONS, consumerGroup="g")
    return json.loads(body)["connectionSet"][0]["clientAddr"]


@pytest.mark.parametrize("header", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_a_balancer_names_its_client_however_the_header_is_cut_up(serve, header):
    broker = serve("--proxy-protocol-from", "10.0.0.1, 127.0.0.0/8", "--handshake-time", "1h")
    # They must not keep the port from others.
    silent = [Remoting(broker) for _ in range(40)]
    connection = Remoting(broker)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(header), 5):
        connection.socket.sendall(header[start : start + 5])
    assert address_seen(connection) == "192.0.2.7:4321"
    for other in silent:
        other.socket.close()


def test_a_balancer_may_ask_for_itself_but_not_without_a_header(serve):
    broker = serve("--proxy-protocol-from", "127.0.0.1")
    with socket.create_connection(broker.http.rsplit(":", 1)) as check:
        check.sendall(OWN_CHECK + b"GET /readyz HTTP/1.0\r\n\r\n")
        assert b" 200 " in check.makefile("rb").readline()
    with pytest.raises(ConnectionError):
        Http(broker).ok("GET", "/readyz")


def test_nobody_else_may_claim_an_address(serve):
    broker = serve("--proxy-protocol-from", "127.0.0.9")
    assert address_seen(Remoting(broker)).startswith("127.0.0.1:")
    liar = Remoting(broker)
    liar.socket.sendall(VERSION_1)
    with pytest.raises(ConnectionError):
        address_seen(liar)
