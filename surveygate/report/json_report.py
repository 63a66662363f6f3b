"""The JSON outputs: the report (see report.schema.json), the dry run, and the findings of `inspect`.

All keys are public. The report contains no prompt or survey text, except where a provider's error quotes it.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

from surveygate.llm.request import UsageTotals
from surveygate.metrics.usage import COST_METRIC_NAME, UsageSummary
from surveygate.report.changes import list_recording_drift, list_slice_changes
from surveygate.report.coverage import summarize_sides
from surveygate.report.next_steps import format_expect_block
from surveygate.report.wording import count_examined_samples, format_headline, list_run_notes, summarize_comparison
from surveygate.results import AttributedEdit, ComparisonResult, FaultRecord, RecordingSummary, RunResult, SampleOrigin
from surveygate.stats.outcome import (
    FaultOutcome,
    FeatureOutcome,
    MeanOutcome,
    OutlierOutcome,
    RatioOutcome,
    SliceOutcome,
)
from surveygate.stats.token_outcome import TokenRatioOutcome
lazy from surveygate.llm.cost_estimate import CostEstimate

REPORT_VERSION = 1
INSPECTION_VERSION = 1


def render_json(result: RunResult) -> str:
    return json.dumps(serialize_run_result(result), indent=2, allow_nan=False) + "\n"


def render_dry_run_json(estimate: CostEstimate, result: RunResult) -> str:
    """Return the report of `result` with an additional `forecast` key."""
    forecast = {
        "max_cost": estimate.max_cost,
        "expected": _serialize_estimated_usage(estimate.expected),
        "at_most": _serialize_estimated_usage(estimate.maximum),
        "judge": _serialize_estimated_usage(estimate.judge),
        "explain": _serialize_estimated_usage(estimate.attribution),
        "cached": estimate.cache_hit_count,
        "unpriced_models": sorted(estimate.unpriced_models),
    }
    return json.dumps(serialize_run_result(result) | {"summary": "Dry run", "forecast": forecast}, indent=2) + "\n"


def render_inspection_json(records: Sequence[FaultRecord], include_excerpts: bool) -> str:
    findings = [
        {
            "row": record.row,
            "fault": record.fault,
            "question": record.question,
            "quote": record.quote if include_excerpts else "",
        }
        for record in records
    ]
    return json.dumps({"version": INSPECTION_VERSION, "findings": findings}, indent=2) + "\n"


def serialize_run_result(result: RunResult) -> dict[str, Any]:
    usage = result.usage
    return {
        "version": REPORT_VERSION,
        "verdict": result.verdict,
        "summary": format_headline(result),
        "error": str(result.error) if result.error else None,
        "method": result.policy.rules.method,
        "calls": usage.call_count,
        "spend": {
            "retries": usage.retry_count,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost": usage.cost,
            "unpriced_calls": usage.unpriced_call_count,
            "cached": usage.cache_hit_count,
            "saved": usage.saved_cost,
        },
        "notes": list_run_notes(result),
        "accept": format_expect_block(result),
        "comparisons": list(map(_serialize_comparison, result.comparisons)),
        "recordings": [_serialize_recording(recording, result) for recording in result.recordings],
    }


def _serialize_comparison(comparison: ComparisonResult) -> dict[str, Any]:
    measurements = comparison.measurements
    analysis = measurements.analysis if measurements else None
    examined = count_examined_samples(measurements) if measurements else None
    base_usage, head_usage = summarize_sides(measurements) if measurements else (UsageSummary(), UsageSummary())
    return {
        "name": comparison.name,
        "verdict": comparison.verdict,
        "change": comparison.change_summary,
        "summary": summarize_comparison(comparison),
        "mix": comparison.mix_summary,
        "base": _serialize_origin(comparison.base) if comparison.base else None,
        "head": _serialize_origin(comparison.head) if comparison.head else None,
        "pairs": min(examined.sample_counts) if examined else 0,
        "valid_pairs": min(examined.valid_counts) if examined else 0,
        "paired": analysis.paired if analysis else None,
        "could_have_missed": analysis.max_undetected_psi if analysis and analysis.verdict == "pass" else None,
        "notes": list(comparison.notes),
        "causes": list(map(_serialize_cause, comparison.causes)),
        "features": list(map(serialize_feature_outcome, analysis.features)) if analysis else [],
        "faults": list(map(_serialize_fault_outcome, analysis.faults)) if analysis else [],
        "slices": list(map(_serialize_slice_outcome, analysis.slices)) if analysis else [],
        "outliers": list(map(_serialize_outlier_outcome, analysis.outliers)) if analysis else [],
        "ratios": list(map(_serialize_ratio_outcome, analysis.ratios)) if analysis else [],
        "means": list(map(_serialize_mean_outcome, analysis.means)) if analysis else [],
        "usage": {"base": _serialize_survey_usage(base_usage), "head": _serialize_survey_usage(head_usage)},
    }


def _serialize_recording(recording: RecordingSummary, result: RunResult) -> dict[str, Any]:
    return {
        "name": recording.name,
        "rows": recording.sample_count,
        "invalid_replies": recording.invalid_count,
        "surveys_with_faults": recording.faulty_count,
        "drifted_features": list_recording_drift(result, recording),
        "usage": _serialize_survey_usage(recording.usage)
        | {"p95_latency_seconds": recording.usage.p95_latency_seconds},
    }


def _serialize_survey_usage(usage: UsageSummary) -> dict[str, Any]:
    return {
        "cost_per_survey": usage.cost_per_survey,
        "latency_seconds": usage.latency_seconds,
        "calls_per_survey": usage.calls_per_survey,
    }


def _serialize_slice_outcome(outcome: SliceOutcome) -> dict[str, Any]:
    return {
        "name": outcome.slice.name,
        "pairs": outcome.pair_count,
        "status": outcome.status,
        "features": [change.name for change in list_slice_changes(outcome)],
    }


def _serialize_outlier_outcome(outcome: OutlierOutcome) -> dict[str, Any]:
    return {
        "name": outcome.name,
        "status": outcome.status,
        "direction": outcome.direction,
        "count": len(outcome.rows),
        "opposite_count": outcome.opposite_count,
        "pairs": outcome.pair_count,
        "median_ratio": outcome.median_ratio if math.isfinite(outcome.median_ratio) else None,
        "p_value": outcome.p_value,
    }


def _serialize_ratio_outcome(outcome: RatioOutcome) -> dict[str, Any]:
    cost_unit = "weighted_tokens" if isinstance(outcome, TokenRatioOutcome) else "dollars"
    return {
        "name": outcome.name,
        "unit": cost_unit if outcome.name == COST_METRIC_NAME else "seconds",
        "status": outcome.status,
        "base_value": outcome.base_value,
        "head_value": outcome.head_value,
        "max_increase": outcome.max_increase,
        "p_value": outcome.p_value,
    }


def _serialize_mean_outcome(outcome: MeanOutcome) -> dict[str, Any]:
    return {
        "name": outcome.feature.name,
        "head_mean": outcome.head_mean,
        "min": outcome.minimum,
        "max": outcome.maximum,
        "met": not outcome.fails,
    }


def _serialize_origin(origin: SampleOrigin) -> dict[str, Any]:
    return {"label": origin.label, "model": origin.model, "snapshots": list(origin.model_versions)}


def _serialize_cause(cause: AttributedEdit) -> dict[str, Any]:
    return {"edit": cause.edit, "path": cause.path, "line": cause.line, "features": list(cause.features)}


def serialize_feature_outcome(outcome: FeatureOutcome) -> dict[str, Any]:
    return {
        "name": outcome.name,
        "status": outcome.status,
        "psi": outcome.psi,
        "psi_raw": outcome.psi_raw,
        "psi_interval": list(outcome.psi_interval),
        "p_value": outcome.p_value,
        "threshold": outcome.threshold,
        "base_mean": outcome.base_mean,
        "head_mean": outcome.head_mean,
        "direction": outcome.direction,
        "gated": outcome.gated,
        "expected": outcome.expected,
        "more_prompts": outcome.more_prompts,
    }


def _serialize_fault_outcome(outcome: FaultOutcome) -> dict[str, Any]:
    base_count, head_count = outcome.mean_counts or (None, None)
    return {
        "name": outcome.name,
        "status": outcome.status,
        "base_rate": outcome.base_rate,
        "head_rate": outcome.head_rate,
        "base_count": base_count,
        "head_count": head_count,
        "measure": "count" if outcome.is_count_change else "rate",
        "p_value": outcome.p_value,
        "gated": outcome.gated,
    }


def _serialize_estimated_usage(usage: UsageTotals) -> dict[str, Any]:
    return {
        "calls": usage.call_count,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
    }
