"""The brokers under test, behind one interface."""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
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


def captured_log():
    """What brokers have logged under `capfd`. Its own `readouterr` loses a line that comes while it reads."""
    return os.pread(2, os.fstat(2).st_size, 0).decode(errors="replace")


@contextmanager
def turn_to_start():
    """Lets one client start for each core, of all workers. Many at once miss their own timeouts."""

    def take_turn():
        for core in os.sched_getaffinity(0):
            lock = os.open(ROOT / f"target/interop/starting-{core}", os.O_CREAT)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return lock
            os.close(lock)

    lock = eventually(take_turn, 600)
    try:
        yield
    finally:
        os.close(lock)


def java(module, *options):
    target = ROOT / "broker/interop/java" / module / "target"
    classpath = f"{target}/classes:{(target / 'classpath').read_text()}"
    return [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Dfile.encoding=UTF-8",
        "-Dcom.rocketmq.remoting.client.connect.timeout=20000",
        *options,
        "-cp",
        classpath,
    ]


class Broker:
    grpc = "127.0.0.1:8081"
    namesrv = "127.0.0.1:9876"

    def __init__(self, home):
        self.home = home

    def mqadmin(self, command, *arguments):
        """Runs RocketMQ's admin tool, which says nothing in its exit status, and gives its output."""
        tool = [
            *java("classic5", f"-Duser.home={self.home}"),
            "org.apache.rocketmq.tools.command.MQAdminStartup",
        ]
        line = [*tool, command, "-n", self.namesrv, *map(str, arguments)]
        with turn_to_start():
            return subprocess.check_output(line, stderr=subprocess.STDOUT, text=True)


class Reentry(Broker):
    """A broker of the test's own. The network is ours alone, so each pytest worker has its own ports."""

    def __init__(self, home, flags):
        super().__init__(home)
        first = 20000 + 10 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
        self.grpc, self.namesrv = f"127.0.0.1:{first}", f"127.0.0.1:{first + 1}"
        ports = ["--grpc-port", first, "--namesrv-port", first + 1, "--classic-port", first + 4]
        self.classic, self.amqp, self.http = (f"127.0.0.1:{first + nth}" for nth in (4, 5, 6))
        ports += ["--amqp-port", first + 5, "--http-port", first + 6]
        self.data = home / "data"
        # Small segments keep the reserve small, and many brokers run together.
        storage = ["--data-dir", self.data, "--segment-size", "8MiB"]
        self.serve = [os.environ["BINARY_UNDER_TEST"], "serve", *map(str, storage + ports), *flags]
        # A program that runs the broker, if there is one.
        self.launcher = []
        self.start()

    def start(self):
        self.process = subprocess.Popen([*self.launcher, *self.serve], stdout=subprocess.PIPE, text=True)
        assert "ready" in self.process.stdout.readline()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def cli(self, *arguments, input=None):
        command = [self.serve[0], *map(str, arguments), "--server", self.grpc, "--json"]
        output = subprocess.run(command, check=True, input=input, stdout=subprocess.PIPE, text=True).stdout
        return [json.loads(line) for line in output.splitlines()]

    def send_all(self, topic, messages):
        """Sends them at one go, which a driver cannot. Each is a line as `dlq export` writes it."""
        self.cli("send", topic, "--json-lines", "-", input="".join(f"{json.dumps(it)}\n" for it in messages))

    def topic(self, kind="normal", queues=8):
        return self.cli("topic", "create", unique(kind), "--type", kind, "--queues", queues)[0]["name"]

    def group(self, limit=16, fifo=False, lite_of=None):
        settings = ["--max-reconsume-times", limit, f"--fifo={str(fifo).lower()}"]
        return self.cli("group", "set", unique("group"), *settings)[0]["name"]

    def groups_of(self, topic):
        return self.cli("topic", "show", topic)[0]["groups"]


class Reference(Broker):
    """Apache RocketMQ, as `scripts/peer rocketmq` has started it for all tests."""

    def stop(self):
        pass

    def restart(self):
        pid_file = Path(os.environ["PEER_PID_FILE"])
        killed = pid_file.read_text()
        os.kill(int(killed), signal.SIGKILL)
        eventually(lambda: pid_file.read_text() != killed)
        eventually(self.is_back, 120)

    def is_back(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8081)) == 0 and self.succeeds(
                9876, 105, {"topic": "broker-a"}
            )

    def succeeds(self, port, code, fields, body=b""):
        return self.request(port, code, fields, body)[0]["code"] == 0

    def groups_of(self, topic):
        return json.loads(self.request(10911, 300, {"topic": topic})[1])["groupList"]

    def request(self, port, code, fields, body=b""):
        """One classic request. A JVM for each would take more of the machine than the tests do."""
        fields = {name: str(value) for name, value in fields.items()}
        header = json.dumps({"code": code, "language": "JAVA", "version": 479, "extFields": fields}).encode()
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
            response = connection.makefile("rb")
            whole, size = struct.unpack(">II", response.read(8))
            return json.loads(response.read(size)), response.read(whole - 4 - size)

    def topic(self, kind="normal", queues=8):
        name = unique(kind)
        shape = {
            "readQueueNums": queues,
            "writeQueueNums": queues,
            "perm": 6,
            "topicFilterType": "SINGLE_TAG",
        }
        rest = {"defaultTopic": "TBW102", "order": "false", "attributes": f"+message.type={kind.upper()}"}
        assert self.succeeds(10911, 17, {"topic": name, **shape, **rest})
        eventually(lambda: self.succeeds(9876, 105, {"topic": name}))
        return name

    def group(self, limit=16, fifo=False, lite_of=None):
        config = {"groupName": unique("group"), "retryMaxTimes": limit, "consumeMessageOrderly": fifo}
        config["attributes"] = {"+lite.bind.topic": lite_of} if lite_of else {}
        assert self.succeeds(10911, 200, {}, json.dumps(config).encode())
        return config["groupName"]
