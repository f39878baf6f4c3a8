"""Progress on stderr: bars with time remaining on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from scdm_dist.execution.events import (
    Event,
    Listener,
    Noted,
    Recovered,
    StageAdvanced,
    StageFinished,
    StageStarted,
)

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

SECONDS_BETWEEN_LINES = 10
RECOVERIES = {
    "worker": "A worker was lost. Its share is being redone.",
    "server": "The parameter server was lost. Going on from the last checkpoint.",
    "memory": "The GPU ran out of memory. Going on with smaller blocks.",
}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(
        "{task.description:<16}", *columns, console=Console(stderr=True), redirect_stdout=False
    ) as bars:
        yield Bars(bars)


class Lines:
    """Stages of a single piece are left out: they come and go inside others."""

    def __init__(self) -> None:
        self._totals: dict[str, int] = {}
        self._first: dict[str, tuple[float, int]] = {}
        self._said = time.monotonic()

    def __call__(self, event: Event) -> None:
        match event:
            case StageStarted(stage, total):
                self._totals[stage] = total
                self._first.pop(stage, None)
            case StageAdvanced(stage, done):
                now, total = time.monotonic(), self._totals[stage]
                began, done_then = self._first.setdefault(stage, (now, done))
                if now - self._said >= SECONDS_BETWEEN_LINES and done_then < done < total:
                    left = timedelta(seconds=round((now - began) * (total - done) / (done - done_then)))
                    say(f"{stage}: {done:,} of {total:,}, about {left} left")
                    self._said = now
            case StageFinished(stage, seconds) if self._totals[stage] > 1:
                say(f"{stage}: done in {seconds:.1f} s")
            case _:
                _say_news(event)


class Bars:
    def __init__(self, bars: "Progress") -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._done: dict[str, int] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case StageStarted(stage, total) if total > 1:
                self._tasks[stage] = self._bars.add_task(stage, total=total)
            case StageAdvanced(stage, done) if stage in self._tasks:
                self._done[stage] = done
                self._bars.update(self._tasks[stage], completed=done)
            case StageFinished(stage) if stage in self._tasks:  # training may stop before its total
                done = self._done.pop(stage, 0)
                self._bars.update(self._tasks.pop(stage), completed=done, total=done)
            case _:
                _say_news(event)


def _say_news(event: Event) -> None:
    match event:
        case Noted(text):
            say(text)
        case Recovered(cause):
            say(RECOVERIES[cause])
