"""Stock clients on a follower, while the leader is killed."""

import json
import os
import shutil
import subprocess
from contextlib import suppress

import pika
import pytest
from brokers import eventually
from drivers import Driver, bodies, succeeds

BINARY = os.environ["BINARY_UNDER_TEST"]


class Node:
    def __init__(self, home, host, hosts):
        self.host, self.data = host, home / host
        self.grpc, self.namesrv = f"{host}:8081", f"{host}:9876"
        flags = ["--bind", host, "--data-dir", self.data, "--segment-size", "8MiB"]
        flags += ["--cluster-address", f"{host}:7000", "--cluster-key", home / "cluster.key"]
        flags += ["--cluster-peers", ",".join(f"{peer}:7000" for peer in hosts)]
        # Clients that start beside the nodes can keep them from the processor for a while.
        flags += ["--election-timeout", "2s"]
        self.process = subprocess.Popen([BINARY, "serve", *flags], stdout=subprocess.PIPE, text=True)
        assert "ready" in self.process.stdout.readline()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *arguments):
        return subprocess.check_output([BINARY, *arguments, "--server", self.grpc], text=True)

    def roles(self):
        return [json.loads(line)["role"] for line in self.cli("cluster", "status", "--json").splitlines()]


@pytest.fixture
def nodes(tmp_path):
    """The first one leads."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    hosts = [f"127.1.{worker}.{number}" for number in (1, 2, 3)]
    subprocess.run([BINARY, "cluster", "key", tmp_path / "cluster.key"], check=True)
    started = []
    try:
        started.extend(Node(tmp_path, host, hosts) for host in hosts)
        started[0].cli("cluster", "init")
        eventually(lambda: started[0].roles() == ["leader", "follower", "follower"])
        started[0].cli("topic", "create", "t", "--queues", "2")
        yield started
    finally:
        for node in started:
            node.kill()
            shutil.rmtree(node.data)


@pytest.mark.parametrize("client", ["java", "go", "java5", "go2"])
def test_a_rocketmq_client_goes_on_after_the_leader_is_killed(nodes, client, tmp_path):
    leader, follower, other = nodes
    producer, consumer = Driver(client, follower, tmp_path / "a"), Driver(client, other, tmp_path / "b")
    try:
        producer.producer("t")
        consumer.push("g", "t")
        producer.send("t", "before")
        assert bodies(consumer.pushed(1)) == ["before"]
        leader.kill()
        eventually(lambda: succeeds(lambda: producer.send("t", "after")))
        # The first message comes again if its ack was not committed.
        eventually(lambda: bodies(consumer.pushed(1)) == ["after"], 120)
    finally:
        producer.kill()
        consumer.kill()


def test_confirmed_amqp_messages_outlive_the_leader_and_a_held_one_comes_again(nodes):
    leader, follower, other = nodes

    def channel_on(node):
        with suppress(pika.exceptions.AMQPError):
            return pika.BlockingConnection(pika.ConnectionParameters(node.host)).channel()

    channel = channel_on(follower)
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True)
    for number in range(20):
        channel.basic_publish("", "q", str(number))
    assert channel.basic_get("q")[2] == b"0"
    leader.kill()

    eventually(lambda: "leader" in other.roles())
    channel = eventually(lambda: channel_on(other))
    got = [channel.basic_get("q", auto_ack=True) for _ in range(20)]
    assert sorted(int(body) for _, _, body in got) == list(range(20))
    assert next(method.redelivered for method, _, body in got if body == b"0")
