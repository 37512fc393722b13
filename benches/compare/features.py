"""Times each feature through each interface, with small and with large messages."""

import base64
import os
import ssl
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from running import BENCH, REENTRY, Row, Rows, bench, serving

SIZES = (128, 16 << 10)
SECONDS = 0.5
LINES = {128: 200_000, 16 << 10: 10_000}
# A request over HTTP has a limit.
LINES_PER_REQUEST = {128: 20_000, 16 << 10: 200}
USER, SECRET = "operator", "k3WqT9zr5Lm2Xv8b"

WORKLOADS = {"pipelined": "native", "unary": "stock", "classic": "classic"}
WIRE_FEATURES = ("plain", "timer", "transaction", "tag-filter", "sql-filter", "one-key", "many-keys")
# The options of a send, and the filter of its consumer.
LINE_FEATURES: dict[str, tuple[dict[str, str], list[str]]] = {
    "plain": ({}, []),
    "timer": ({"delay": "1s"}, []),
    "tag-filter": ({"tag": "paid"}, ["--tag", "paid || refunded"]),
    "sql-filter": ({"property": "price=30"}, ["--sql", "price BETWEEN 20 AND 50"]),
    "one-key": ({"message-group": "customer"}, []),
    "tls": ({}, []),
    "user": ({}, []),
}


def row(interface: str, way: str, feature: str, size: int, per_second: float) -> Row:
    return {"name": f"{interface}-{way}-{feature}", "size": size, "per_second": per_second}


def through_protocols(size: int) -> Rows:
    for feature in WIRE_FEATURES:
        for workload, interface in WORKLOADS.items():
            if workload == "classic" and "key" in feature:
                continue
            runs = bench(workload, "--feature", feature, size=size, seconds=SECONDS)
            for way, run in zip(("send", "consume"), runs, strict=True):
                yield row(interface, way, feature, size, run["per_second"])


def seconds_of(command: list[str], lines: bytes = b"") -> float:
    began = time.perf_counter()
    environment = {**os.environ, "REENTRY_SECRET": SECRET}
    subprocess.run([REENTRY, *command], input=lines, stdout=subprocess.DEVNULL, env=environment, check=True)
    return time.perf_counter() - began


def seconds_over_http(feature: str, lines: list[bytes], size: int, certificate: Path) -> float:
    options = "".join(
        f"&{name.replace('-', '_')}={value}" for name, value in LINE_FEATURES[feature][0].items()
    )
    context = ssl.create_default_context(cafile=certificate) if feature == "tls" else None
    url = f"http{'s' if context else ''}://localhost:8082/topics/http/messages?lines{options}"
    headers = {"Authorization": "Basic " + base64.b64encode(f"{USER}:{SECRET}".encode()).decode()}
    count = LINES_PER_REQUEST[size]
    bodies = [b"".join(lines[first : first + count]) for first in range(0, len(lines), count)]
    began = time.perf_counter()
    for body in bodies:
        request = urllib.request.Request(url, body, headers if feature == "user" else {})
        urllib.request.urlopen(request, context=context).close()
    return time.perf_counter() - began


def through_lines(size: int) -> Rows:
    count = LINES[size]
    text = subprocess.check_output([BENCH, "bodies", "json", str(count), "--size", str(size)])
    for feature, (options, wanted) in LINE_FEATURES.items():
        with tempfile.TemporaryDirectory() as folder:
            config, data = Path(folder) / "reentry.toml", Path(folder) / "data"
            config.write_text(
                f'[users.{USER}]\nsecret = "{SECRET}"\nadmin = ["*"]' if feature == "user" else ""
            )
            certificate = data / "self-signed.crt"
            access = {"tls": ["--tls-ca", str(certificate)], "user": ["--user", USER]}.get(feature, [])
            with serving(str(data), "--config", str(config)):
                flags = [f"--{name}={value}" for name, value in options.items()]
                sending = seconds_of(["send", "t", "--lines", "-", *flags, *access], text)
                yield row("cli", "send", feature, size, count / sending)
                if feature == "timer":
                    time.sleep(1)
                consuming = seconds_of(
                    ["consume", "t", "--group", "g", "--count", str(count), *wanted, *access]
                )
                yield row("cli", "consume", feature, size, count / consuming)
                posting = seconds_over_http(feature, text.splitlines(keepends=True), size, certificate)
                yield row("http", "send", feature, size, count / posting)


def reentry_features() -> Rows:
    for size in SIZES:
        yield from through_protocols(size)
        yield from through_lines(size)
