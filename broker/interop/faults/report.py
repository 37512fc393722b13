"""Prints what a run did, and the story of each message that has broken a rule."""

import json
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime

from checker import by_body, violations

# For each check of each flow. The saved history has the rest.
MOST_STORIES = 5


def clock(seconds):
    """As the nodes' logs have it."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%H:%M:%S.%f")[:-3]


def counts_of(history):
    sends, deliveries = history.sends, history.deliveries
    return {
        "Acknowledged sends": sum(send.acknowledged for send in sends),
        "Other sends": sum(not send.acknowledged for send in sends),
        "Stored twice": len(history.stored) - len(by_body(history.stored)),
        "Deliveries": len(deliveries),
        "Acks": sum(not it.fails for it in deliveries),
        "Acknowledged acks": sum(it.confirmed and not it.fails for it in deliveries),
        "Retries": sum(it.failures > 0 for it in deliveries),
        "Dead letters": len(history.dead_letters),
    }


def print_table(headings, rows):
    print()
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")


def print_counts(histories, faults):
    print_table(["Fault", "Rounds"], sorted(Counter(faults).items()))
    counts = {history.name: counts_of(history) for history in histories}
    headings = list(counts_of(histories[0]))
    counts["all"] = {heading: sum(row[heading] for row in counts.values()) for heading in headings}
    print_table(["Flow", *headings], [[name, *row.values()] for name, row in counts.items()])


def story_of(history, body, cluster):
    for send in by_body(history.sends)[body]:
        yield f"{clock(send.time)} sent, acknowledged: {send.acknowledged}, at {send.place}"
    for it in by_body(history.deliveries)[body]:
        answer = f"{'failed' if it.fails else 'acked'}, acknowledged: {it.confirmed}"
        yield f"{clock(it.time)} delivered with {it.failures} failures, at {it.place}; {answer}"
    for id in {copy.id for copy in by_body(history.stored)[body]}:
        for life in cluster.ask("message", "trace", id, "--topic", history.name):
            yield f"the broker's trace at {life['queue'], life['offset']}: {json.dumps(life['groups'])}"


def problems_in(history, cluster):
    told = Counter()
    for check, (body, what) in violations(history):
        told[check] += 1
        story = story_of(history, body, cluster) if told[check] <= MOST_STORIES else []
        yield "\n    ".join([f"{check}: {body} of {history.name} {what}", *story])


def save(history, folder):
    (folder / f"{history.name}.json").write_text(json.dumps(asdict(history)))
