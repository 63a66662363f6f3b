"""`surveygate calibrate`: compare each request template with itself, and estimate what a check can detect."""

from collections.abc import Sequence
from dataclasses import dataclass

from surveygate.llm.options import RunOptions
from surveygate.metrics.usage import summarize_usage
from surveygate.pipeline.result_builder import ResultBuilder
from surveygate.pipeline.session import open_single_side_session
from surveygate.pipeline.smoke_test import run_smoke_test
from surveygate.pipeline.template_comparison import compare_templates
from surveygate.results import Measurements, RunResult
from surveygate.sources.project import Project
from surveygate.stats.plan import plan_check
from surveygate.stats.power import FeatureSensitivity, estimate_sensitivity, estimate_typical_pair_count


@dataclass
class SensitivityEstimate:
    features: Sequence[FeatureSensitivity]
    invalid_rates: tuple[float, float]  # of the two replicates
    typical_pair_count: int  # used by a check of a change that has no effect
    max_pair_count: int
    cost_per_call: float  # in US dollars; 0 if the price is unknown
    calls_per_survey: float


def estimate_run_sensitivity(result: RunResult) -> list[SensitivityEstimate | None]:
    """Return one estimate per comparison, or None for a comparison that has no measurements."""
    return [
        _estimate_from_measurements(comparison.measurements, result) if comparison.measurements else None
        for comparison in result.comparisons
    ]


def _estimate_from_measurements(measurements: Measurements, result: RunResult) -> SensitivityEstimate:
    first, second = measurements.tables
    rules, usage = result.policy.rules, result.usage
    return SensitivityEstimate(
        features=estimate_sensitivity(first, second, rules),
        invalid_rates=(float((~first.valid).mean()), float((~second.valid).mean())),
        typical_pair_count=round(estimate_typical_pair_count(first, second, rules, measurements.analysis.slices)),
        max_pair_count=len(first),
        cost_per_call=(usage.cost + usage.saved_cost) / max(usage.call_count + usage.cache_hit_count, 1),
        calls_per_survey=summarize_usage(measurements.pairing.head).calls_per_survey or 0,
    )


def run_calibration(project: Project, options: RunOptions, source: str | None) -> RunResult:
    async def compare_replicates(builder: ResultBuilder) -> None:
        plan = plan_check(session.policy.rules, len(session.prompts), len(templates), full=True)
        for template in templates:
            if not options.batch:
                await run_smoke_test(session, template)
            builder.comparisons.append(await compare_templates(session, template, template, plan, "against itself"))

    with open_single_side_session(project, options, source=source, uses_judge=True) as (session, templates):
        return session.collect_results(RunResult("calibrate"), compare_replicates)
