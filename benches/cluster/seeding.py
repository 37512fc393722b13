"""Gives a node an empty directory under load, and kills it when half of its seed has come."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from figures import Figure
from load import Load
from options import BODY_SIZE
from probe import Probe
from processes import eventually
from reentry_cluster import CLUSTER_ADDRESSES, ReentryCluster

GIB = 1 << 30
FILLING_IN_FLIGHT = 4096
BASELINE_SECONDS = 8
PATIENCE = 1200
SEGMENTS, WHOLE_SEGMENTS_OF_SEED = "[0-9]*.log", "[0-9]*.log.seed"
# Three copies, and room for what the load adds meanwhile.
DISK_FOR_EACH_BYTE = 6


def segments_in(directory: Path, pattern: str) -> dict[str, os.stat_result]:
    """The files by the numbers of their segments."""
    segments = {}
    for file in directory.glob(pattern):
        with suppress(FileNotFoundError):
            segments[file.name.split(".")[0]] = file.stat()
    return segments


def size_of(segments: Iterable[os.stat_result]) -> int:
    return sum(segment.st_size for segment in segments)


def measure_seeding(cluster: ReentryCluster) -> Iterator[Figure]:
    stage, options = cluster.stage, cluster.stage.options
    size = options.seed_gib * GIB
    needed = size * DISK_FOR_EACH_BYTE
    assert shutil.disk_usage(stage.home).free > needed, f"this needs {needed / GIB:.0f} GiB of disk"

    load = Load(cluster, FILLING_IN_FLIGHT)
    eventually("the cluster to fill", lambda: load.tally().acknowledged * BODY_SIZE >= size, PATIENCE)
    load.throttle(options.in_flight)
    probe = Probe(stage, cluster.our_client("ours"))
    rate_with_three = load.rate_over(BASELINE_SECONDS)

    # Both clients dial the first node, and are not to lose their connections with the kills.
    leader = cluster.wait_until_whole()
    number = 1 if leader == 2 else 2
    node, data = cluster.nodes[number], cluster.data_of(number)
    node.kill()
    shutil.rmtree(data)
    os.sync()
    rate_with_two = load.rate_over(BASELINE_SECONDS)

    held = size_of(segments_in(cluster.data_of(leader), SEGMENTS).values())
    before = load.tally()
    node.start()
    eventually(
        "half of the seed",
        lambda: size_of(segments_in(data, WHOLE_SEGMENTS_OF_SEED).values()) >= held / 2,
        PATIENCE,
    )
    node.kill()
    had = segments_in(data, WHOLE_SEGMENTS_OF_SEED)
    node.start()
    # Asking for the status starts a process, and that is not to count as the cost of the seed.
    eventually("the seed to be installed", lambda: bool(segments_in(data, SEGMENTS)), PATIENCE)
    eventually("the seeded node to follow", cluster.leader_if_whole, PATIENCE)
    after = load.tally()
    # The time of a file's last write outlasts its renaming.
    has = segments_in(data, SEGMENTS)
    sent_again = [has[it] for it in had.keys() & has.keys() if has[it].st_mtime_ns != had[it].st_mtime_ns]
    longest_wait = probe.longest_wait_since(before.at)
    failed = after.failed - before.failed + probe.failures_since(before.at)

    # The proof of a whole copy is that the node can lead, with every message.
    cluster.command("cluster", "transfer", CLUSTER_ADDRESSES[number])
    stored = eventually("the seeded node to serve", lambda: cluster.stored_in(load.topic), PATIENCE)
    assert stored >= after.acknowledged, f"it has {stored} of {after.acknowledged} messages"
    yield {
        "gib": held / GIB,
        "seconds": after.at - before.at,
        "seconds_more_to_lead": time.monotonic() - after.at,
        "gib_at_kill": size_of(had.values()) / GIB,
        "gib_sent_again": size_of(sent_again) / GIB,
        "in_flight": options.in_flight,
        "rate_with_three": rate_with_three,
        "rate_with_two": rate_with_two,
        "rate_while_seeding": after.rate_since(before),
        "longest_wait_seconds": longest_wait,
        "failed": failed,
    }
