"""Restarts each node in turn under load, and notes what the producers feel of it."""

import time
from collections.abc import Iterator

from failover import start_probes, wait_for_sends
from figures import Figure
from load import Load
from reentry_cluster import ReentryCluster


def turns(cluster: ReentryCluster) -> Iterator[int]:
    """The leader comes last. In any other order, the lead might pass each time to the node that is next."""
    for _ in range(cluster.stage.options.restarts):
        leader = cluster.wait_until_whole()
        yield from (number for number in range(len(cluster.nodes)) if number != leader)
        yield leader


def measure_rolling(cluster: ReentryCluster) -> Iterator[Figure]:
    options = cluster.stage.options
    probes, load = start_probes(cluster), Load(cluster, options.in_flight)
    time.sleep(1)
    for number in turns(cluster):
        node, was_leader = cluster.nodes[number], number == cluster.wait_until_whole()
        before = load.tally()
        node.terminate()
        node.start()
        # A node is back sooner than the balancer may notice that it was gone.
        time.sleep(1)
        cluster.wait_until_whole()
        wait_for_sends(probes, time.monotonic())
        after = load.tally()
        for probe in probes:
            probe.wait_for_sends_under_way()
            yield {
                "client": probe.client.name,
                "was_leader": was_leader,
                "sends": len(probe.sends_since(before.at)),
                "failed": probe.failures_since(before.at),
                "longest_wait_seconds": probe.longest_wait_since(before.at),
            }
        failed = after.failed - before.failed
        sends = after.acknowledged - before.acknowledged + failed
        yield {"client": "load", "was_leader": was_leader, "sends": sends, "failed": failed}
