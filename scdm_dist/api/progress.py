"""Progress on stderr: bars with time remaining on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from scdm_dist.execution.events import (
    Event,
    Listener,
    Noted,
    Recovered,
    StageAdvanced,
    StageFinished,
    StageStarted,
)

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
    """A stage may be entered many times, so its time is printed once, when all work is done."""
    timings: dict[str, float] = {}
    with _bars() if sys.stderr.isatty() else nullcontext(Lines()) as display:

        def listen(event: Event) -> None:
            match event:
                case Noted(text):
                    say(text)
                case Recovered(cause):
                    say(RECOVERIES[cause])
                case StageFinished(stage, seconds):
                    timings[stage] = seconds
            display(event)

        yield listen
    if longer := [f"{stage} {seconds:.1f} s" for stage, seconds in timings.items() if seconds >= 0.05]:
        say(f"Time by stage: {', '.join(longer)}.")


class Lines:
    """Prints the current stage and its time left, at most once in `SECONDS_BETWEEN_LINES`."""

    def __init__(self) -> None:
        self._totals: dict[str, int] = {}
        """The number of pieces of each stage that is under way."""
        self._first: dict[str, tuple[float, int]] = {}
        self._said = time.monotonic()

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        match event:
            case StageStarted(stage, total):
                if not self._totals:  # inner stages come and go too often
                    self._say_if_due(now, f"{stage}: started")
                self._totals[stage] = total
                self._first.pop(stage, None)
            case StageAdvanced(stage, done):
                began, done_then = self._first.setdefault(stage, (now, done))
                if done_then < done < (total := self._totals[stage]):
                    left = timedelta(seconds=round((now - began) * (total - done) / (done - done_then)))
                    self._say_if_due(now, f"{stage}: {done:,} of {total:,}, about {left} left")
            case StageFinished(stage):
                self._totals.pop(stage, None)

    def _say_if_due(self, now: float, text: str) -> None:
        if now - self._said >= SECONDS_BETWEEN_LINES:
            say(text)
            self._said = now


@contextmanager
def _bars() -> Iterator[Listener]:
    """One bar per stage, which starts again with each pass. Stages of a single piece get none."""
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bars = progress.Progress(
        "{task.description:<16}",
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def display(event: Event) -> None:
        match event:
            case StageStarted(stage, total) if stage in tasks:
                bars.reset(tasks[stage], total=total)
            case StageStarted(stage, total) if total > 1:
                tasks[stage] = bars.add_task(stage, total=total)
            case StageAdvanced(stage, done) if stage in tasks:
                bars.update(tasks[stage], completed=done)
            case StageFinished(stage) if stage in tasks:  # training may stop before its total
                bars.update(tasks[stage], total=bars.tasks[tasks[stage]].completed)

    with bars:
        yield display
