"""A progress bar on a terminal, drawn by the loop itself: a drawing thread would take time from the steps."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

_Item = TypeVar("_Item")
_log = logging.getLogger(__name__)


def track(items: Sequence[_Item], description: str, announce: bool = False) -> Iterable[_Item]:
    """With `announce`, a log that cannot show the bar gets a line."""
    console = Console(stderr=True)
    stride = max(len(items) // (100 if announce else 20), 1)
    if announce and not console.is_terminal:
        _log.info("%s", description)
    with progress.Progress(console=console, auto_refresh=False, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=len(items))
        for done, item in enumerate(items):
            if done % stride == 0:
                bar.update(task, completed=done, refresh=True)
            yield item
