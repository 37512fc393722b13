"""Load from the programs of the other brokers' makers."""

import re
import subprocess
import tempfile

from running import BENCH, BURST_SECONDS, Row, cpu_seconds, java, output, rate, warm_memory

KAFKA, KAFKA_TOOLS = "127.0.0.1:9092", "org.apache.kafka.tools"
DIFFERENT_LINES = 80_000


def java_sync_sends(pid: int) -> Row:
    warm_memory()
    with subprocess.Popen(
        java("peer", "SyncSends", 10, BURST_SECONDS), stdout=subprocess.PIPE, text=True
    ) as sender:
        (_, before), (sent, after) = (
            (it[1:], cpu_seconds(pid)) for it in sender.stdout or [] if it[0] == "@"
        )
    assert sender.returncode == 0, "the broker has fewer messages than it acknowledged"
    return rate("java", int(sent), int(sent) / BURST_SECONDS, after - before)


def perftest(pid: int, seconds: int) -> Row:
    """RabbitMQ's PerfTest, with one producer and one consumer on a durable classic queue."""
    flags = ["--time", seconds, "--queue", "perftest", "--auto-delete", "false", "--flag", "persistent"]
    flags += ["--confirm", 1024, "--qos", 1024, "--multi-ack-every", 128]
    flags += ["--size", 1024, "--json-body", "--body-count", 8192]
    warm_memory()
    before = cpu_seconds(pid)
    said = output(java("perftest", "com.rabbitmq.perf.PerfTest", *flags))
    per_second = float(re.findall(r"receiving rate avg: (\d+)", said)[-1])
    return rate("perftest", per_second * seconds, per_second, cpu_seconds(pid) - before)


def kafka_log_lines(pid: int, count: int) -> Row:
    """Kafka's own benchmarks. The rate is the producer's after its first third, however far behind the
    consumer is."""
    load = ["--topic", "logs", "--num-records", count, "--warmup-records", count // 3, "--throughput", -1]
    settings = [f"bootstrap.servers={KAFKA}", "acks=0", "batch.size=262144", "linger.ms=5"]
    producing = [*load, "--producer-props", *settings, "compression.type=lz4"]
    consuming = ["--bootstrap-server", KAFKA, "--topic", "logs", "--num-records", count, "--timeout", 60_000]
    warm_memory()
    before = cpu_seconds(pid)
    with tempfile.NamedTemporaryFile() as lines:
        subprocess.run([BENCH, "bodies", "log", str(DIFFERENT_LINES)], stdout=lines, check=True)
        consumer = java("kafka", f"{KAFKA_TOOLS}.ConsumerPerformance", *consuming)
        with subprocess.Popen(consumer, stdout=subprocess.DEVNULL) as consumed:
            producer = f"{KAFKA_TOOLS}.ProducerPerformance"
            said = output(java("kafka", producer, "--payload-file", lines.name, *producing))
    assert consumed.returncode == 0
    cpu = cpu_seconds(pid) - before
    ends = output(
        java("kafka", f"{KAFKA_TOOLS}.GetOffsetShell", "--bootstrap-server", KAFKA, "--topic", "logs")
    )
    assert int(ends.rsplit(":", 1)[1]) == count, ends
    per_second = float(re.findall(r"([\d.]+) records/sec", said)[-1])
    return {**rate("oneway", count, per_second, cpu), "bodies": "log"}
