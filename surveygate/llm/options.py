"""The command-line options that control generation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

MAX_CONCURRENCY = 1000
DEFAULT_DEADLINE_MINUTES = 60.0
BATCH_DEADLINE_MINUTES = 25 * 60.0  # a batch can take 24 hours


@dataclass(frozen=True)
class RunOptions:
    environment: Mapping[str, str] = field(repr=False)
    concurrency: int | None = None
    batch: bool = False
    fresh: bool = False
    full: bool = False
    deadline: float | None = None  # minutes
    command: str | None = None
    explain: bool = True
    is_public: bool = False  # anyone can read the reports and the cache
    may_run_application: bool = True

    @property
    def deadline_minutes(self) -> float:
        return self.deadline or (BATCH_DEADLINE_MINUTES if self.batch else DEFAULT_DEADLINE_MINUTES)


def get_cache_directory(environment: Mapping[str, str]) -> Path:
    default_directory = Path(environment.get("XDG_CACHE_HOME") or "~/.cache") / "surveygate"
    return Path(environment.get("SURVEYGATE_CACHE_DIR") or default_directory).expanduser().absolute()
