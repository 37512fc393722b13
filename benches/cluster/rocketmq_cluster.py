"""Three RocketMQ brokers in controller mode. A send waits for the master's sync and for one replica."""

import json

from classic_client import NAME_SERVER, SYNC_STATE, UPDATE_TOPIC, ClassicClient, request
from clients import Client, java_driver
from cluster import Cluster
from processes import Server, eventually, is_listening, java
from stage import Stage

CONTROLLER = "127.0.0.1:9878"
BROKER_NAME = "broker-a"
PORTS = [10911, 10921, 10931]
ADDRESSES = [f"127.0.0.1:{port}" for port in PORTS]
OPENED_PACKAGES = ["java.nio", "sun.nio.ch", "jdk.internal.misc", "jdk.internal.ref", "java.lang"]


class RocketMqCluster(Cluster):
    workloads = ("classic",)
    # On two cores its compiler takes this long.
    warm_ups = (15, 15)

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        # One process is the name server and the controller. It is never killed.
        settings = [
            "enableControllerInNamesrv=true",
            "controllerDLegerGroup=controllers",
            f"controllerDLegerPeers=n0-{CONTROLLER}",
            "controllerDLegerSelfId=n0",
            f"controllerStorePath={stage.home / 'controller'}",
        ]
        self.controller = self.serve("controller", "namesrv.NamesrvStartup", "512m", settings)
        eventually("the name server", lambda: is_listening("127.0.0.1", 9876))
        self.nodes = [self.serve_broker(number) for number in range(len(PORTS))]

    def serve(self, name: str, main: str, heap: str, settings: list[str]) -> Server:
        home = self.stage.home / name
        home.mkdir()
        (self.stage.logs / name).mkdir()
        (home / "logs").symlink_to(self.stage.logs / name)
        flags = [f"-Xms{heap}", f"-Xmx{heap}"]
        flags += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED_PACKAGES]
        file = self.stage.write(f"{name}.conf", settings)
        command = java("peer", home, *flags, f"org.apache.rocketmq.{main}", "-c", str(file))
        return self.stage.serve(name, command, {"ROCKETMQ_HOME": str(home)})

    def serve_broker(self, number: int) -> Server:
        settings = [
            f"brokerName={BROKER_NAME}",
            "brokerIP1=127.0.0.1",
            "brokerIP2=127.0.0.1",
            f"listenPort={PORTS[number]}",
            f"haListenPort={PORTS[number] + 1}",
            f"namesrvAddr={NAME_SERVER}",
            "enableControllerMode=true",
            f"controllerAddr={CONTROLLER}",
            "flushDiskType=SYNC_FLUSH",
            "totalReplicas=3",
            "inSyncReplicas=2",
            "minInSyncReplicas=2",
        ]
        return self.serve(f"node-{number}", "broker.BrokerStartup", "2g", settings)

    def leader_if_whole(self) -> int | None:
        try:
            state = request(CONTROLLER, SYNC_STATE, {}, json.dumps([BROKER_NAME]))
        except OSError:
            return None
        group = state["replicasInfoTable"].get(BROKER_NAME, {})
        in_sync = [replica for replica in group.get("inSyncReplicas", []) if replica["alive"]]
        if len(in_sync) < len(PORTS) or not all(is_listening("127.0.0.1", port) for port in PORTS):
            return None
        return ADDRESSES.index(group["masterAddress"])

    def pids(self) -> list[int]:
        return [*super().pids(), self.controller.process.pid]

    def aim_at_leader(self) -> list[str]:
        return [f"--classic-server={ADDRESSES[self.wait_until_whole()]}"]

    def make_topic(self, topic: str) -> None:
        """On every broker, as the replicas would learn of it only after some seconds."""
        fields = {"topic": topic, "defaultTopic": "TBW102", "perm": 6, "topicFilterType": "SINGLE_TAG"}
        fields |= {"readQueueNums": 8, "writeQueueNums": 8, "order": "false"}
        for address in ADDRESSES:
            request(address, UPDATE_TOPIC, fields)

    def clients(self) -> list[Client]:
        for topic in ("eager", "classic-java"):
            self.make_topic(topic)
        return [ClassicClient("eager"), java_driver(self.stage, "classic-java", "classic5", NAME_SERVER)]
