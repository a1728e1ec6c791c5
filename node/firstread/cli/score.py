"""`firstread score`."""

import json
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstread.cli.common import files_in, open_engine, printable
from firstread.errors import SettingsError
from firstread.progress import track

if TYPE_CHECKING:
    from firstread.config.settings import Settings
    from firstread.engine.engine import Engine

_SHOWN = ("status", "score", "reason", "threshold", "notes", "model", "device")


def score(arguments: Namespace) -> int:
    files = files_in(arguments.paths)
    if not files:
        raise SettingsError("there are no files to score")
    if arguments.reports:
        arguments.reports.mkdir(parents=True, exist_ok=True)
    counts: Counter[str] = Counter()
    with open_engine(
        arguments, len(files), lambda s: _with_pipeline(s, arguments.pipeline)
    ) as engine:
        width = min(60, max(len(str(file)) for file in files))
        if not arguments.json:
            print(f"{'STATUS':12}{'SCORE':7}{'FILE':{width}}  REASON")
        lines = engine.map(lambda file: _score(engine, file, arguments.reports), files)
        for line in track(lines, "Scoring", len(files)):
            counts[line["status"].replace("_", " ")] += 1
            print(json.dumps(line) if arguments.json else _row(line, width), flush=True)
        if not arguments.json:
            totals = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
            model = engine.model
            print(
                f"{totals}. Model {model.name} on {model.device}. Not for diagnosis.",
                file=sys.stderr,
            )
    return int("failed" in counts)


def _score(engine: "Engine", file: Path, folder: Path | None) -> dict[str, Any]:
    from firstread.engine.sources import FileSource

    analysis = engine.analyse(FileSource(file))
    line = {"path": str(file)} | {name: getattr(analysis.result, name) for name in _SHOWN}
    if folder and (report := analysis.report):
        line["report"] = str(folder / f"{report.uid}.dcm")
        Path(line["report"]).write_bytes(report.encode())
    return line


def _row(line: dict[str, Any], width: int) -> str:
    value = "" if line["score"] is None else f"{line['score']:.3f}"
    reason = printable(" ".join([line["reason"] + "." * bool(line["notes"]), *line["notes"]]))
    return (
        f"{line['status'].replace('_', ' '):12}{value:7}{printable(line['path']):{width}}  {reason}"
    )


def _with_pipeline(settings: "Settings", name: str | None) -> "Settings":
    from firstread.config.rules import Rule, known_pipeline

    if name is None:
        return settings
    try:
        rule = Rule(name="--pipeline", pipeline=known_pipeline(name))
    except ValueError as error:
        raise SettingsError(str(error)) from error
    return settings.model_copy(update={"rules": (rule,)})
