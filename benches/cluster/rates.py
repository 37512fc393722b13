"""Sends to the leader as fast as it answers. reentry-bench then reads every message back."""

import json
import os
import subprocess
from collections.abc import Iterator

from cluster import Cluster
from figures import Figure
from options import BODY_SIZE
from running import warm_memory


def run_bench(cluster: Cluster, workload: str, seconds: float) -> Figure:
    stage = cluster.stage
    results = stage.home / "bench.json"
    flags = ["--runs=1", f"--size={BODY_SIZE}", f"--seconds={seconds}", f"--json={results}"]
    flags += [*cluster.aim_at_leader(), *(f"--pid={pid}" for pid in cluster.pids())]
    # What the last run has left for the kernel to write must not slow this one.
    os.sync()
    warm_memory()
    ran = subprocess.run([stage.options.bench, workload, *flags], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    sending: Figure = json.loads(results.read_text())["runs"][0]
    return sending


def measure_rates(cluster: Cluster, workload: str) -> Iterator[Figure]:
    options = cluster.stage.options
    for seconds in cluster.warm_ups:
        run_bench(cluster, workload, seconds)
    for _ in range(options.rounds):
        yield run_bench(cluster, workload, options.seconds)
