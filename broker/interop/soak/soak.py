"""Keeps a broker at max_disk under every kind of work, and checks that nothing is lost and nothing grows."""

import argparse
import os
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from brokers import Reentry
from disks import MIB, space_of, space_of_file
from flows import FLOWS, Backlog
from meters import memory

SAMPLE_EVERY = 0.25
# How long a flow waits for its next missing message, once sending has ended.
DRAINING_PATIENCE = 45
# The last third may be above the middle third by a tenth, and by this much more.
ALLOWANCES = {"memory": 4 * MIB, "directory": 0, "index": 2 * MIB}


class Sample(NamedTuple):
    memory: int
    directory: int
    index: int
    arrived: list[int]


def take_sample(broker, flows):
    directory = space_of(broker.data)
    index = space_of_file(broker.data / "index")
    return Sample(memory(broker), directory, index, [flow.arrived for flow in flows])


def keep_going(flow, stop):
    """Takes steps at the flow's rate, and then consumes what is left."""
    next_step = time.monotonic()
    while not stop.wait(next_step - time.monotonic()):
        flow.step()
        next_step = max(next_step + 1 / flow.steps_a_second, time.monotonic())
    deadline = time.monotonic() + DRAINING_PATIENCE
    while flow.missing and time.monotonic() < deadline:
        before = flow.arrived
        flow.consume()
        if flow.arrived > before:
            deadline = time.monotonic() + DRAINING_PATIENCE
        else:
            time.sleep(0.1)


def soak(broker, flows, seconds):
    """Gives the samples, and what went wrong in the flows."""
    stop, samples = threading.Event(), []
    with ThreadPoolExecutor(len(flows)) as threads:
        running = [threads.submit(keep_going, flow, stop) for flow in flows]
        try:
            end = time.monotonic() + seconds
            while time.monotonic() < end and not any(flow.done() for flow in running):
                samples.append(take_sample(broker, flows))
                time.sleep(SAMPLE_EVERY)
        finally:
            stop.set()
    ended = zip(flows, (flow.exception() for flow in running), strict=True)
    return samples, [f"{flow.name} failed: {error!r}" for flow, error in ended if error]


def judge_messages(flows, last_third):
    print("| Work | Arrived | Refused | Lost |\n|---|---|---|---|")
    for number, flow in enumerate(flows):
        print(f"| {flow.name} | {flow.arrived} | {flow.refused} | {len(flow.missing)} |")
        if flow.missing:
            yield f"{flow.name} lost acknowledged messages, such as number {min(flow.missing)}"
        if last_third[0].arrived[number] == last_third[-1].arrived[number]:
            yield f"{flow.name} had no message in the last third"
        if isinstance(flow, Backlog) and not flow.refused:
            yield "the disk was never full"


def judge_growth(middle_third, last_third):
    print("\n| Mean, MiB | Middle third | Last third |\n|---|---|---|")
    for what, allowance in ALLOWANCES.items():
        middle, last = (
            statistics.mean(getattr(it, what) for it in third) for third in (middle_third, last_third)
        )
        print(f"| {what} | {middle / MIB:.1f} | {last / MIB:.1f} |")
        if last > 1.1 * middle + allowance:
            yield f"the {what} grew from {middle / MIB:.1f} to {last / MIB:.1f} MiB"


def judge(flows, samples, max_disk):
    third = len(samples) // 3
    yield from judge_messages(flows, samples[2 * third :])
    yield from judge_growth(samples[third : 2 * third], samples[2 * third :])
    largest = max(sample.directory for sample in samples)
    print(f"\nThe directory had {largest / MIB:.1f} MiB at most, and max_disk is {max_disk} MiB.")
    if largest > max_disk * MIB:
        yield "the directory went beyond max_disk"


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("binary", help="the reentry program to run")
    parser.add_argument("--seconds", type=int, default=1800, help="default: %(default)s")
    parser.add_argument("--max-disk", type=int, default=64, metavar="MIB", help="default: %(default)s")
    options = parser.parse_args()
    if options.seconds < 10:
        parser.error("--seconds must be 10 or more")
    os.environ["BINARY_UNDER_TEST"] = options.binary

    with tempfile.TemporaryDirectory() as home:
        broker = Reentry(Path(home), ["--max-disk", f"{options.max_disk}MiB"])
        try:
            flows = [kind(broker) for kind in FLOWS]
            samples, problems = soak(broker, flows, options.seconds)
            if broker.process.poll() is not None:
                problems.insert(0, f"the broker ended with status {broker.process.returncode}")
        finally:
            broker.stop()
    problems = problems or list(judge(flows, samples, options.max_disk))
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
