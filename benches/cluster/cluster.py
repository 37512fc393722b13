"""What the measurements need of any broker's cluster."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from clients import Client
from processes import Server, eventually
from stage import Stage

HOSTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]


class Cluster(ABC):
    """Three nodes, which it starts when it is made. A node is known by its number."""

    nodes: list[Server]
    # The workloads of reentry-bench that it is measured with.
    workloads: Sequence[str]
    # The seconds of each run that only warms it up.
    warm_ups: Sequence[float] = (1,)

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    @abstractmethod
    def leader_if_whole(self) -> int | None:
        """The leader, if both other nodes follow it."""

    @abstractmethod
    def aim_at_leader(self) -> list[str]:
        """The flags for one run of reentry-bench."""

    @abstractmethod
    def clients(self) -> list[Client]:
        """The clients whose failover is measured."""

    def wait_until_whole(self) -> int:
        return eventually("a leader and two followers", self.leader_if_whole)

    def pids(self) -> list[int]:
        return [node.process.pid for node in self.nodes]
