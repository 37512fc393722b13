"""Has a client send a message every 20 ms, and notes what became of each."""

import itertools
import threading
import time
from dataclasses import dataclass

from clients import Client, SendFailed
from options import BODY_SIZE
from processes import eventually
from stage import Stage

INTERVAL = 0.02


@dataclass(frozen=True)
class Send:
    label: str
    began: float
    ended: float
    error: str | None


class Probe:
    def __init__(self, stage: Stage, client: Client) -> None:
        self.client = client
        # In the order in which they ended.
        self.sends: list[Send] = []
        self.ending = threading.Lock()
        self.under_way: set[str] = set()
        self.has_ended = threading.Event()
        self.failures = stage.logs / f"{client.name}-failures.log"
        stage.cleanups.callback(self.has_ended.set)
        threading.Thread(target=self.keep_sending, daemon=True).start()

    def keep_sending(self) -> None:
        for label in map(str, itertools.count()):
            began = time.monotonic()
            if self.client.overlaps_sends:
                threading.Thread(target=self.send, args=[label], daemon=True).start()
            else:
                self.send(label)
            if self.has_ended.wait(began + INTERVAL - time.monotonic()):
                return

    def send(self, label: str) -> None:
        began, error = time.monotonic(), None
        self.under_way.add(label)
        try:
            self.client.send(label.ljust(BODY_SIZE))
        except SendFailed as failure:
            error = str(failure)
            self.log_failure(error, time.monotonic() - began)
        with self.ending:
            self.sends.append(Send(label, began, time.monotonic(), error))
        self.under_way.remove(label)

    def wait_for_sends_under_way(self) -> None:
        labels = self.under_way.copy()
        eventually(
            f"the sends of {self.client.name} to end", lambda: labels.isdisjoint(self.under_way.copy())
        )

    def log_failure(self, error: str, seconds: float) -> None:
        with self.failures.open("a") as log:
            print(time.strftime("%T", time.gmtime()), f"after {seconds:.3f} s: {error!r}", file=log)

    def sends_since(self, moment: float) -> list[Send]:
        """Those that had not ended by then."""
        return list(itertools.takewhile(lambda send: send.ended > moment, reversed(self.sends)))[::-1]

    def first_success_after(self, moment: float) -> Send | None:
        """A send that began earlier does not count, as its answer may have been on the way."""
        successes = (send for send in self.sends_since(moment) if send.began > moment and not send.error)
        return next(successes, None)

    def caught_up_after(self, moment: float) -> float | None:
        """When the consumer had that first success, and all that was acknowledged before it."""
        arrivals, first = self.client.arrivals, self.first_success_after(moment)
        if first is None or arrivals is None:
            return None
        labels = [send.label for send in self.sends if send.ended <= first.ended and not send.error]
        return max(arrivals[label] for label in labels) if all(it in arrivals for it in labels) else None

    def failures_since(self, moment: float) -> int:
        return sum(send.error is not None for send in self.sends_since(moment))

    def longest_wait_since(self, moment: float) -> float:
        """The wait for a success includes the failures before it."""
        longest, waiting_since = 0.0, None
        for send in self.sends_since(moment):
            waiting_since = waiting_since or send.began
            longest = max(longest, send.ended - waiting_since)
            if not send.error:
                waiting_since = None
        return longest
