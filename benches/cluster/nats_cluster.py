"""Three nodes of NATS JetStream, and a stream on file with three replicas."""

import json
import uuid
from contextlib import closing
from typing import Any

from clients import Client
from cluster import HOSTS, Cluster
from nats_client import PORT, Connection, NatsClient
from options import ROOT
from processes import eventually
from stage import Stage

PROGRAM = ROOT / "target/interop/nats/nats-server"


def call(subject: str, request: object = None) -> Any:
    """Gives None if that fails, as it does until the nodes have a leader."""
    try:
        with closing(Connection(HOSTS[0], timeout=5)) as connection:
            return connection.request(f"$JS.API.{subject}", json.dumps(request) if request else "")
    except OSError:
        return None


class NatsCluster(Cluster):
    """As it ships, it acknowledges what a majority has written, and syncs every two minutes."""

    workloads = ("nats",)
    storage: dict[str, str] = {}

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        routes = [f"nats://{host}:6222" for host in HOSTS]
        self.nodes = []
        for number, host in enumerate(HOSTS):
            settings = {
                "server_name": f"node-{number}",
                "listen": f"{host}:{PORT}",
                "jetstream": {"store_dir": str(stage.home / f"node-{number}"), **self.storage},
                "cluster": {"name": "bench", "listen": f"{host}:6222", "routes": routes},
            }
            file = stage.write(f"node-{number}.conf", [json.dumps(settings)])
            self.nodes.append(stage.serve(f"node-{number}", [PROGRAM, "--config", file]))
        self.make_stream("eager")

    def make_stream(self, name: str) -> None:
        """Each stream has a leader of its own. From now on, the leader is that of this one."""
        self.stream = name
        settings = {"name": name, "storage": "file", "num_replicas": len(HOSTS)}
        eventually("a new stream", lambda: call(f"STREAM.CREATE.{name}", settings))

    def leader_if_whole(self) -> int | None:
        group = (call(f"STREAM.INFO.{self.stream}") or {}).get("cluster", {})
        followers = [it for it in group.get("replicas", []) if it["current"] and not it.get("offline")]
        if "leader" not in group or len(followers) < 2:
            return None
        return int(group["leader"].removeprefix("node-"))

    def aim_at_leader(self) -> list[str]:
        self.make_stream(uuid.uuid4().hex)
        return [f"--nats-server={HOSTS[self.wait_until_whole()]}:{PORT}", f"--nats-stream={self.stream}"]

    def clients(self) -> list[Client]:
        return [NatsClient(self.stream)]


class SyncingNatsCluster(NatsCluster):
    storage = {"sync_interval": "always"}
