"""Each kind of work that can fill a real, small file system. The broker must live, start and recover."""

import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pika
import pytest
from brokers import captured_log, eventually
from disks import MIB, small_disk, space_of
from harness import Wire
from meters import metric
from wires import BROKER, Grpc, Http, amqp, b64, run

SIZE = 24 * MIB
NO_ROOM = 507
LIMITS = pytest.mark.parametrize("limit", ["max_disk", "file system"])


@pytest.fixture
def small_broker(serve, tmp_path):
    """Starts a broker with little room. Under max_disk, its directory must never pass that."""

    @contextmanager
    def start(limit="max_disk"):
        (home := tmp_path / "disk").mkdir()
        is_capped = limit == "max_disk"
        with small_disk(home, 2 * SIZE if is_capped else SIZE):
            broker = serve(*(["--max-disk", str(SIZE)] if is_capped else []), home=home)
            with watching(broker.data) as sizes:
                yield broker
            assert broker.process.poll() is None
        assert max(sizes) <= SIZE

    return start


@contextmanager
def watching(directory):
    sizes, must_end = [], threading.Event()

    def watch():
        while not must_end.wait(0.005):
            sizes.append(space_of(directory))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        must_end.set()
        watcher.join()


def noise(size):
    """One line that does not shrink."""
    return random.randbytes(size).replace(b"\n", b" ")


def publish(wire, topic, messages):
    """Gives how many were stored before the disk was full."""
    batch = {"topic": topic, "messages": messages}
    outcomes = wire.call(BROKER, "Publish", producer=random.getrandbits(63), batches=[batch])["outcomes"]
    assert all(it["refusal"]["code"] == "CODE_NO_ROOM" for it in outcomes if "refusal" in it), outcomes
    return sum(it["count"] for it in outcomes if "refusal" not in it)


def fill(broker, topic, content_of=lambda _: {}, size=20):
    wire, sent = Grpc(broker), 0
    batch = [{"content": {"body": b64(noise(size)), **content_of(number)}} for number in range(200)]
    while stored := publish(wire, topic, batch):
        sent += stored
    assert sent * (size + 500) > SIZE / 2
    return sent


def consume(broker, topic, group, count):
    command = [
        broker.serve[0],
        "consume",
        topic,
        "--group",
        group,
        "--count",
        str(count),
        "--server",
        broker.grpc,
    ]
    try:
        assert subprocess.check_output(command, timeout=90).count(b"\n") == count
    except subprocess.TimeoutExpired:
        pytest.fail(
            f"it is stuck: {broker.cli('group', 'show', group)} {Http(broker).ok('GET', '/overview')}"
        )


def write_until_full(file):
    with suppress(OSError):
        while True:
            file.write(bytes(4096))


def post(broker, topic, size=200_000):
    return Http(broker).request("POST", f"/topics/{topic}/messages", noise(size))


def takes(broker, topic):
    return post(broker, topic)[0] == 200


def fill_with_large(broker, topic):
    """Gives how many were sent, and the refusal."""
    for sent in range(1000):
        status, answer = post(broker, topic)
        if status != 200:
            assert status == NO_ROOM
            return sent, str(answer)
    raise AssertionError("the disk was never full")


@LIMITS
def test_a_backlog_of_small_messages_in_message_groups_can_be_consumed(small_broker, limit):
    with small_broker(limit) as broker:
        for group in ("first", "second"):
            Grpc(broker).receive(group, "t")
        sent = fill(broker, "t", lambda number: {"message_group": f"key-{number % 50}"})
        assert Grpc(broker).receive("first", "t", lease=1)
        broker.restart()
        for group in ("first", "second"):
            consume(broker, "t", group, sent)
        eventually(lambda: takes(broker, "t"))


def publish_until_blocked(broker, queue):
    connection, blocked, sent = amqp(broker), [], 0
    connection.add_on_connection_blocked_callback(lambda *_: blocked.append(True))
    channel = connection.channel()
    while not blocked:
        for _ in range(100):
            channel.basic_publish("", queue, noise(200))
        sent += 100
        eventually(lambda: connection.process_data_events() or blocked or stored(broker) >= sent)  # noqa: B023
    return connection


def stored(broker):
    return Http(broker).ok("GET", "/overview")["stored"]


@LIMITS
def test_an_amqp_backlog_expires_into_another_queue_as_that_is_consumed(small_broker, limit):
    with small_broker(limit) as broker:
        channel = amqp(broker).channel()
        channel.queue_declare("late", durable=True)
        expiry = {"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "late"}
        channel.queue_declare("q", durable=True, arguments=expiry)
        _blocked = publish_until_blocked(broker, "q")
        sent = stored(broker)
        broker.restart()
        consume(broker, "late", "late", sent)
        eventually(lambda: takes(broker, "t"))


@LIMITS
def test_failing_every_other_message_slows_the_group_and_loses_nothing(small_broker, limit):
    with small_broker(limit) as broker:
        wire = Grpc(broker)
        Http(broker).ok("PUT", "/groups/g", {"backoff": ["1s"], "max_reconsume_times": 1000})
        wire.receive("g", "t")
        sent, acked, failed = fill(broker, "t", size=200), 0, 0
        # It is over when the broker has slowed the group so much that a poll gives nothing.
        while messages := wire.receive("g", "t", most=1000, wait=0.5):
            handles = [it["handle"] for it in messages]
            acks = handles[(acked + failed) % 2 :: 2]
            failures = [{"handle": it, "reason": "x" * 1000} for it in handles if it not in acks]
            wire.call(BROKER, "Settle", group="g", settlement={"acks": acks, "failures": failures})
            acked, failed = acked + len(acks), failed + len(failures)
        assert failed > 100
        broker.restart()
        consume(broker, "t", "g", sent - acked)
        eventually(lambda: takes(broker, "t"))


FALLOCATE = """
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **arguments) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 2, 1, 0), /* Punching a hole still works. */
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | RESULT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        return 1;
    return execv(arguments[1], arguments + 1);
}
"""


@pytest.mark.parametrize("result", ["0", "EOPNOTSUPP"])
def test_the_reserve_holds_its_space_where_fallocate_does_nothing(small_broker, tmp_path, result):
    """The broker runs under a filter of system calls, which answers as ZFS or an old NFS does."""
    launcher = tmp_path / "launcher"
    subprocess.run(
        ["cc", f"-DRESULT={result}", "-o", launcher, "-xc", "-"], input=FALLOCATE.encode(), check=True
    )
    with small_broker("file system") as broker:
        broker.stop()
        (broker.data / "reserve").unlink()
        broker.launcher = [launcher]
        broker.start()
        Grpc(broker).receive("g", "t")
        sent, _ = fill_with_large(broker, "t")
        eventually(lambda: (broker.data / "reserve").stat().st_blocks * 512 > 4 * MIB)
        with Path(broker.home, "neighbour").open("wb", buffering=0) as neighbour:
            write_until_full(neighbour)
        broker.restart()
        consume(broker, "t", "g", sent)
        eventually(lambda: takes(broker, "t"))


def test_a_broker_that_has_lost_its_reserve_waits_for_space(small_broker, capfd):
    with small_broker("file system") as broker:
        Grpc(broker).receive("g", "t")
        sent = fill(broker, "t", lambda number: {"message_group": f"key-{number}"})
        with ThreadPoolExecutor() as threads:
            # As if a program that keeps writing had taken each part that the broker freed.
            with Path(broker.home, "neighbour").open("wb", buffering=0) as neighbour:

                def take_all():
                    os.truncate(broker.data / "reserve", 0)
                    write_until_full(neighbour)
                    return "the reserve is used up" in captured_log()

                take_all()
                consuming = threads.submit(consume, broker, "t", "g", sent)
                eventually(take_all)
            assert Http(broker).request("GET", "/healthz")[0] == 200
            Path(broker.home, "neighbour").unlink()
            consuming.result()
        eventually(lambda: takes(broker, "t"))


def test_publishers_of_large_messages_stay_blocked_and_hold_little_memory(serve):
    broker = serve("--max-disk", "32MiB", "--max-buffer-memory", "32MiB")
    amqp(broker).channel().queue_declare("q", durable=True)
    fill_with_large(broker, "q")
    publishers = [Wire(pika.URLParameters(f"amqp://{broker.amqp}")) for _ in range(20)]
    for wire in publishers:
        wire.send(pika.spec.Basic.Publish(routing_key="q"))
        wire.sock.sendall(pika.frame.Header(1, 4 * MIB, pika.BasicProperties()).marshal())
    eventually(lambda: metric(broker, 'refusals_total.*"BLOCKED"') == len(publishers))
    assert metric(broker, "buffer_bytes") < MIB and takes(broker, "other")


def test_two_large_acks_in_quick_succession_free_their_space(small_broker):
    with small_broker() as broker:
        wire = Grpc(broker)
        wire.receive("stopped", "backlog")
        wire.receive("g", "t")
        handles = []
        for _ in range(40):
            assert takes(broker, "t")
            handles += [it["handle"] for it in wire.receive("g", "t", lease=600)]
        fill_with_large(broker, "backlog")
        for acks in (handles[:1], handles[1:]):
            wire.call(BROKER, "Settle", group="g", settlement={"acks": acks})
            time.sleep(0.15)
        # Reading a figure logs no record, which would wake the sweep.
        eventually(lambda: Http(broker).ok("GET", "/topics/t")["messages"] == 0)
        eventually(lambda: takes(broker, "backlog"))


@pytest.mark.parametrize("was_read", [False, True])
def test_one_topic_cannot_starve_the_rest_and_the_refusal_names_the_cure(small_broker, was_read):
    with small_broker() as broker:
        if was_read:
            Grpc(broker).receive("old", "logs")
        _, refusal = fill_with_large(broker, "logs")
        Grpc(broker).receive("g", "orders")
        for _ in range(100):
            assert post(broker, "orders", 50_000)[0] == 200
            consume(broker, "orders", "g", 1)
        command = refusal.split("`")[1].split()
        assert command[1:3] == (["group", "unsubscribe"] if was_read else ["topic", "create"])
        assert run(broker, *command[1:], *(["--yes"] if was_read else [])).returncode == 0
        if was_read:
            broker.cli("topic", "create", "logs", "--max-size", "1MiB")
        eventually(lambda: takes(broker, "logs"))


def test_rejected_amqp_messages_make_way_and_temporary_queues_leave_nothing(small_broker):
    with small_broker() as broker:
        channel = amqp(broker).channel()
        channel.confirm_delivery()
        queue = channel.queue_declare("", exclusive=True).method.queue
        for _ in range(3 * SIZE // 200_000):
            channel.basic_publish("", queue, os.urandom(200_000), pika.BasicProperties(delivery_mode=2))
            channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=False)
        assert broker.cli("topic", "list", "--search", "%DLQ%")
        channel.connection.close()
        eventually(lambda: not broker.cli("topic", "list", "--search", "%DLQ%"))


def test_the_outcomes_of_timers_make_way_for_sends(small_broker):
    with small_broker() as broker:
        Grpc(broker).receive("g", "t")
        # Together they take several times the room that there is.
        for _ in range(15):
            sent = run(broker, "send", "t", "--lines", "-", "--delay", "10ms", input=b"m\n" * 10_000)
            assert sent.returncode == 0, sent.stderr
            consume(broker, "t", "g", 10_000)
