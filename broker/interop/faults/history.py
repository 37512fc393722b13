"""What the clients of one topic did and were told, and what the broker held at the end."""

from dataclasses import dataclass, field

# The settings of every group: the seconds before each retry. The failure after the last makes a dead letter.
# One delay is over before a failover is, and the other outlasts it.
BACKOFF = (1, 4)
RETRY_LIMIT = len(BACKOFF)

# A queue and an offset.
Place = tuple[int, int]


@dataclass
class Send:
    """Each body is sent by one call, which begins when the call before it has ended."""

    body: str
    time: float
    # If it is false, the message may or may not be stored.
    acknowledged: bool = False
    place: Place | None = None


@dataclass
class Delivery:
    body: str
    # It is taken after the message has come, and before the consumer answers.
    time: float
    # How many failures the broker says that the message has had.
    failures: int
    # Some clients tell none. Nor has a classic retry one in this topic.
    place: Place | None = None
    # The consumer's answer is a failure, and not an ack.
    fails: bool = False
    # The broker has acknowledged that answer. If it is false, the answer may or may not have counted.
    confirmed: bool = False
    # For a simple consumer: when it called for the message. Its lease cannot have begun before.
    asked_at: float | None = None


def delay_after(failed: Delivery):
    return BACKOFF[min(failed.failures, RETRY_LIMIT - 1)]


@dataclass
class Stored:
    body: str
    place: Place
    id: str = ""
    # The messages with one key must be consumed in order.
    key: str | None = None


@dataclass
class DeadLetter:
    body: str
    time: float
    failures: int


@dataclass
class History:
    name: str
    # A stock RocketMQ producer sends again by itself, and the broker may then store the message twice.
    may_store_twice: bool = False
    # A classic consumer pulls by offset, and reads again from its last commit. It also retries by itself.
    by_offset: bool = False
    # The seconds for which a simple consumer has each message. The leases of other consumers do not run out.
    lease: float | None = None

    sends: list[Send] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    # When a simple consumer's calls ended without an answer.
    unanswered_calls: list[float] = field(default_factory=list)
    stored: list[Stored] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
