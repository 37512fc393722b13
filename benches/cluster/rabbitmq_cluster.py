"""Three nodes of RabbitMQ, with quorum queues."""

import json
import os
import subprocess

from amqp_client import AmqpClient
from clients import Client
from cluster import Cluster
from options import ROOT
from processes import eventually, is_listening
from stage import Stage

INSTALLED = ROOT / "target/interop/rabbitmq"
SCRIPTS = INSTALLED / "lib/rabbitmq/sbin"
NAMES = [f"node-{number}@localhost" for number in range(3)]
ADDRESSES = [("127.0.0.1", 5672 + number) for number in range(3)]
QUEUE = "amqp"


class RabbitMqCluster(Cluster):
    workloads = ("amqp-quorum",)
    warm_ups = (3,)

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.variables = {"PATH": f"{INSTALLED / 'bin'}:{os.environ['PATH']}", "HOME": str(stage.home)}
        stage.write(".erlang.cookie", ["bench"]).chmod(0o400)
        stage.serve("epmd", [INSTALLED / "bin/epmd"])
        eventually("epmd", lambda: is_listening("127.0.0.1", 4369))
        self.nodes = []
        for number in range(len(NAMES)):
            self.start_node(number)
        self.client = AmqpClient(stage, QUEUE, ADDRESSES)

    def start_node(self, number: int) -> None:
        stage, (host, port) = self.stage, ADDRESSES[number]
        settings = [
            f"listeners.tcp.1 = {host}:{port}",
            "cluster_formation.peer_discovery_backend = classic_config",
        ]
        settings += [
            f"cluster_formation.classic_config.nodes.{nth} = {NAMES[nth]}" for nth in range(number + 1)
        ]
        variables = {
            **self.variables,
            # With input allowed, its script becomes the Erlang process, which is then the one that is killed.
            "RABBITMQ_ALLOW_INPUT": "1",
            "RABBITMQ_SERVER_START_ARGS": "-noinput",
            "RABBITMQ_NODENAME": NAMES[number],
            "RABBITMQ_DIST_PORT": str(port + 20000),
            "RABBITMQ_CONFIG_FILE": str(stage.write(f"node-{number}.conf", settings)),
            "RABBITMQ_LOG_BASE": str(stage.logs),
            "RABBITMQ_MNESIA_BASE": str(stage.home / f"node-{number}"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(stage.home / "plugins"),
        }
        self.nodes.append(stage.serve(f"node-{number}", [SCRIPTS / "rabbitmq-server"], variables))
        eventually(NAMES[number], lambda: is_listening(host, port))

    def leader_if_whole(self) -> int | None:
        if not all(is_listening(*address) for address in ADDRESSES):
            return None
        command = [
            str(SCRIPTS / "rabbitmq-queues"),
            "--node",
            NAMES[0],
            "--formatter=json",
            "quorum_status",
            QUEUE,
        ]
        ran = subprocess.run(command, env=self.variables, capture_output=True)
        if ran.returncode != 0:
            return None
        members = [dict(member) for member in json.loads(ran.stdout)]
        if sorted(member["Raft State"] for member in members) != ["follower", "follower", "leader"]:
            return None
        return NAMES.index(next(it["Node Name"] for it in members if it["Raft State"] == "leader"))

    def aim_at_leader(self) -> list[str]:
        """A new queue is led by the node on which it is declared, and has a member on each node."""
        host, port = ADDRESSES[self.wait_until_whole()]
        return [f"--amqp-server={host}:{port}"]

    def clients(self) -> list[Client]:
        self.client.consume()
        return [self.client]
