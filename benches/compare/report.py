"""Writes the figures of a comparison into the manual: `report.py FILE FOLDER`."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from matplotlib import pyplot

Key = tuple[str, str, int, str, bool]
RUNS: dict[Key, list[dict[str, Any]]] = defaultdict(list)
CPU = "server_cpu_us_per_message"


def key(text: str) -> Key:
    """`side name`, and then a size, a kind of body or `sustained`, unless it is a burst of 1 KiB of JSON."""
    side, name, *more = text.split()
    size = next((int(word) for word in more if word.isdigit()), 1024)
    bodies = next((word for word in more if word in ("random", "log")), "json")
    return side, name, size, bodies, "sustained" in more


def key_of(run: dict[str, Any]) -> Key:
    return run["side"], run["name"], run.get("size", 1024), run.get("bodies", "json"), "is_sustained" in run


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


class Race(NamedTuple):
    work: str
    ours: str
    rival: str
    theirs: str

    def ratio(self) -> float:
        return figure(self.ours) / figure(self.theirs)

    def row(self) -> list[str]:
        ours, theirs = ([rate(run), cpu(run)] for run in (self.ours, self.theirs))
        return [self.work, *ours, self.rival, *theirs, f"{self.ratio():.2f}"]


def races(*rows: tuple[str, str, str, str], both: str = "", side: str = "reentry") -> list[Race]:
    """`both` has the words that the two runs of each row share."""
    return [
        Race(work, f"{side} {ours} {both}", rival, f"{theirs} {both}") for work, ours, rival, theirs in rows
    ]


def race_table(rows: list[Race]) -> str:
    return table("Work, Reentry, CPU µs, Against, Its rate, CPU µs, Ratio", [race.row() for race in rows])


OUR_CLIENT = ("Our client", "pipelined", "NATS JetStream", "nats nats")
CLASSIC = ("Classic, async", "classic", "RocketMQ", "rocketmq classic")
STOCK_GRPC = ("Stock gRPC", "unary", "RocketMQ", "rocketmq unary")
AMQP = ("AMQP, confirmed", "amqp", "RabbitMQ", "rabbitmq amqp")
HEADLINE = races(
    OUR_CLIENT,
    CLASSIC,
    STOCK_GRPC,
    AMQP,
    ("AMQP, by PerfTest", "perftest", "RabbitMQ", "rabbitmq perftest"),
    ("Log lines, oneway", "oneway log", "Kafka with lz4", "kafka oneway log"),
    both="sustained",
)
STORM = ("Retry storm, classic", "classic-storm", "RocketMQ", "rocketmq classic-storm")


def sustained() -> str:
    synced = races(
        ("Our client", "pipelined", "NATS JetStream, sync always", "nats_sync nats"), both="sustained"
    )
    return race_table(HEADLINE + synced)


def incompressible() -> str:
    return race_table(races(OUR_CLIENT, CLASSIC, STOCK_GRPC, AMQP, both="sustained random"))


def slow_disk() -> str:
    # NATS makes its system calls without the C library, so its syncs cannot be slowed.
    rows = [
        ("Our client", "pipelined", "NATS JetStream, on the fast disk", "nats nats"),
        ("Classic, async", "classic", "RocketMQ", "rocketmq_slow classic"),
        ("AMQP, confirmed", "amqp", "RabbitMQ", "rabbitmq_slow amqp"),
    ]
    return race_table(races(*rows, both="sustained", side="reentry_slow"))


def bursts() -> str:
    rows = races(
        ("Our client, random bodies", "pipelined random", "write + fdatasync", "reentry disk random"),
        ("The same, 64 KiB", "pipelined random 65536", "write + fdatasync", "reentry disk random 65536"),
        ("Our client, consume and ack", "consume", "Its sends", "reentry pipelined"),
        ("Stock gRPC", "unary", "A server that does nothing", "reentry do-nothing"),
        ("Stock gRPC, receive and ack", "receive", "Its sends", "reentry unary"),
        CLASSIC,
        ("Classic, async", "classic", "RocketMQ, SYNC_FLUSH", "rocketmq_sync classic"),
        ("Classic, oneway", "classic-oneway", "RocketMQ", "rocketmq classic-oneway"),
        ("Classic, pull", "pull", "RocketMQ", "rocketmq pull"),
        ("Java client, 64 threads", "java", "RocketMQ, SYNC_FLUSH", "rocketmq_sync java"),
        STORM,
        ("Retry storm, our client", "storm", "RocketMQ, classic", "rocketmq classic-storm"),
        ("10,000 topics in turn, for 60 s", "topics", "One topic", "reentry one-topic"),
        ("1,000 groups", "groups", "One group", "reentry consume"),
        ("5,000 connections, one busy", "quiet-connections", "One connection", "reentry classic"),
        ("5,000 connections, all busy", "connections", "One connection", "reentry classic"),
    )
    for size, name in ((128, "128 B"), (65536, "64 KiB")):
        sized = races(OUR_CLIENT, CLASSIC, AMQP, both=str(size))
        rows += [race._replace(work=f"{race.work}, {name}") for race in sized]
    return race_table(rows)


def features() -> str:
    def thousands(interface: str, feature: str, size: int) -> str:
        runs = [f"reentry {interface}-{way}-{feature} {size}" for way in ("send", "consume")]
        return " / ".join(rounded(figure(run) / 1000) for run in runs if RUNS[key(run)])

    names = {
        "plain": "None",
        "timer": "A timer",
        "transaction": "A transaction",
        "tag-filter": "A filter of tags",
        "sql-filter": "An SQL92 filter",
        "one-key": "One message group",
        "many-keys": "1,000 message groups",
        "tls": "TLS",
        "user": "A user",
    }
    rows = [
        [name, shown, *(thousands(it, feature, size) for it in ("native", "stock", "classic", "cli", "http"))]
        for size, shown in ((128, "128 B"), (16 << 10, "16 KiB"))
        for feature, name in names.items()
    ]
    return table("Feature, Size, Our client, Stock gRPC, Classic, Command line, HTTP", rows)


def others() -> str:
    def value(name: str, unit: str) -> str:
        return rounded(figure(f"reentry {name}", "value")) + unit

    def p99(of: str) -> str:
        return f"{rounded(latency(of, 1))} ms"

    floor = latency("reentry disk-single", 0) + latency("reentry do-nothing-single", 0)
    single = latency("reentry single", 0)
    at_limit = figure("reentry oneway log sustained") / figure("reentry oneway-without-limit log sustained")
    written = [
        rounded(figure(f"{side} classic-storm", "server_written_bytes_per_message"))
        for side in ("reentry", "rocketmq")
    ]
    paced = f"{p99('reentry classic-paced')}; RocketMQ with SYNC_FLUSH {p99('rocketmq_sync classic-paced')}"
    rows = [
        ["Bytes on the disk for each byte of an access log", value("footprint", "")],
        ["Rate of log lines at `max_disk`, over that without a limit", f"{at_limit:.2f}"],
        ["A send to another topic meanwhile, p99", p99("reentry bystander")],
        ["Classic sends at 20,000 a second, p99", paced],
        [
            f"One send at a time, p50 ({single:.2f} ms), over an empty call plus a sync",
            f"{single / floor:.2f}",
        ],
        ["Lateness of 10,000 retries a second while 10,000,000 timers wait, p99", p99("reentry retries")],
        ["Memory that those 10,000,000 add", value("memory-waiting", " MiB")],
        ["Memory when idle, resident", value("memory-idle", " MiB")],
        ["CPU when idle, with those timers and 10,000 topics", value("cpu-idle", "%")],
        ["Start, empty", value("start-empty", " ms")],
        ["Start after SIGKILL, with over 10 GiB", value("start-killed", " ms")],
        ["First page of 1,000,000 dead letters, p99", p99("reentry first-page")],
        ["Lookup by id among them, p99", p99("reentry find-by-id")],
        ["Redrive of them, a second", rounded(figure("reentry redrive"))],
        ["Bytes written for each message in the classic storm", "; RocketMQ ".join(written)],
    ]
    return table("What, Figure", rows)


def draw(path: Path) -> None:
    shown = [*HEADLINE, *races(STORM)][::-1]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reentry"})
    chart, axes = pyplot.subplots(figsize=(8, 3.8), layout="constrained")
    ratios = [race.ratio() for race in shown]
    colours = ["#2457d6" if ratio >= 1 else "#9aa3b2" for ratio in ratios]
    axes.bar_label(
        axes.barh([f"{race.work} / {race.rival}" for race in shown], ratios, color=colours),
        fmt="%.1f×",
        padding=3,
    )
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.set_xlabel("Reentry's rate with fsync on, over the other broker's")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    for run in map(json.loads, Path(sys.argv[1]).read_text().splitlines()):
        RUNS[key_of(run)].append(run)
    page = Path(sys.argv[2]) / "performance.md"
    text = page.read_text()
    for part in (sustained, incompressible, slow_disk, bursts, features, others):
        mark = f"<!-- {part.__name__} -->"
        text = re.sub(f"{mark}.*?<!-- end -->", f"{mark}\n{part()}\n<!-- end -->", text, flags=re.S)
    page.write_text(text)
    draw(page.with_suffix(".svg"))
