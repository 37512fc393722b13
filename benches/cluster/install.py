"""Installs and builds what the chosen rows need. It runs before the network is cut off."""

import os
import shutil
import subprocess
from pathlib import Path

from options import ROOT, Options

INTEROP = ROOT / "broker/interop"
INSTALLED = ROOT / "target/interop"
NATS = "github.com/nats-io/nats-server/v2@v2.15.3"


def run(*command: object, cwd: Path = ROOT, **variables: str) -> None:
    """The tables are to be all that is on standard output."""
    subprocess.run([str(word) for word in command], cwd=cwd, env=os.environ | variables, stdout=2, check=True)


def compile_java(project: str, *flags: str) -> None:
    run("mvn", "--batch-mode", "--quiet", "--file", INTEROP / project / "pom.xml", *flags, "compile")


def install(options: Options) -> None:
    sides = set(options.sides)
    has_clients = bool({"failover", "rolling"} & set(options.rows))
    if options.binaries is None:
        run("cargo", "build", "--locked", "--release", "--package=reentry", "--package=reentry-bench")
    if has_clients and sides & {"reentry", "rocketmq"}:
        compile_java("java", "--projects=classic5,grpc", "--also-make")
    if has_clients and "reentry" in sides:
        run("go", "build", "-o", f"{INSTALLED}/go/", "./classic", "./grpc", cwd=INTEROP / "go")
        if not shutil.which("haproxy"):
            run("apt-get", "install", "--yes", "--quiet", "haproxy")
    if sides & {"nats", "nats-sync"}:
        run("go", "install", NATS, GOBIN=str(INSTALLED / "nats"))
    if "rabbitmq" in sides and not (INSTALLED / "rabbitmq/bin/rabbitmq-server").exists():
        place = f"--prefix={INSTALLED}/rabbitmq"
        run("micromamba", "create", "--yes", "--quiet", place, "--channel=conda-forge", "rabbitmq-server=4.*")
    if "rocketmq" in sides:
        compile_java("java/peer")
