"""Starts Reentry and the programs that make load, and gives their figures as rows."""

import json
import mmap
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BENCH, REENTRY = ROOT / "target/release/reentry-bench", ROOT / "target/release/reentry"
Row = dict[str, Any]
Rows = Iterator[Row]
BURST_SECONDS = 3
MADV_POPULATE_WRITE = 23
CLASSIC, GRPC = ("--classic-server", "127.0.0.1:10911"), ("--server", "127.0.0.1:8081")
AMQP, NATS = ("--amqp-server", "127.0.0.1:5672"), ("--nats-server", "127.0.0.1:4222")


def warm_memory() -> None:
    """A hypervisor may take free memory away, and writing to a file then costs ten times the CPU."""
    with mmap.mmap(-1, 4 << 30, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory.madvise(MADV_POPULATE_WRITE)


@contextmanager
def bench_running(workload: str, *flags: object) -> Iterator[list[Row]]:
    """The list is filled at the end of the block, when the workload has ended."""
    rows: list[Row] = []
    with tempfile.NamedTemporaryFile() as results:
        command = [BENCH, workload, "--runs", 1, "--json", results.name, *flags]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as running:
            yield rows
        assert running.returncode == 0, command
        rows += json.load(results)["runs"]


def bench(
    workloads: str, *flags: object, size: int = 1024, bodies: str = "json", seconds: float = BURST_SECONDS
) -> list[Row]:
    rows = []
    for workload in workloads.split():
        warm_memory()
        with bench_running(
            workload, "--size", size, "--bodies", bodies, "--seconds", seconds, *flags
        ) as runs:
            pass
        rows += [{**run, "size": size, "bodies": bodies} for run in runs]
    return rows


def peer_pid() -> int:
    return int(Path(os.environ["PEER_PID_FILE"]).read_text())


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def rate(name: str, count: float, per_second: float, cpu: float) -> Row:
    return {"name": name, "per_second": per_second, "server_cpu_us_per_message": cpu * 1e6 / count}


def java(module: str, *arguments: object) -> list[str]:
    built = ROOT / "broker/interop/java" / module / "target"
    classpath = f"{built}/classes:{(built / 'classpath').read_text()}"
    return ["java", f"-Duser.home={tempfile.gettempdir()}", "-cp", classpath, *map(str, arguments)]


def output(command: list[str]) -> str:
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@contextmanager
def serving(data: str, *flags: str) -> Iterator[tuple[int, float]]:
    """Gives the process, and the milliseconds until it was ready. It ends by SIGKILL."""
    began, command = time.perf_counter(), [str(REENTRY), "serve", "--data-dir", data, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as broker:
        try:
            assert broker.stdout and b"ready" in broker.stdout.readline()
            yield broker.pid, (time.perf_counter() - began) * 1000
        finally:
            broker.kill()
