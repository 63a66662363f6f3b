"""The config, as frozen dataclasses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from surveygate.llm.request import TokenPrice
from surveygate.metrics.faults.catalog import FaultType, list_fault_types
from surveygate.metrics.slices import SliceSettings
from surveygate.surveys.settings import CustomFeature, SurveyMapping

DEFAULT_CONFIG_PATH = "surveygate.toml"


@dataclass(frozen=True)
class JudgeConfig:
    """The `[judge]` table."""

    model: str
    params: Mapping[str, Any] = field(default_factory=dict)
    rules: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rules:
    """The settings that decide a verdict: `[gate]`, `[features]`, `[slices]`, `[judge]` and `[prices]`."""

    psi_threshold: float = 0.2
    fault_threshold: float = 0.05
    max_drifted: int = 0
    false_alarm_rate: float = 0.01
    max_prompts: int = 200
    max_cost: float = 5.0
    max_cost_increase: float = 0.5
    max_latency_increase: float | None = None
    method: Literal["calibrated", "paper"] = "calibrated"
    ignore: tuple[str, ...] = ()
    quote: bool | Literal["auto"] = "auto"
    send_personal_data: bool = False
    explain: bool = True
    thresholds: Mapping[str, float] = field(default_factory=dict)
    features: tuple[CustomFeature, ...] = ()
    slices: SliceSettings = field(default_factory=SliceSettings)
    judge: JudgeConfig | None = None
    prices: Mapping[str, TokenPrice] = field(default_factory=dict)  # by "provider/name"
    mapped_keys: tuple[str, ...] = ()  # the optional keys of `[survey]` that are set, which enable metrics

    @property
    def fault_types(self) -> tuple[FaultType, ...]:
        return list_fault_types(self.judge.rules if self.judge else None, self.mapped_keys)

    @property
    def uses_raw_psi(self) -> bool:
        return self.method == "paper"

    def get_threshold(self, feature_name: str) -> float:
        return self.thresholds.get(feature_name, self.psi_threshold)

    def to_dict(self) -> dict[str, Any]:
        """Serialize for the fingerprint in a commit status. Every field must be included."""
        judge = self.judge
        return {
            "psi_threshold": self.psi_threshold,
            "fault_threshold": self.fault_threshold,
            "max_drifted": self.max_drifted,
            "false_alarm_rate": self.false_alarm_rate,
            "max_prompts": self.max_prompts,
            "max_cost": self.max_cost,
            "max_cost_increase": self.max_cost_increase,
            "max_latency_increase": self.max_latency_increase,
            "method": self.method,
            "ignore": list(self.ignore),
            "quote": self.quote,
            "send_personal_data": self.send_personal_data,
            "explain": self.explain,
            "thresholds": dict(self.thresholds),
            "features": [
                {"name": feature.name, "jmespath": feature.jmespath, "regex": feature.regex}
                for feature in self.features
            ],
            "slices": {"columns": self.slices.columns, "patterns": dict(self.slices.patterns)},
            "judge": judge and {"model": judge.model, "params": dict(judge.params), "rules": dict(judge.rules)},
            "prices": {model: {"input": price.input, "output": price.output} for model, price in self.prices.items()},
            **({"mapped_keys": list(self.mapped_keys)} if self.mapped_keys else {}),
        }


@dataclass(frozen=True)
class MeanRange:
    """The inclusive bounds that an `[[expect]]` entry sets on head's mean of the feature `name`."""

    name: str
    minimum: float | None = None
    maximum: float | None = None

    def to_dict(self) -> dict[str, float]:
        return {key: value for key, value in (("min", self.minimum), ("max", self.maximum)) if value is not None}


@dataclass(frozen=True)
class Expectation:
    """One `[[expect]]` entry."""

    why: str
    up: tuple[str, ...] = ()
    down: tuple[str, ...] = ()
    may_move: tuple[str, ...] = ()
    new_baseline: bool = False
    change: str | None = None
    faults: tuple[str, ...] = ()
    mean: tuple[MeanRange, ...] = ()  # required results; they accept nothing

    def to_dict(self) -> dict[str, Any]:
        """Serialize for the cache and for fingerprints. The keys are a stored format."""
        return {
            "why": self.why,
            "up": list(self.up),
            "down": list(self.down),
            "may_move": list(self.may_move),
            "new_baseline": self.new_baseline,
            "change": self.change,
            "faults": list(self.faults),
            **({"mean": {bounds.name: bounds.to_dict() for bounds in self.mean}} if self.mean else {}),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Deserialize the output of `to_dict`, or a validated `[[expect]]` table. Only `why` is required."""
        return cls(
            why=data["why"],
            up=tuple(data.get("up", ())),
            down=tuple(data.get("down", ())),
            may_move=tuple(data.get("may_move", ())),
            new_baseline=data.get("new_baseline", False),
            change=data.get("change"),
            faults=tuple(data.get("faults", ())),
            mean=tuple(
                MeanRange(name, bounds.get("min"), bounds.get("max")) for name, bounds in data.get("mean", {}).items()
            ),
        )


@dataclass(frozen=True)
class Policy:
    """A run's rules, its accepted drift, and whether reports may include excerpts. Resolved once for the run."""

    rules: Rules = Rules()
    expectations: tuple[Expectation, ...] = ()
    include_excerpts: bool = True
    config_path: str = DEFAULT_CONFIG_PATH  # the file that reports tell users to add [[expect]] entries to


@dataclass(frozen=True)
class ApplicationConfig:
    """The `[application]` table."""

    command: str
    watch: tuple[str, ...] = ()  # patterns relative to the config; empty for every tracked file


@dataclass(frozen=True)
class Config:
    application: ApplicationConfig | None = None
    capture_commands: Mapping[str, str] = field(default_factory=dict)  # by request file
    system_prompts: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()
    user_message: str | Mapping[str, str] | None = None
    response_schema: str | None = None
    user_prompts: str | None = None
    prompt_column: str | None = None
    model: str | Mapping[str, str] | None = None
    forced_model: str | None = None  # from the command line or the workflow, so it applies to request files too
    api: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    placeholders: Mapping[str, Any] = field(default_factory=dict)
    mapping: SurveyMapping = SurveyMapping()
    rules: Rules = Rules()
    expect: tuple[Expectation, ...] = ()
