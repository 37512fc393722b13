"""The brokers under test, behind one interface."""

import os
import signal
import socket
import subprocess
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"it did not happen within {seconds} s"
        time.sleep(0.05)
    return result


class Reentry:
    """A broker of the test's own, on free ports."""

    def __init__(self, directory, flags):
        self.serve = [os.environ["REENTRY_BINARY"], "serve", "--data-dir", directory, *flags]
        self.start(["--grpc-port", "0"])

    def start(self, ports):
        self.process = subprocess.Popen(self.serve + ports, stdout=subprocess.PIPE, text=True)
        ready = dict(field.split("=", 1) for field in self.process.stdout.readline().split() if "=" in field)
        self.grpc = ready["grpc"]

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start(["--grpc-port", self.grpc.split(":")[1]])

    def cli(self, *arguments):
        command = [self.serve[0], *map(str, arguments), "--server", self.grpc]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def topic(self, kind="normal", queues=8):
        name = unique(kind)
        self.cli("topic", "create", name, "--type", kind, "--queues", queues)
        return name

    def group(self, limit=16, fifo=False, lite_of=None):
        name = unique("group")
        self.cli("group", "set", name, "--max-reconsume-times", limit, f"--fifo={str(fifo).lower()}")
        return name


class Reference:
    """Apache RocketMQ, as `scripts/peer rocketmq` has started it for all tests."""

    grpc = "127.0.0.1:8081"

    def stop(self):
        pass

    def restart(self):
        pid_file = Path(os.environ["PEER_PID_FILE"])
        killed = pid_file.read_text()
        os.kill(int(killed), signal.SIGKILL)
        eventually(lambda: pid_file.read_text() != killed)
        eventually(self.is_listening, 120)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8081)) == 0

    def admin(self, command, *arguments):
        line = [ROOT / "scripts/peer", "mqadmin", command, "-c", "DefaultCluster", *map(str, arguments)]
        output = subprocess.run(line, check=True, capture_output=True, text=True)
        assert "success" in output.stdout, output

    def topic(self, kind="normal", queues=8):
        name = unique(kind)
        self.admin(
            "updateTopic", "-t", name, "-r", queues, "-w", queues, "-a", f"+message.type={kind.upper()}"
        )
        return name

    def group(self, limit=16, fifo=False, lite_of=None):
        name = unique("group")
        bound = ["--attributes", f"+lite.bind.topic={lite_of}"] if lite_of else []
        self.admin("updateSubGroup", "-g", name, "-r", limit, "-o", str(fifo).lower(), *bound)
        return name
