"""Steady load on Reentry, through its own client."""

import time
from dataclasses import dataclass

from options import BODY_SIZE
from reentry_cluster import ReentryCluster


@dataclass(frozen=True)
class Tally:
    at: float
    acknowledged: int
    failed: int

    def rate_since(self, earlier: "Tally") -> float:
        return (self.acknowledged - earlier.acknowledged) / (self.at - earlier.at)


class Load:
    """It sends as fast as it is answered, so whatever slows the cluster lowers its rate."""

    topic = "load"

    def __init__(self, cluster: ReentryCluster, in_flight: int) -> None:
        self.driver = cluster.our_client(self.topic)
        self.driver.call("load", topic=self.topic, size=BODY_SIZE, in_flight=in_flight)

    def throttle(self, in_flight: int) -> None:
        self.driver.call("throttle", in_flight=in_flight)

    def tally(self) -> Tally:
        counts = self.driver.call("tally")
        return Tally(time.monotonic(), counts["acknowledged"], counts["failed"])

    def rate_over(self, seconds: float) -> float:
        before = self.tally()
        time.sleep(seconds)
        return self.tally().rate_since(before)
