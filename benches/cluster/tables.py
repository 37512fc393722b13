"""Makes Markdown tables of the figures. What has not been measured is left out."""

from collections.abc import Sequence
from statistics import median

from figures import Figure

CLIENTS = {
    "ours": "Our client",
    "classic-java": "Classic, Java",
    "classic-go": "Classic, Go",
    "grpc-java": "Stock gRPC, Java",
    "grpc-go": "Stock gRPC, Go",
    "amqp-balanced": "AMQP, through the balancer",
    "amqp": "AMQP, with all nodes",
    "eager": "Tries again at once",
    "load": "The load, through our client",
}
SIDES = {
    "reentry": "Reentry",
    "nats": "NATS JetStream",
    "nats-sync": "NATS JetStream, sync always",
    "rabbitmq": "RabbitMQ, quorum queue",
    "rocketmq": "RocketMQ, controller",
}
# The work, our workload and client, the other side, and its workload and client.
RACES = [
    ("Our client", "pipelined", "ours", "nats", "nats", "eager"),
    ("Our client", "pipelined", "ours", "nats-sync", "nats", "eager"),
    ("Classic, async", "classic", "classic-java", "rocketmq", "classic", "classic-java"),
    ("AMQP, confirmed", "amqp", "amqp", "rabbitmq", "amqp-quorum", "amqp"),
]


def having(figures: list[Figure], **wanted: object) -> list[Figure]:
    return [figure for figure in figures if wanted.items() <= figure.items()]


def values(figures: list[Figure], field: str) -> list[float]:
    return [figure[field] for figure in figures if figure.get(field) is not None]


def table(heading: Sequence[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 100 else f"{number:.3g}"


def median_and_worst(seconds: list[float]) -> list[str]:
    return [f"{median(seconds):.2f} s", f"{max(seconds):.2f} s"] if seconds else ["", ""]


def failover_table(figures: list[Figure]) -> str:
    rows = []
    for side, side_name in SIDES.items():
        for client, client_name in CLIENTS.items():
            if not (kills := having(figures, row="failover", side=side, client=client)):
                continue
            sends = values(kills, "send_seconds")
            consumed = values(kills, "consume_seconds")
            times = median_and_worst(sends) + median_and_worst(consumed)
            if 0 < len(consumed) < len(kills):
                times[-1] += f" (of {len(consumed)})"
            times.append(median_and_worst(values(kills, "longest_wait_seconds"))[1])
            with_failures = sum(kill["failed"] > 0 for kill in kills)
            rows.append([side_name, client_name, str(len(kills)), *times, str(with_failures)])
    heading = ["Broker", "Client", "Kills", "Sends resume, median", "Worst", "Consumer resumes, median"]
    return table([*heading, "Worst", "Longest send", "Kills with failed sends"], rows)


def rolling_table(figures: list[Figure]) -> str:
    rows = []
    for client, name in CLIENTS.items():
        if not (restarts := having(figures, row="rolling", client=client)):
            continue
        failed = sum(values(restarts, "failed"))
        row = [name, str(len(restarts)), f"{sum(values(restarts, 'sends')):,}", f"{failed:,}"]
        for was_leader in (True, False):
            waits = values(having(restarts, was_leader=was_leader), "longest_wait_seconds")
            row.append(f"{max(waits) * 1000:,.0f} ms" if waits else "")
        rows.append(row)
    heading = ["Client", "Restarts", "Sends", "Failed", "Longest wait, leader restarts", "Follower restarts"]
    return table(heading, rows)


def racer(figures: list[Figure], side: str, workload: str, client: str) -> tuple[list[str], float | None]:
    """Its cells, and its rate."""
    runs = having(figures, row="rates", side=side, name=workload)
    if not (rates := values(runs, "per_second")):
        return ["", "", ""], None
    spread = f" ({rounded(min(rates) / 1000)}–{rounded(max(rates) / 1000)}k)" if len(rates) > 1 else ""
    cpu = rounded(median(values(runs, "server_cpu_us_per_message")))
    failovers = values(having(figures, row="failover", side=side, client=client), "send_seconds")
    return [rounded(median(rates)) + spread, cpu, median_and_worst(failovers)[0]], median(rates)


def rates_table(figures: list[Figure]) -> str:
    rows = []
    for work, our_workload, our_client, side, workload, client in RACES:
        our_cells, our_rate = racer(figures, "reentry", our_workload, our_client)
        cells, rate = racer(figures, side, workload, client)
        ratio = f"{our_rate / rate:.2f}" if our_rate and rate else ""
        if our_rate or rate:
            rows.append([work, *our_cells, SIDES[side], *cells, ratio])
    heading = ["Work", "Reentry", "CPU µs", "Failover", "Against", "Its rate", "CPU µs", "Failover"]
    return table([*heading, "Ratio"], rows)


def seeding_table(figures: list[Figure]) -> str:
    rows = []
    for seed in having(figures, row="seeding"):
        sent_again = f"{seed['gib_sent_again']:.1f} of {seed['gib_at_kill']:.1f} GiB"
        rows += [
            [f"Seeding {seed['gib']:.1f} GiB, until the node follows", f"{seed['seconds']:.0f} s"],
            ["From then until it serves as leader", f"{seed['seconds_more_to_lead']:.1f} s"],
            ["Segments sent again after a SIGKILL", sent_again],
            [f"Sends a second meanwhile, {seed['in_flight']} in flight", rounded(seed["rate_while_seeding"])],
        ]
        for nodes in ("three", "two"):
            usual = seed[f"rate_with_{nodes}"]
            slowdown = 1 - seed["rate_while_seeding"] / usual
            rows.append([f"Lower than with {nodes} nodes ({rounded(usual)}) by", f"{slowdown:.0%}"])
        rows.append(["Longest wait of a send", f"{seed['longest_wait_seconds'] * 1000:,.0f} ms"])
        rows.append(["Failed sends", f"{seed['failed']:,}"])
    return table(["What", "Figure"], rows)


def all_tables(figures: list[Figure]) -> str:
    tables = {
        "SIGKILL of the leader": failover_table(figures),
        "A rolling restart": rolling_table(figures),
        "Rates": rates_table(figures),
        "Seeding": seeding_table(figures),
    }
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in tables.items() if text)
