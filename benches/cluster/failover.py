"""Kills the leader again and again, and times how long each client takes to go on."""

import random
import time
from collections.abc import Iterator

from cluster import Cluster
from figures import Figure
from probe import Probe
from processes import eventually

# When its connection is closed, it still waits 30 s for the answers to its pulls. A hundred of those waits
# would take longer than all else, so it is timed only in the first kills.
SLOW_CONSUMER = "classic-go"
KILLS_FOR_SLOW_CONSUMER = 10


def wait_for_sends(probes: list[Probe], moment: float) -> list[float]:
    """Gives the time at which each resumed."""

    def wait_for(probe: Probe) -> float:
        return eventually(f"a send by {probe.client.name}", lambda: probe.first_success_after(moment)).ended

    return [wait_for(probe) for probe in probes]


def wait_for_consumers(probes: list[Probe], moment: float) -> dict[Probe, float]:
    """It fails if a message that was acknowledged never comes."""

    def wait_for(probe: Probe) -> float:
        return eventually(f"the messages of {probe.client.name}", lambda: probe.caught_up_after(moment))

    return {probe: wait_for(probe) for probe in probes if probe.client.arrivals is not None}


def start_probes(cluster: Cluster) -> list[Probe]:
    probes = [Probe(cluster.stage, client) for client in cluster.clients()]
    time.sleep(2)
    now = time.monotonic()
    wait_for_sends(probes, now)
    wait_for_consumers(probes, now)
    return probes


def measure_failover(cluster: Cluster, kills: int) -> Iterator[Figure]:
    probes = start_probes(cluster)
    for kill in range(kills):
        leader = cluster.nodes[cluster.wait_until_whole()]
        # So that the kills are not in step with the heartbeats.
        time.sleep(random.uniform(0.2, 0.7))
        killed_at = time.monotonic()
        leader.kill()
        dead_at = time.monotonic()
        # The node stays down until then, so that its return is not what helps.
        resumed = wait_for_sends(probes, dead_at)
        leader.start()
        is_patient = kill < KILLS_FOR_SLOW_CONSUMER
        awaited = [probe for probe in probes if is_patient or probe.client.name != SLOW_CONSUMER]
        caught_up = wait_for_consumers(awaited, dead_at)
        for probe, resumed_at in zip(probes, resumed, strict=True):
            probe.wait_for_sends_under_way()
            yield {
                "client": probe.client.name,
                "send_seconds": resumed_at - killed_at,
                "consume_seconds": caught_up[probe] - killed_at if probe in caught_up else None,
                "longest_wait_seconds": probe.longest_wait_since(killed_at),
                "failed": probe.failures_since(killed_at),
            }
    wait_for_consumers(probes, time.monotonic())
