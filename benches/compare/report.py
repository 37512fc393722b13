"""Writes the figures of a comparison into the manual: `report.py FILE FOLDER`."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib import pyplot

Key = tuple[str, str, int]
RUNS: dict[Key, list[dict[str, Any]]] = defaultdict(list)
CPU = "server_cpu_us_per_message"


def key(text: str) -> Key:
    """`side name`, and the size of a body unless that is 1 KiB."""
    side, name, *size = text.split()
    return side, name, int(size[0]) if size else 1024


def figure(of: str, field: str = "per_second") -> float:
    return float(median(run[field] for run in RUNS[key(of)]))


def latency(of: str, nth: int) -> float:
    return float(median(run["latency_ms"][nth] for run in RUNS[key(of)]))


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 100 else f"{number:.3g}"


def rate(of: str) -> str:
    rates = [run["per_second"] for run in RUNS[key(of)]]
    spread = f" ({rounded(min(rates) / 1000)}–{rounded(max(rates) / 1000)}k)" if len(rates) > 1 else ""
    return rounded(figure(of)) + spread


def cpu(of: str) -> str:
    return rounded(figure(of, CPU)) if RUNS[key(of)][0][CPU] is not None else ""


def table(heading: str, rows: list[list[str]]) -> str:
    names = heading.split(", ")
    return "\n".join("| " + " | ".join(row) + " |" for row in [names, ["---"] * len(names), *rows])


def verdict(is_met: bool, target: str) -> str:
    return target if is_met else f"**{target}, missed**"


# The work, our run, what it is held against, that run, and the ratio that we aim for.
RACES = [
    ("Our client, pipelined", "pipelined", "write + fdatasync", "reentry disk", 0.7),
    ("Our client, pipelined", "pipelined", "NATS JetStream", "nats nats", 3),
    ("Our client, pipelined", "pipelined", "RocketMQ's gRPC", "rocketmq unary", 10),
    ("Stock gRPC", "unary", "A server that does nothing", "reentry do-nothing", 0.8),
    ("Stock gRPC", "unary", "RocketMQ", "rocketmq unary", 3),
    ("Classic, async", "classic", "RocketMQ", "rocketmq classic", 3),
    ("Classic, async", "classic", "RocketMQ, SYNC_FLUSH", "rocketmq_sync classic", 0),
    ("Classic, oneway", "classic-oneway", "RocketMQ", "rocketmq classic-oneway", 3),
    ("Classic, pull", "pull", "RocketMQ", "rocketmq pull", 0),
    ("Java client, 64 threads", "java", "RocketMQ, SYNC_FLUSH", "rocketmq_sync java", 2),
    ("AMQP, confirmed", "amqp", "RabbitMQ, classic queue", "rabbitmq amqp", 5),
    ("AMQP, confirmed", "amqp", "RabbitMQ, quorum queue", "rabbitmq amqp-quorum", 0),
    ("AMQP, consume", "amqp-consume", "RabbitMQ, classic queue", "rabbitmq amqp-consume", 0),
    ("Log lines of 128 B, oneway", "oneway 128", "Kafka", "kafka oneway 128", 1),
    ("Retry storm, classic", "classic-storm", "RocketMQ", "rocketmq classic-storm", 5),
    ("Retry storm, our client", "storm", "RocketMQ, classic", "rocketmq classic-storm", 5),
    ("Our client, consume and ack", "consume", "Its sends", "reentry pipelined", 1),
    ("Stock gRPC, receive and ack", "receive", "Its sends", "reentry unary", 0.8),
    ("10,000 topics in turn", "topics", "One topic", "reentry pipelined", 0.7),
    ("1,000 groups", "groups", "One group", "reentry consume", 0.7),
    ("5,000 connections, one busy", "quiet-connections", "One connection", "reentry classic", 0.7),
    ("5,000 connections, all busy", "connections", "One connection", "reentry classic", 0.7),
]
SIZED = [
    ("Our client", "pipelined", "NATS JetStream", "nats nats"),
    ("Classic, async", "classic", "RocketMQ", "rocketmq classic"),
    ("AMQP", "amqp", "RabbitMQ, classic queue", "rabbitmq amqp"),
]
RACE_HEADING = "Work, Reentry, CPU µs, Against, Its rate, CPU µs, Ratio"


def race(work: str, ours: str, rival: str, theirs: str) -> tuple[list[str], float]:
    ours, ratio = f"reentry {ours}", figure(f"reentry {ours}") / figure(theirs)
    return [work, rate(ours), cpu(ours), rival, rate(theirs), cpu(theirs), f"{ratio:.2f}"], ratio


def rates() -> str:
    rows = [(*race(*row[:4]), row[4]) for row in RACES]
    return table(
        f"{RACE_HEADING}, Target",
        [[*row, verdict(ratio >= aim, f"{aim}") if aim else ""] for row, ratio, aim in rows],
    )


def sizes() -> str:
    sized = [(row, size, name) for size, name in ((128, "128 B"), (65536, "64 KiB")) for row in SIZED]
    return table(
        RACE_HEADING,
        [race(f"{a}, {name}", f"{b} {size}", c, f"{d} {size}")[0] for (a, b, c, d), size, name in sized],
    )


def others() -> str:
    def value(name: str) -> float:
        return figure(f"reentry {name}", "value")

    floor = latency("reentry disk-single", 0) + latency("reentry do-nothing-single", 0)
    single, written = latency("reentry single", 0), "server_written_bytes_per_message"
    below = [
        (
            f"One send at a time, p50 ({single:.2f} ms), over an empty call plus a sync",
            single / floor,
            1.3,
            "×",
        ),
        (
            "Lateness of 10,000 retries a second while 10,000,000 timers wait, p99",
            latency("reentry retries", 1),
            10,
            " ms",
        ),
        ("Memory that those 10,000,000 add", value("memory-waiting"), 32, " MiB"),
        ("Memory when idle, resident", value("memory-idle"), 20, " MiB"),
        ("CPU when idle, with those timers and 10,000 topics", value("cpu-idle"), 1, "%"),
        ("Start, empty", value("start-empty"), 100, " ms"),
        ("Start after SIGKILL, with over 10 GiB", value("start-killed"), 1000, " ms"),
        ("First page of 1,000,000 dead letters, p99", latency("reentry first-page", 1), 100, " ms"),
        ("Lookup by id among them, p99", latency("reentry find-by-id", 1), 100, " ms"),
    ]
    above = [
        ("Redrive of them, a second", figure("reentry redrive"), 100_000),
        ("Oneway lines stored a second", figure("reentry oneway 128"), 1_500_000),
    ]
    rows = [
        [what, rounded(it) + unit, verdict(it < aim, f"under {aim:,}{unit}")] for what, it, aim, unit in below
    ]
    rows += [[what, f"{it // 100 * 100:,.0f}", verdict(it >= aim, f"{aim:,}")] for what, it, aim in above]
    ours, theirs = (rounded(figure(f"{side} classic-storm", written)) for side in ("reentry", "rocketmq"))
    return table(
        "What, Figure, Target",
        [*rows, ["Bytes written for each message in the classic storm", f"{ours}; RocketMQ {theirs}", ""]],
    )


def draw(path: Path) -> None:
    shown = [RACES[nth] for nth in (1, 13, 4, 5, 9, 10, 14, 8)][::-1]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reentry"})
    chart, axes = pyplot.subplots(figsize=(8, 3.8), layout="constrained")
    ratios = [race(*row[:4])[1] for row in shown]
    colours = ["#2457d6" if ratio >= 1 else "#9aa3b2" for ratio in ratios]
    axes.bar_label(
        axes.barh([f"{row[0]} / {row[2]}" for row in shown], ratios, color=colours), fmt="%.1f×", padding=3
    )
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.set_xlabel("Reentry's rate with fsync on, over the other broker's")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    for run in map(json.loads, Path(sys.argv[1]).read_text().splitlines()):
        RUNS[run["side"], run["name"], run.get("size", 1024)].append(run)
    page = Path(sys.argv[2]) / "performance.md"
    text = page.read_text()
    for part in (rates, sizes, others):
        mark = f"<!-- {part.__name__} -->"
        text = re.sub(f"{mark}.*?<!-- end -->", f"{mark}\n{part()}\n<!-- end -->", text, flags=re.S)
    page.write_text(text)
    draw(page.with_suffix(".svg"))
