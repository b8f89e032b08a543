"""What the commands print."""

import json
import sys
from pathlib import Path
from typing import Any

import typer

from .._datasets.running import Run

JSON_FORMAT_VERSION = 1


def warn(message: str) -> None:
    print("warning:", *message.split(), file=sys.stderr)


def print_summary(summary: dict[str, Any]) -> None:
    for label, value in summary.items():
        if value is not None:
            typer.echo(f"{label:<14}{value}".encode(errors="backslashreplace").decode())


def print_json(report: dict[str, Any]) -> None:
    typer.echo(json.dumps({"format_version": JSON_FORMAT_VERSION} | report, indent=2, default=str))


def run_report(run: Run, saved: Path | None) -> dict[str, Any]:
    """The end of a JSON report."""
    shards = {"shards": run.shards, "resumed_shards": run.resumed} if run.output else {}
    return {"skipped": [each._asdict() for each in run.skipped], "output": saved} | shards


def run_summary(run: Run, saved: Path | None) -> dict[str, Any]:
    """The end of a summary."""
    shards = f" ({counted(run.shards, 'shard')}" + f", {run.resumed:,} from before" * (
        run.resumed > 0
    )
    return {
        "skipped": counted(len(run.skipped), "bad record") if run.skipped else None,
        "saved": f"{saved}{shards})" if run.output else saved,
    }


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
