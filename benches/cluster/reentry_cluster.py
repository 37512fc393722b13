"""Three nodes of Reentry, with default settings."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import balancer
from amqp_client import AmqpClient
from clients import Client, Driver, go_driver, java_driver
from cluster import HOSTS, Cluster
from processes import eventually, is_listening
from stage import Stage

GRPC_ADDRESSES = [f"{host}:8081" for host in HOSTS]
CLUSTER_ADDRESSES = [f"{host}:7000" for host in HOSTS]


class ReentryCluster(Cluster):
    workloads = ("pipelined", "classic", "amqp")

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.balancer: balancer.Balancer | None = None
        reentry, key = stage.options.reentry, stage.home / "cluster.key"
        subprocess.run([reentry, "cluster", "key", key], check=True, capture_output=True)
        self.nodes = []
        for number, host in enumerate(HOSTS):
            flags: list[object] = ["--bind", host, "--data-dir", self.data_of(number)]
            flags += ["--cluster-address", CLUSTER_ADDRESSES[number], "--cluster-key", key]
            flags += ["--cluster-peers", ",".join(CLUSTER_ADDRESSES), *balancer.NODE_FLAGS]
            self.nodes.append(stage.serve(f"node-{number}", [reentry, "serve", *flags]))
        eventually("the first node", lambda: is_listening(HOSTS[0], 8081))
        self.command("cluster", "init", server=GRPC_ADDRESSES[0])

    def data_of(self, number: int) -> Path:
        return self.stage.home / f"node-{number}"

    def command(self, *words: str, server: str = ",".join(GRPC_ADDRESSES)) -> list[Any]:
        line = [str(self.stage.options.reentry), *words, "--server", server, "--json"]
        ran = subprocess.run(line, capture_output=True, text=True)
        if ran.returncode != 0:
            raise ConnectionError(ran.stderr)
        return [json.loads(row) for row in ran.stdout.splitlines()]

    def stored_in(self, topic: str) -> int | None:
        with suppress(ConnectionError):
            return int(self.command("topic", "show", topic)[0]["messages"])
        return None

    def leader_if_whole(self) -> int | None:
        try:
            nodes = self.command("cluster", "status")
        except ConnectionError:
            return None
        if sorted(node["role"] for node in nodes) != ["follower", "follower", "leader"]:
            return None
        if self.balancer and not self.balancer.has_all_nodes():
            return None
        return CLUSTER_ADDRESSES.index(next(node["address"] for node in nodes if node["role"] == "leader"))

    def aim_at_leader(self) -> list[str]:
        host = HOSTS[self.wait_until_whole()]
        ports = {"--server": 8081, "--classic-server": 10911, "--amqp-server": 5672}
        return [f"{flag}={host}:{port}" for flag, port in ports.items()]

    def our_client(self, name: str) -> Driver:
        return Driver(self.stage, name, [self.stage.options.bench, "drive", ",".join(GRPC_ADDRESSES)])

    def clients(self) -> list[Client]:
        stage = self.stage
        self.balancer = balancer.Balancer(stage)
        self.wait_until_whole()
        name_server, grpc = f"{balancer.HOST}:9876", f"{balancer.HOST}:8081"
        clients: list[Driver | AmqpClient] = [
            self.our_client("ours"),
            java_driver(stage, "classic-java", "classic5", name_server),
            go_driver(stage, "classic-go", "classic", name_server),
            java_driver(stage, "grpc-java", "grpc", grpc),
            go_driver(stage, "grpc-go", "grpc", grpc),
            AmqpClient(stage, "amqp-balanced", [(balancer.HOST, 5672)]),
            AmqpClient(stage, "amqp", [(host, 5672) for host in HOSTS]),
        ]
        for client in clients:
            # The first send makes the topic, which a consumer would otherwise find late.
            client.send("first")
            client.consume()
        return list(clients)
