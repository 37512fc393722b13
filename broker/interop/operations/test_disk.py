"""The real binary on real files: retention, full disks, backups and damage."""

import base64
import fcntl
import os
import shutil
import subprocess
import zlib

import pytest
from brokers import eventually
from disks import MIB, small_disk
from wires import Grpc, Http, drain, lines, run


def taken(directory):
    """Without the reserve, and what is allocated ahead of the log's end."""
    files = [it for it in directory.iterdir() if it.name != "reserve"]
    return sum(min(it.stat().st_blocks * 512, len(it.read_bytes().rstrip(b"\0"))) for it in files)


def tool(broker, *arguments, data=None):
    command = [broker.serve[0], *map(str, arguments), "--data-dir", data or broker.data]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def noise(count):
    """Lines of 10,000 bytes that do not shrink."""
    return [base64.b64encode(os.urandom(7500)).decode() for _ in range(count)]


def state(broker):
    groups = [{**it, "members": [], "absent": 0, "topics": 0} for it in broker.cli("group", "list")]
    return groups, broker.cli("topic", "list"), broker.cli("dlq", "list", "failing")


def test_what_is_owed_outlasts_retention_and_the_disk_falls_to_about_its_size(serve):
    broker, backlog = serve("--retention", "1s"), [f"order {number}" for number in range(100)]
    Grpc(broker).receive("stopped", "orders")
    Grpc(broker).receive("later", "timed")
    run(broker, "send", "orders", "--lines", "-", input=lines(backlog))
    broker.cli("send", "timed", "timer", "--delay", "20s")
    broker.cli("send", "poison", "letter")
    Grpc(broker).kill("failing", "poison", lambda _: "no card")
    assert run(broker, "send", "logs", "--lines", "-", input=lines(noise(5000))).returncode == 0
    eventually(lambda: not broker.cli("topic", "show", "logs")[0]["messages"])
    eventually(lambda: not (broker.data / "0000000006.log").exists())
    assert [it["body"] for it in broker.cli("consume", "timed", "--count", 1)] == ["timer"]
    before = state(broker)

    broker.stop()
    assert taken(broker.data) < MIB
    for name in ("index", "checkpoint"):
        (broker.data / name).unlink()
    broker.start()
    assert state(broker) == before
    assert drain(broker, "orders", "stopped") == backlog and drain(broker, "timed", "later") == ["timer"]
    broker.cli("dlq", "redrive", "failing", "--all")
    assert drain(broker, "poison", "failing") == ["letter"]


def fill(broker):
    """Gives how many were sent, and why no more could be."""
    for sent in range(1000):
        status, answer = Http(broker).request("POST", "/topics/t/messages", b"x" * 200_000)
        if status != 200:
            return sent, str(answer)


@pytest.mark.parametrize("flags", [["--max-disk", "24MiB"], []])
def test_a_full_disk_refuses_sends_and_takes_them_again_once_they_are_consumed(serve, tmp_path, flags):
    (home := tmp_path / "disk").mkdir()
    with small_disk(home, "64m" if flags else "32m"):
        broker = serve(*flags, home=home)
        Grpc(broker).receive("slow", "t")
        sent, refusal = fill(broker)
        assert sent > 60 and "what the group slow has yet to consume of t" in refusal
        assert not flags or shutil.disk_usage(home).used <= 24 * MIB
        if not flags:
            subprocess.run(["dd", "if=/dev/zero", f"of={home}/other", "bs=4k"], capture_output=True)
        broker.restart()
        assert tool(broker, "check").returncode == 0
        assert len(drain(broker, "t", "slow")) == sent
        eventually(lambda: run(broker, "send", "t", input=b"x" * 200_000).returncode == 0)


def test_a_full_disk_is_not_logged_anew_each_time_that_it_is_measured(serve, capfd):
    broker = serve("--max-disk", "24MiB")
    Grpc(broker).receive("slow", "t")
    assert "the group slow" in fill(broker)[1]
    Grpc(broker).receive("later", "t", most=1)
    eventually(lambda: "the group later" in fill(broker)[1])
    assert capfd.readouterr().err.count("refusing sends") == 1


def test_a_backup_of_a_busy_broker_has_all_that_was_acknowledged_before_it(serve, tmp_path):
    broker, backlog = serve("--retention", "1s"), [f"order {number}" for number in range(2000)]
    Grpc(broker).receive("g", "orders")
    run(broker, "send", "orders", "--lines", "-", input=lines(backlog))
    load = f'yes {"x" * 2000} | "$0" send logs --lines - --server {broker.grpc}'
    with subprocess.Popen(["timeout", "60", "sh", "-c", load, broker.serve[0]]) as busy:
        eventually(lambda: Http(broker).ok("GET", "/overview")["stored"] > 20_000)
        copied = tool(broker, "backup", tmp_path / "copy/data")
        busy.terminate()
    assert copied.returncode == 0, copied
    broker.stop()
    assert sorted(drain(serve(home=tmp_path / "copy"), "orders", "g")) == sorted(backlog)


def test_damage_is_reported_and_not_backed_up_and_the_rest_is_salvaged(serve, tmp_path):
    broker = serve("--default-queues", "1", "--compression", "none")
    run(broker, "send", "t", "--lines", "-", input=b"first\nspoilt\nthird\n")
    broker.process.terminate()
    broker.process.wait()
    assert tool(broker, "check").stdout == "no damage in 3 messages\n"
    segment = broker.data / "0000000001.log"
    segment.write_bytes(segment.read_bytes().replace(b"spoilt", b"Spoilt"))

    checked = tool(broker, "check")
    assert checked.returncode == 1 and "0000000001.log at byte" in checked.stdout
    assert tool(broker, "backup", tmp_path / "copy").returncode == 1
    assert (
        "lost: offset 1 of queue 0 of the topic t"
        in tool(broker, "check", "--salvage", tmp_path / "new/data").stdout
    )
    assert run(serve(home=tmp_path / "new"), "consume", "t", "--count", 2).stdout == b"first\nthird\n"


def flip_bit(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def test_a_damaged_snapshot_is_logged_and_written_anew(serve, tmp_path, capfd):
    broker, backlog = serve("--retention", "1s"), [f"order {number}" for number in range(100)]
    Grpc(broker).receive("g", "orders")
    run(broker, "send", "orders", "--lines", "-", input=lines(backlog))
    run(broker, "send", "logs", "--lines", "-", input=lines(noise(100)))
    eventually(lambda: not (broker.data / "0000000001.log").exists())
    broker.stop()
    flip_bit(broker.data / "snapshot.log", -20)
    assert "snapshot.log at byte" in tool(broker, "check").stdout

    broker.start()
    assert "snapshot.log at byte" in capfd.readouterr().err
    eventually(lambda: tool(broker, "check").returncode == 0)
    assert tool(broker, "backup", tmp_path / "copy/data").returncode == 0
    broker.stop()
    assert drain(serve(home=tmp_path / "copy"), "orders", "g") == backlog


@pytest.mark.parametrize(("name", "position"), [("crt", 200), ("crt", 5), ("key", 100)])
def test_a_damaged_self_signed_certificate_is_logged_and_replaced(serve, capfd, name, position):
    (broker := serve()).stop()
    damaged = broker.data / f"self-signed.{name}"
    flip_bit(damaged, position)
    before = damaged.read_bytes()
    broker.start()
    assert "self-signed.crt or its key is damaged" in capfd.readouterr().err
    assert run(broker, "send", "t", "m", "--tls-ca", broker.data / "self-signed.crt").returncode == 0
    assert (broker.data / f"self-signed.{name}.damaged").read_bytes() == before


def test_a_broker_on_another_host_is_seen_by_its_lock_on_a_file(serve, tmp_path):
    """Of the two locks that a broker takes, NFS passes on only that one."""
    (broker := serve()).stop()
    with (broker.data / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        refused = subprocess.run(broker.serve, capture_output=True, text=True, timeout=30)
        assert refused.returncode == 1 and "in use by another broker" in refused.stderr
        assert tool(broker, "check").returncode == 0
        assert tool(broker, "backup", tmp_path / "copy").returncode == 0


def test_a_disk_without_room_for_the_lock_file_does_not_stop_a_start(serve, tmp_path):
    (home := tmp_path / "disk").mkdir()
    with small_disk(home, "64m,nr_inodes=32"):
        broker = serve(home=home)
        broker.cli("send", "t", "kept")
        broker.process.terminate()
        broker.process.wait()
        (broker.data / "lock").unlink()
        with pytest.raises(OSError, match="No space"):
            for number in range(32):
                (home / str(number)).touch()
        broker.start()
        assert run(broker, "consume", "t", "--count", 1).stdout == b"kept\n"


def test_a_backup_leaves_a_directory_that_is_not_empty_as_it_is(serve, tmp_path):
    (target := tmp_path / "documents").mkdir()
    (target / "letter").touch()
    assert "is not empty" in tool(serve(), "backup", target).stderr
    assert [it.name for it in target.iterdir()] == ["letter"]


def test_a_directory_without_a_log_is_not_called_damaged(serve):
    (broker := serve()).stop()
    for file in broker.data.iterdir():
        file.unlink()
    assert "cannot find a log in" in tool(broker, "check").stderr


def test_a_directory_of_a_newer_format_is_refused_untouched(serve):
    (broker := serve()).stop()
    with (broker.data / "0000000001.log").open("r+b") as segment:
        header = bytearray(segment.read(40))
        header[8] += 1
        segment.seek(0)
        segment.write(header + zlib.crc32(header).to_bytes(4, "little"))
    before = {it: it.read_bytes() for it in broker.data.iterdir()}
    refused = subprocess.run(broker.serve, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1 and f"format version {header[8]}" in refused.stderr
    assert {it: it.read_bytes() for it in broker.data.iterdir()} == before
