import os
import shutil
import subprocess

import pytest
from brokers import Reentry, eventually
from cluster import BINARY, Node


@pytest.fixture
def serve(tmp_path):
    """Starts a broker with these flags and this configuration, and kills it after the test."""
    started = []

    def serve(*flags, config="", home=tmp_path):
        (path := tmp_path / "reentry.toml").write_text(config)
        started.append(Reentry(home, ["--config", path, *flags]))
        return started[-1]

    yield serve
    for broker in started:
        broker.stop()
        shutil.rmtree(broker.data, ignore_errors=True)


@pytest.fixture
def nodes(tmp_path):
    """The first one leads."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    hosts = [f"127.1.{worker}.{number}" for number in (1, 2, 3)]
    subprocess.run([BINARY, "cluster", "key", tmp_path / "cluster.key"], check=True)
    started = []
    try:
        started.extend(Node(tmp_path, host, hosts) for host in hosts)
        started[0].cli("cluster", "init")
        eventually(lambda: started[0].roles() == ["leader", "follower", "follower"])
        started[0].cli("topic", "create", "t", "--queues", "2")
        yield started
    finally:
        for node in started:
            node.kill()
            shutil.rmtree(node.data)
