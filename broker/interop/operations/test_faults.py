"""A short run of `scripts/faults`, which has each kind of fault once."""

import os
import subprocess

from brokers import ROOT
from fault_kinds import FAULTS


def test_a_cluster_keeps_its_promises_through_each_kind_of_fault(tmp_path):
    # The clients can keep a debug build from the processor for longer than the usual election timeout.
    options = ["--rounds", len(FAULTS), "--seed", 1, "--election-timeout", 2, "--keep", tmp_path / "run"]
    command = [ROOT / "scripts/faults", os.environ["BINARY_UNDER_TEST"], *map(str, options)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert ended.returncode == 0, ended.stdout + ended.stderr[-20_000:]
    assert all(f"| {fault.name} | 1 |" in ended.stdout for fault in FAULTS)
