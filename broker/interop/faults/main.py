"""Kills, pauses and parts the nodes of a real cluster under load, and checks what the clients were told."""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import report
from fault_kinds import FAULTS, shuffled_for_ever
from load import Load
from network import Network
from nodes import Cluster, Stuck

# How long a fault lasts in seconds, and the weight of each range. A short one may end within the election.
# After a long one, the balancer and the clients have given the node up.
DURATIONS = {(0.1, 1): 3, (1, 2): 6, (3, 5): 1}
# Work that runs undisturbed before each fault, in seconds.
CALM = (0.1, 0.5)


def run_round(number, fault, cluster, load, chance):
    # Each round draws the same numbers, whatever happens in it.
    chance = random.Random(chance.random())
    time.sleep(chance.uniform(*CALM))
    leader = cluster.wait_until_whole()
    follower = chance.choice(cluster.others(leader))
    node = leader if fault.hits_leader else follower
    [(shortest, longest)] = chance.choices(list(DURATIONS), list(DURATIONS.values()))
    duration = chance.uniform(shortest, longest)

    began = report.clock(time.time())
    try:
        with fault.cause(cluster, node, chance):
            time.sleep(duration)
            # The first of each kind lasts until it has had its effect, however slow the machine is.
            if fault.leaves_a_majority and (number <= len(FAULTS) or duration > 4 * cluster.election_timeout):
                others = cluster.others(node)
                cluster.wait_until(
                    "another node leads", lambda: any(it.metrics().get("leader") for it in others)
                )
    finally:
        print(
            f"{began} to {report.clock(time.time())} round {number}: {fault.name} ({node.name})", flush=True
        )
    cluster.wait_until_whole()
    load.wait_for_sends()


@contextmanager
def noting_if_stuck(problems):
    try:
        yield
    except Stuck as stuck:
        problems.append(str(stuck))


def run(options, home):
    """Gives what went wrong."""
    chance, problems, faults = random.Random(options.seed), [], []
    cluster = Cluster(options.binary, Network(), home, options.election_timeout)
    load = Load(cluster, options.seed)
    histories = [flow.history for flow in load.flows]
    with noting_if_stuck(problems), ExitStack() as at_end:
        at_end.callback(lambda: [report.save(history, home) for history in histories])
        at_end.callback(cluster.stop)
        at_end.callback(load.stop)
        cluster.start()
        load.start()
        for number, fault in enumerate(itertools.islice(shuffled_for_ever(chance), options.rounds), 1):
            run_round(number, fault, cluster, load, chance)
            faults.append(fault.name)
        # If a message never comes, the checks say which.
        with noting_if_stuck(problems):
            load.drain()
        load.stop()
        for flow in load.flows:
            flow.read_what_is_left()
        report.print_counts(histories, faults)
        for history in histories:
            problems.extend(report.problems_in(history, cluster))
    return [*problems, *cluster.panics()]


def parse_options():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("binary", type=Path, help="the reentry program to run")
    parser.add_argument("--rounds", type=int, default=200, help="one fault in each; default: %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument(
        "--election-timeout", type=float, default=0.5, metavar="SECONDS", help="default: %(default)s"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="a new folder for logs and histories, also of a good run"
    )
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not a file")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    options.binary = options.binary.resolve()
    return options


def main():
    options = parse_options()
    home = options.keep.resolve() if options.keep else Path(tempfile.mkdtemp(prefix="reentry-faults-"))
    home.mkdir(parents=True, exist_ok=True)
    print(f"The seed is {options.seed}. Logs and histories are in {home}.", flush=True)
    if problems := run(options, home):
        sys.exit("\n".join(["", *problems, f"\nProblems: {len(problems)}. See {home}."]))
    print("\nNo check has found anything.")
    if not options.keep:
        shutil.rmtree(home)


if __name__ == "__main__":
    main()
