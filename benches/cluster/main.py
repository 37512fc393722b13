"""Measures the rows that were asked for, and prints the tables. `scripts/compare-cluster` runs it."""

import itertools
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator

from cluster import Cluster
from failover import measure_failover
from figures import Figure, append_figures, latest_figures
from install import install
from nats_cluster import NatsCluster, SyncingNatsCluster
from options import ROOT, Options, parse_options
from rabbitmq_cluster import RabbitMqCluster
from rates import measure_rates
from reentry_cluster import ReentryCluster
from rocketmq_cluster import RocketMqCluster
from rolling import measure_rolling
from seeding import measure_seeding
from stage import staged
from tables import all_tables

CLUSTERS: dict[str, type[Cluster]] = {
    "reentry": ReentryCluster,
    "nats": NatsCluster,
    "nats-sync": SyncingNatsCluster,
    "rabbitmq": RabbitMqCluster,
    "rocketmq": RocketMqCluster,
}
ROWS_OF_REENTRY_ALONE: dict[str, Callable[[ReentryCluster], Iterator[Figure]]] = {
    "rolling": measure_rolling,
    "seeding": measure_seeding,
}


def measure(options: Options, row: str, side: str) -> Iterator[Figure]:
    """Each measurement has a new cluster."""
    if row == "rates":
        for workload in CLUSTERS[side].workloads:
            with staged(options, f"rates-{side}-{workload}") as stage:
                yield from measure_rates(CLUSTERS[side](stage), workload)
        return
    with staged(options, f"{row}-{side}") as stage:
        cluster = CLUSTERS[side](stage)
        cluster.wait_until_whole()
        if row == "failover":
            yield from measure_failover(cluster, options.kills if side == "reentry" else options.peer_kills)
        else:
            assert isinstance(cluster, ReentryCluster)
            yield from ROWS_OF_REENTRY_ALONE[row](cluster)


def main() -> None:
    options, failures = parse_options(), []
    if options.rows and "IN_ISOLATED_NETWORK" not in os.environ:
        install(options)
        isolated = str(ROOT / "scripts/isolated")
        os.execv(isolated, [isolated, sys.executable, *sys.argv])
    # So that the servers are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for row, side in itertools.product(options.rows, options.sides):
        if side != "reentry" and row in ROWS_OF_REENTRY_ALONE:
            continue
        began = time.monotonic()
        try:
            append_figures(options.figures, row, side, measure(options, row, side))
        except Exception:
            traceback.print_exc()
            failures.append(f"{row} of {side}")
        print(f"{row} of {side} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(all_tables(latest_figures(options.figures)))
    if failures:
        sys.exit(f"These failed, and their figures are not complete: {', '.join(failures)}")


if __name__ == "__main__":
    main()
