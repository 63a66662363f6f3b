"""Detect small changes that add up: compare a baseline with the reference baseline, and decide when to replace that."""

from collections.abc import Sequence
from dataclasses import replace

from surveygate.config.expectations import filter_expectations, find_added_expectations
from surveygate.config.settings import Expectation
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import SurveygateError
from surveygate.metrics.slice_discovery import index_slices
from surveygate.pipeline.analysis import ComparisonAnalyzer, create_table_builder
from surveygate.pipeline.generators import parse_response
from surveygate.pipeline.reference import ReferenceBaseline, ReferenceStore, StoredOutput
from surveygate.pipeline.result_builder import ComparisonSubject, Decision, prepend_notes
from surveygate.pipeline.session import Session
from surveygate.results import ComparisonResult, SampleOrigin
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.project import Project
from surveygate.sources.request_parts import get_response_schema
from surveygate.sources.request_template import RequestTemplate
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, plan_check
from surveygate.support.text import collapse_whitespace
from surveygate.surveys.pairing import deduplicate_pairs
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.sample import GenerationResult, list_samples

type _ResponsePair = tuple[UserPrompt, StoredOutput, StoredOutput]

_MAX_LISTED_COMMITS = 30
_LOG_ARGUMENTS = ("log", "--no-show-signature", "--first-parent", "--reverse", "--format=%h %s")


class CumulativeDriftCheck:
    """Nothing is stored until `save_references`, so a run that ends in an error changes no reference."""

    def __init__(self, project: Project, session: Session, templates: Sequence[RequestTemplate]) -> None:
        self._git, self._session, self._templates = project.git, session, templates
        self._head_commit = (self._git and self._git.find_commit("HEAD")) or ""
        self._expectations = project.load_side(project.working_tree).config.expect
        self._store = ReferenceStore(project, session.client)
        self._references = self._store.load_references(templates)
        self._new_reference_results: dict[str, Sequence[GenerationResult]] = {}

    def check_template(
        self, template: RequestTemplate, results: Sequence[GenerationResult], is_model_changed: bool = False
    ) -> ComparisonResult:
        """Compare `results` with the reference, which they replace unless they pass with no accepted movement."""
        subject = ComparisonSubject.from_templates(None, template, "baseline")
        uncompared = subject.create_result(Decision("pass"), head=results)
        current = ReferenceBaseline.from_results(template, results, self._head_commit)

        def replace_reference(*notes: str, result: ComparisonResult = uncompared) -> ComparisonResult:
            self._references[subject.name], self._new_reference_results[subject.name] = current, results
            return prepend_notes(result, *notes)

        if not (reference := self._references.get(subject.name)):
            return replace_reference("No reference is cached, so earlier changes were not added up.")
        has_other_version = not set(reference.model_versions) <= set(current.model_versions)
        if is_model_changed or (reference.model == current.model and has_other_version):
            return replace_reference("The model is no longer the one that wrote the reference, so no commit is blamed.")
        pairs = self._load_pairs(reference, results)  # even if nothing was edited: reading prevents their eviction
        if len(pairs) < MIN_PAIRS_TO_PASS:
            return replace_reference(
                f"The reference shares {len(pairs)} user prompts with this run, "
                f"and a comparison needs {MIN_PAIRS_TO_PASS}."
            )
        if reference.latest_fingerprint == current.latest_fingerprint:
            return uncompared
        added_entries = find_added_expectations(reference.expectations, self._expectations)
        if not isinstance(template, ApplicationTemplate):  # its `change` identifies a diff, which has been merged
            added_entries = filter_expectations(template.fingerprint, added_entries)
        expectations = tuple(added_entries)
        change_commits = [*reference.change_commits, *self._read_log("-1", "HEAD")]
        reference = replace(reference, latest_fingerprint=current.latest_fingerprint, change_commits=change_commits)
        try:
            decision = self._analyze_pairs(reference, template, pairs, expectations)
        except SurveygateError as error:  # the same replies would raise it in every later run
            return replace_reference(f"These replies cannot be compared with the reference. {error}")
        base = SampleOrigin(reference.commit[:7] or "the reference", reference.model, tuple(reference.model_versions))
        head = SampleOrigin(
            template.commit, current.model
        )  # with no request text, since the reference has none to diff
        summary = "all changes since the reference" + (f", {base.label}" if reference.commit else "")
        result = ComparisonSubject(subject.name, summary, base, head, subject.location).create_result(
            decision, head=results
        )
        if decision.verdict == "fail":
            return replace_reference(*self._describe_commits(reference), result=result)
        if decision.measurements and decision.measurements.analysis.has_accepted_movement:
            return replace_reference(
                "What moved is listed in a new [[expect]] entry, so it was accepted.", result=result
            )
        self._references[subject.name] = reference
        return result

    def save_references(self) -> list[str]:
        """Store every reference, and return a note if any was replaced."""
        for name, results in self._new_reference_results.items():
            self._store.save_responses(self._references[name], results)
        self._store.save_references(
            {name: replace(reference, expectations=self._expectations) for name, reference in self._references.items()}
        )
        names = ", ".join(self._new_reference_results)
        return [f"This run is now the reference that later changes are compared with, for {names}."] if names else []

    def _load_pairs(self, reference: ReferenceBaseline, results: Sequence[GenerationResult]) -> list[_ResponsePair]:
        stored = [self._store.load_output(reference, prompt) for prompt in self._session.prompts]
        return [
            (sample.prompt, base, StoredOutput(sample.response, sample.calls))
            for base, result in zip(stored, results, strict=True)
            for sample in list_samples([result])
            if base and sample.response
        ]

    def _analyze_pairs(
        self,
        reference: ReferenceBaseline,
        template: RequestTemplate,
        pairs: Sequence[_ResponsePair],
        expectations: tuple[Expectation, ...],
    ) -> Decision:
        rules, head_schema = replace(self._session.policy.rules, judge=None), get_response_schema(template.request)
        base_parser, head_parser = (
            SurveyParser(reference.mapping, rules.features, template.mapping, schema=schema)
            for schema in (head_schema and reference.schema, head_schema)
        )
        samples = [
            (
                parse_response(p, base.response, base_parser, base.calls),
                parse_response(p, head.response, head_parser, head.calls),
            )
            for p, base, head in pairs
        ]
        plan = plan_check(rules, len(samples), len(self._templates), full=True)
        policy = replace(self._session.policy, rules=rules, expectations=expectations)
        table_builder = create_table_builder(policy, [prompt.text for prompt in self._session.prompts])
        pairing = deduplicate_pairs(samples)
        members = index_slices(self._session.slices, [sample.prompt for sample in pairing.base])
        decision = ComparisonAnalyzer(policy, plan, table_builder, members).analyze_pairs(pairing)
        assert decision, "The only analysis is final."
        return decision

    def _describe_commits(self, reference: ReferenceBaseline) -> list[str]:
        git = self._git
        has_history = git and git.try_command("merge-base", "--is-ancestor", reference.commit, "HEAD") is not None
        commits = self._read_log(f"{reference.commit}..HEAD") if has_history else []
        if 0 < len(commits) <= _MAX_LISTED_COMMITS:
            return ["The commits since the reference:", *commits]
        if not (commits := list(dict.fromkeys(reference.change_commits))):
            return []
        truncation = (
            f" (the last {_MAX_LISTED_COMMITS} of {len(commits)})" if len(commits) > _MAX_LISTED_COMMITS else ""
        )
        return [f"The commits at which the requests were seen to change{truncation}:", *commits[-_MAX_LISTED_COMMITS:]]

    def _read_log(self, *revisions: str) -> list[str]:
        log = (self._git and self._git.try_command(*_LOG_ARGUMENTS, *revisions, "--")) or ""
        return [collapse_whitespace(line, 100) for line in log.split("\n") if line]
