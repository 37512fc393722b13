"""With --reference the cases run on the RabbitMQ that `scripts/peer rabbitmq` has started."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
from brokers import Reentry, eventually
from harness import WAIT, Case

ONLY_REENTRY = {"test_beyond_rabbitmq.py", "test_reasons.py"}
USERS = """
[users.guest]
secret = "guest"
admin = ["*"]

[users.shop]
secret = "shop-secret"
vhosts = ["shop"]
admin = ["shop/*"]
"""


class RabbitMQ:
    amqp = "127.0.0.1:5672"

    def restart(self):
        pid_file = Path(os.environ["PEER_PID_FILE"])
        killed = pid_file.read_text()
        os.kill(int(killed), signal.SIGKILL)
        eventually(lambda: pid_file.read_text() not in ("", killed) and self.is_back())

    def is_back(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 5672)) == 0


def pytest_addoption(parser):
    parser.addoption("--reference", action="store_true", help="test RabbitMQ instead of Reentry")


def pytest_collection_modifyitems(config, items):
    if config.getoption("reference"):
        items[:] = [item for item in items if item.path.name not in ONLY_REENTRY]
        for item in items:
            for mark in item.iter_markers("differs"):
                item.add_marker(pytest.mark.xfail(reason=mark.args[0], strict=True))


@pytest.fixture
def server(request, tmp_path):
    if request.config.getoption("reference"):
        yield RabbitMQ()
        return
    (config := tmp_path / "reentry.toml").write_text(
        USERS if request.node.get_closest_marker("users") else ""
    )
    started = Reentry(tmp_path, ["--config", config])
    yield started
    started.stop()
    shutil.rmtree(started.data)


@pytest.fixture
def broker(request, server):
    # pika waits for ever on a reply that never comes, so each case gets an alarm.
    def on_alarm(_signal, _frame):
        pytest.fail("the broker stopped answering")

    patience = request.node.get_closest_marker("patience")
    previous = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, patience.args[0] if patience else 4 * WAIT, WAIT)
    try:
        case = Case(f"amqp://guest:guest@{server.amqp}/%2F")
        yield case
        case.close()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def restart(server, broker):
    """Kills the broker, starts it again, and gives `broker` new connections."""

    def restart():
        server.restart()
        broker.reconnect()

    return restart
