"""What the commands print."""

import json
import sys
from typing import Any

import typer

from .._datasets.jobs.runner import JobRunner
from .._datasets.paths import AnyPath

JSON_FORMAT_VERSION = 1


def warn(message: str) -> None:
    print("warning:", *message.split(), file=sys.stderr)


def print_summary(summary: dict[str, Any]) -> None:
    for label, value in summary.items():
        if value is not None:
            typer.echo(f"{label:<14}{value}".encode(errors="backslashreplace").decode())


def print_json(report: dict[str, Any]) -> None:
    typer.echo(json.dumps({"format_version": JSON_FORMAT_VERSION} | report, indent=2, default=str))


def run_report(runner: JobRunner, saved: AnyPath | None) -> dict[str, Any]:
    """The entries that end every JSON report."""
    shards = {"shards": runner.shards, "resumed_shards": runner.resumed} if runner.output else {}
    shards |= {"shared_files": bool(runner.shared_files)} if runner.client is not None else {}
    return {
        "skipped": [each._asdict() for each in runner.skipped],
        "doubts": [each._asdict() for each in runner.doubts],
        "output": saved,
    } | shards


def run_summary(runner: JobRunner, saved: AnyPath | None) -> dict[str, Any]:
    """The lines that end every summary."""
    shards = f" ({with_plural(runner.shards, 'shard')}" + f", {runner.resumed:,} from before" * (
        runner.resumed > 0
    )
    route = "read and wrote the files" if runner.shared_files else "got all data from this process"
    return {
        "workers": None if runner.client is None else route,
        "skipped": with_plural(len(runner.skipped), "bad record") if runner.skipped else None,
        "saved": f"{saved}{shards})" if runner.output else saved,
    }


def with_plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
