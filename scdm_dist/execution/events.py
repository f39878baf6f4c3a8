"""What a run tells progress bars, MLflow and Prometheus. Listeners must return at once."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class StageStarted:
    stage: str
    total: int


@dataclass(frozen=True)
class StageAdvanced:
    stage: str
    done: int


@dataclass(frozen=True)
class StageFinished:
    """A pass of the stage is over. `seconds` adds up all of its passes so far."""

    stage: str
    seconds: float


@dataclass(frozen=True)
class Measured:
    """Values at one outer step: `train_loss`, `validation_loss`, `tasks`."""

    step: int
    values: dict[str, float]


@dataclass(frozen=True)
class Noted:
    text: str


@dataclass(frozen=True)
class Recovered:
    """Work went on after a loss. `cause` is `worker`, `server` or `memory`."""

    cause: str


Event = StageStarted | StageAdvanced | StageFinished | Measured | Noted | Recovered
Listener = Callable[[Event], None]
