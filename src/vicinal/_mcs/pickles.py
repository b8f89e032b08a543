"""The format version of the pickles of graphs and results."""

from typing import Any

from ..errors import VicinalError

VERSION = 1


def check_version(state: dict[str, Any], what: str) -> None:
    if state["format_version"] > VERSION:
        raise VicinalError(f"this {what} was pickled by a later release; upgrade vicinal")
