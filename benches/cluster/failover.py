"""Kills the leader again and again, and times how long each client takes to go on."""

import random
import time
from collections.abc import Iterator

from cluster import Cluster
from figures import Figure
from probe import Probe
from processes import eventually


def wait_for_sends(probes: list[Probe], moment: float) -> list[float]:
    """Gives the time at which each resumed."""

    def wait_for(probe: Probe) -> float:
        return eventually(f"a send by {probe.client.name}", lambda: probe.first_success_after(moment)).ended

    return [wait_for(probe) for probe in probes]


def wait_for_consumers(probes: list[Probe], moment: float) -> list[float | None]:
    """It fails if a message that was acknowledged never comes."""

    def wait_for(probe: Probe) -> float:
        return eventually(f"the messages of {probe.client.name}", lambda: probe.caught_up_after(moment))

    return [None if probe.client.arrivals is None else wait_for(probe) for probe in probes]


def start_probes(cluster: Cluster) -> list[Probe]:
    probes = [Probe(cluster.stage, client) for client in cluster.clients()]
    time.sleep(2)
    now = time.monotonic()
    wait_for_sends(probes, now)
    wait_for_consumers(probes, now)
    return probes


def measure_failover(cluster: Cluster, kills: int) -> Iterator[Figure]:
    probes = start_probes(cluster)
    for _ in range(kills):
        leader = cluster.nodes[cluster.wait_until_whole()]
        # So that the kills are not in step with the heartbeats.
        time.sleep(random.uniform(0.2, 0.7))
        killed_at = time.monotonic()
        leader.kill()
        dead_at = time.monotonic()
        # The node stays down until then, so that its return is not what helps.
        resumed = wait_for_sends(probes, dead_at)
        leader.start()
        caught_up = wait_for_consumers(probes, dead_at)
        for probe, resumed_at, caught_up_at in zip(probes, resumed, caught_up, strict=True):
            yield {
                "client": probe.client.name,
                "send_seconds": resumed_at - killed_at,
                "consume_seconds": caught_up_at and caught_up_at - killed_at,
                "failed": probe.failures_since(killed_at),
            }
