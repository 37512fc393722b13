"""One measurement's directory, and all that must be ended after it."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from options import BUILT, Options
from processes import Server


@dataclass(frozen=True)
class Stage:
    options: Options
    home: Path
    logs: Path
    cleanups: ExitStack

    def serve(self, name: str, command: Sequence[object], variables: Mapping[str, str] = {}) -> Server:
        server = Server(command, self.logs / f"{name}.log", variables)
        self.cleanups.callback(server.kill)
        return server

    def write(self, name: str, lines: Sequence[str]) -> Path:
        path = self.home / name
        path.write_text("\n".join(lines) + "\n")
        return path


@contextmanager
def staged(options: Options, name: str) -> Iterator[Stage]:
    """The logs stay until the next measurement of that name, to explain its figures."""
    logs = BUILT / "logs" / name
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as home, ExitStack() as cleanups:
        yield Stage(options, Path(home), logs, cleanups)
