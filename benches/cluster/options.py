"""What a run is asked to do."""

import argparse
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "target/compare-cluster"
RELEASE = ROOT / "target/release"
BODY_SIZE = 1024
ROWS = ["failover", "rolling", "rates", "seeding"]
SIDES = ["reentry", "nats", "nats-sync", "rabbitmq", "rocketmq"]


@dataclass(frozen=True)
class Options:
    rows: list[str]
    sides: list[str]
    binaries: Path | None
    figures: Path
    kills: int
    peer_kills: int
    restarts: int
    rounds: int
    seconds: float
    seed_gib: float
    in_flight: int

    @property
    def reentry(self) -> Path:
        return (self.binaries or RELEASE).resolve() / "reentry"

    @property
    def bench(self) -> Path:
        return self.reentry.with_name("reentry-bench")


def parse_options() -> Options:
    parser = argparse.ArgumentParser(
        prog="scripts/compare-cluster",
        description="Measures three nodes of Reentry, and of other brokers. With no flags, it measures all.",
    )
    flag = parser.add_argument
    flag("--rows", nargs="*", choices=ROWS, default=ROWS, help="what to measure; none only prints the tables")
    flag("--sides", nargs="+", choices=SIDES, default=SIDES, help="other brokers have failover and rates")
    flag("--binaries", type=Path, help="a directory with reentry and reentry-bench, so that none is built")
    flag("--figures", type=Path, default=BUILT / "figures.jsonl", help="the file to append to")
    flag("--kills", type=int, default=100, help="of Reentry's leader (%(default)s)")
    flag("--peer-kills", type=int, default=3, help="of each other broker's leader (%(default)s)")
    flag("--restarts", type=int, default=10, help="rolling restarts of all three nodes (%(default)s)")
    flag("--rounds", type=int, default=3, help="how often each rate is measured (%(default)s)")
    flag("--seconds", type=float, default=3, help="how long each of those sends (%(default)s)")
    flag("--seed-gib", type=float, default=10, help="what the cluster holds before a seed (%(default)s)")
    flag("--in-flight", type=int, default=64, help="sends of the load in restarts and seeds (%(default)s)")
    return Options(**vars(parser.parse_args()))
