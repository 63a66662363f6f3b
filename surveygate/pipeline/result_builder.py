"""Assemble `ComparisonResult` and `RunResult` values."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from surveygate.config.settings import Policy
from surveygate.errors import SurveygateError
from surveygate.results import ComparisonResult, Measurements, Preview, RunResult, SampleOrigin, Verdict
from surveygate.support.process import HANDLED_EXCEPTIONS, convert_exception
from surveygate.surveys.sample import GenerationResult, list_complete_pairs, list_samples
lazy from surveygate.sources.application import ApplicationTemplate
lazy from surveygate.sources.request_template import RequestTemplate

CONFIRMATION_NOTE = "Replies cached by an earlier run showed drift, so they were generated again to be sure of it."


@dataclass(frozen=True)
class Decision:
    """The part of a `ComparisonResult` that the samples determine."""

    verdict: Verdict
    notes: Sequence[str] = ()
    measurements: Measurements | None = None
    acceptance_blocker: str = ""


@dataclass(frozen=True)
class ComparisonSubject:
    """The part of a `ComparisonResult` that is known before any sample is generated."""

    name: str = ""
    change_summary: str = ""
    base: SampleOrigin | None = None
    head: SampleOrigin | None = None
    location: tuple[str, int] | None = None
    fingerprint: str = ""

    @classmethod
    def from_templates(cls, base: RequestTemplate | None, head: RequestTemplate, change_summary: str) -> Self:
        base_origin, head_origin = _create_origin(base) if base else None, _create_origin(head)
        location = None if isinstance(head, ApplicationTemplate) else (head.source.path, head.line)
        return cls(str(head.source), change_summary, base_origin, head_origin, location, head.fingerprint)

    def create_result(
        self, decision: Decision, base: Sequence[GenerationResult] = (), head: Sequence[GenerationResult] = ()
    ) -> ComparisonResult:
        """Return the result of `decision`, with the model versions that generated `base` and `head`."""
        return ComparisonResult(
            self.name,
            decision.verdict,
            self.change_summary,
            base=_add_model_versions(self.base, base),
            head=_add_model_versions(self.head, head),
            measurements=decision.measurements,
            notes=decision.notes,
            location=self.location,
            fingerprint=self.fingerprint,
            acceptance_blocker=decision.acceptance_blocker,
            generated_pairs=list_complete_pairs(base, head),
        )


class ResultBuilder:
    """Accumulates the comparisons and notes of a run, so that an error loses none of them."""

    def __init__(self, initial: RunResult, policy: Policy) -> None:
        self._command, self.policy = initial.command, policy
        self.comparisons, self.notes, self.usage = list(initial.comparisons), list(initial.notes), initial.usage
        self.preview: Preview | None = None
        self._error: SurveygateError | None = None

    @contextmanager
    def capture_error(self) -> Iterator[None]:
        try:
            yield
        except HANDLED_EXCEPTIONS as exception:
            self._error = convert_exception(exception, self.policy.include_excerpts)

    def build_result(self) -> RunResult:
        notes = list(dict.fromkeys(self.notes))
        return RunResult(
            self._command, self.policy, self.comparisons, notes, self.usage, self._error, preview=self.preview
        )


def list_model_versions(results: Iterable[GenerationResult]) -> tuple[str, ...]:
    return tuple(sorted({call.model_version for sample in list_samples(results) for call in sample.calls} - {""}))


def prepend_notes(comparison: ComparisonResult, *notes: str) -> ComparisonResult:
    return replace(comparison, notes=[*notes, *comparison.notes])


def _add_model_versions(origin: SampleOrigin | None, results: Sequence[GenerationResult]) -> SampleOrigin | None:
    return replace(origin, model_versions=list_model_versions(results)) if origin and results else origin


def _create_origin(template: RequestTemplate) -> SampleOrigin:
    if isinstance(template, ApplicationTemplate):
        return SampleOrigin(template.commit)
    return SampleOrigin(
        template.commit, template.request.model, request_text=template.format_parts(), files=template.files
    )
