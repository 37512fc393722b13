"""The file of results, which has one JSON object a line."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Figure = dict[str, Any]


def append_figures(path: Path, row: str, side: str, figures: Iterable[Figure]) -> None:
    """Each is written as it comes, so a run that fails keeps what it has measured."""
    began = datetime.now(UTC).isoformat(timespec="seconds")
    with path.open("a", buffering=1) as file:
        for figure in figures:
            print(json.dumps({"row": row, "side": side, "began": began, **figure}), file=file)


def latest_figures(path: Path) -> list[Figure]:
    """A row that was measured again for a side replaces the earlier figures."""
    figures = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    latest = {(figure["row"], figure["side"]): figure["began"] for figure in figures}
    return [figure for figure in figures if figure["began"] == latest[figure["row"], figure["side"]]]
