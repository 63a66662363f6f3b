"""The Action: run the command that the event calls for, and publish the result."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from surveygate.errors import InputError, MissingKeyError, NoVerdict, SurveygateError
from surveygate.github import outputs
from surveygate.github.client import GitHubClient, GitHubError
from surveygate.github.comment import StickyComment, describe_comment_error
from surveygate.github.commits import CommitSelector, create_git_settings
from surveygate.github.event import BASELINE_EVENTS, Event
from surveygate.github.replay import locate_log
from surveygate.github.select_commit import publish_checkout_ref
from surveygate.github.status import VerdictStatus, compute_check_fingerprint, describe_status_error
from surveygate.github.trust import FORK_ADVICE, TrustValidator
from surveygate.llm.options import RunOptions
from surveygate.pipeline.prepare import PreparedCheck, name_base_on_error, prepare_check
from surveygate.pipeline.prepare_replay import prepare_replay, select_replayed_change
from surveygate.report.changes import list_drifted_feature_names
from surveygate.report.markdown import render_markdown
from surveygate.report.markup import escape_markdown
from surveygate.report.wording import format_headline
from surveygate.repository.git import Git
from surveygate.repository.trees import Tree
from surveygate.results import ComparisonResult, RunResult
from surveygate.sources.project import find_project
from surveygate.support.process import HANDLED_EXCEPTIONS, configure_process, convert_exception
from surveygate.support.text import redact_secrets
lazy from surveygate.pipeline.baseline import run_baseline
lazy from surveygate.pipeline.check import run_check
lazy from surveygate.pipeline.replay import run_replay

type _RunCheck = Callable[[PreparedCheck, RunOptions, Callable[[RunResult], None]], RunResult]


def main() -> None:
    configure_process()
    os.umask(0o022)
    sys.exit(run_action(sys.argv[1:]))


def run_action(arguments: Sequence[str]) -> int:
    """Return the exit code. `arguments` is the name of a composite action, or empty for the container Action."""
    try:
        event = Event.from_environment(os.environ)
        if "select-commit" in arguments:
            publish_checkout_ref(event)
            return 0
        return Action(event, runs_application="application" in arguments).run().exit_code
    except HANDLED_EXCEPTIONS as exception:
        error = convert_exception(exception)
        outputs.write_annotation("error", str(error))
        return error.exit_code


class Action:
    def __init__(self, event: Event, runs_application: bool = False) -> None:
        self._event = event
        self._runs_application = runs_application
        self._client = GitHubClient(event)
        self._provider_environment = event.create_provider_environment()
        self._posted_headlines: set[str] = set()

    def run(self) -> RunResult:
        try:
            result = self._run_command()
        except HANDLED_EXCEPTIONS as exception:
            result = RunResult(notes=getattr(exception, "__notes__", ()), error=convert_exception(exception))
        if cache_directory := self._provider_environment.get("SURVEYGATE_CACHE_DIR"):
            outputs.transfer_ownership(self._event, Path(cache_directory))
        return self._publish_result(replace(result, error=_replace_parquet_advice(result.error)))

    def _run_command(self) -> RunResult:
        event = self._event
        event.validate_name(FORK_ADVICE if self._runs_application else "")
        event.get_boolean_input("comment", True)  # reject an invalid value before any request is billed
        options = RunOptions(
            self._provider_environment,
            is_public=not event.is_private,
            concurrency=event.concurrency,
            may_run_application=False,
        )
        project = find_project(
            event.workspace / event.config_path, event.parse_overrides(), git_settings=create_git_settings(event)
        )
        assert project.git
        source = event.get_input("source") or None
        with TemporaryDirectory(prefix="surveygate-") as directory, ExitStack() as stack:
            validator = TrustValidator(event, self._client, Path(directory, "history"))
            if event.name in BASELINE_EVENTS:
                options = self._authorize_application(options, project.git, validator.validate_baseline)
                if event.replay_label:
                    base: Tree = project.get_tree("HEAD")
                    check = prepare_replay(project, base, source)
                    return self._run_replay(base, Path(directory), check, options, lambda _: None)
                return run_baseline(project, options, verify=event.name == "schedule")
            selector = CommitSelector(
                event, self._client, project.git, Path(directory, "commits"), prefetch_blobs=self._runs_application
            )
            commits = selector.select_range()
            head = selector.prefer_working_tree(commits.head)
            stack.enter_context(name_base_on_error(commits.base))
            # A manual replay with no pull request compares with production, whether or not anything changed.
            force = event.get_boolean_input("force", False) or bool(event.replay_label and not commits.status_sha)
            check = prepare_check(project, commits.base, head, force)
            check = select_replayed_change(check, source) if event.replay_label else check
            if not check.changes_to_generate:
                return replace(check.create_initial_result(), command="replay" if event.replay_label else "check")
            options = replace(options, explain=event.get_boolean_input("explain", True))
            authorize = partial(
                self._authorize_application, options, project.git, partial(validator.validate_range, commits)
            )
            run: _RunCheck = (
                partial(self._run_replay, commits.base, Path(directory)) if event.replay_label else run_check
            )
            if commits.status_sha:
                return self._run_check_with_status(check, run, authorize, commits.status_sha)
            return run(check, authorize(), self._publish_comment)

    def _run_replay(
        self,
        base: Tree,
        temporary_directory: Path,
        check: PreparedCheck,
        options: RunOptions,
        on_verdict: Callable[[RunResult], None],
    ) -> RunResult:
        return run_replay(check, locate_log(self._event, check, base, temporary_directory), options, on_verdict)

    def _authorize_application(
        self, options: RunOptions, checkout: Git, validate_checkout: Callable[[str], None]
    ) -> RunOptions:
        """Return `options`, which allow the application only in the composite action, if `validate_checkout` passes."""
        if not self._runs_application:
            return options
        validate_checkout(checkout.resolve_commit("HEAD"))
        return replace(options, environment=self._event.create_application_environment(), may_run_application=True)

    def _run_check_with_status(
        self, check: PreparedCheck, run: _RunCheck, authorize: Callable[[], RunOptions], sha: str
    ) -> RunResult:
        """Adopt a matching verdict or run `check`, and post the verdict as a status on commit `sha`.

        Adoption runs no code, so `authorize` is called only if `check` must run.
        """
        event = self._event
        status = VerdictStatus(
            self._client,
            check.project.config_path,
            compute_check_fingerprint(check, event.get_input("replay")),
            event.replay_label,
        )

        def publish_early_verdict(partial_result: RunResult) -> None:
            self._post_status(status, sha, partial_result)
            self._publish_comment(partial_result)

        result = None
        if event.name == "merge_group" and (tip_sha := self._fetch_queued_tip_sha()):
            result = _adopt_verdict(check, status, tip_sha)
        elif event.lacks_secrets:  # it may lack the private user prompts too, so run_check could fail on those first
            result = _adopt_verdict(check, status, sha)
        result = result or run(check, authorize(), publish_early_verdict)
        if isinstance(error := result.error, MissingKeyError):
            result = _adopt_verdict(check, status, sha) or replace(result, error=_add_missing_key_remedy(error, event))
        is_already_posted = result.command == "adopted" and event.name == "pull_request"
        if result.verdict in ("pass", "fail") and not is_already_posted:
            self._post_status(status, sha, result)
        return result

    def _fetch_queued_tip_sha(self) -> str | None:
        if number := self._event.queued_pull_request_number:
            with suppress(GitHubError):
                return str(self._client.fetch_json(f"{self._client.repository_path}/pulls/{number}")["head"]["sha"])
        return None

    def _post_status(self, status: VerdictStatus, sha: str, result: RunResult) -> None:
        if (headline := format_headline(result)) not in self._posted_headlines:  # a continuation can change it
            self._posted_headlines.add(headline)
            try:
                status.post_verdict(sha, result, self._event.run_url)
            except GitHubError as error:
                self._write_warning(describe_status_error(error))

    def _publish_result(self, result: RunResult) -> RunResult:
        report_outputs, write_error = outputs.write_reports(self._event, result)
        result = replace(result, error=result.error or write_error)
        drifted_count = sum(len(list_drifted_feature_names([analysis])) for analysis in result.analyses)
        values = {"verdict": result.verdict, "drifted": str(drifted_count), "calls": str(result.usage.call_count)}
        outputs.set_outputs(self._event, values | report_outputs)
        outputs.annotate_result(result)
        outputs.append_summary(self._event, self._render_report(result))
        self._publish_comment(result)
        return result

    def _publish_comment(self, result: RunResult) -> None:
        event, markdown = self._event, self._render_report(result)
        with suppress(InputError):  # an invalid input is already reported as the run's error
            if event.pull_request_number and event.get_boolean_input("comment", True) and result.command != "adopted":
                comment = StickyComment(
                    self._client, event.pull_request_number, f"{event.config_path} {event.replay_label}".strip()
                )
                try:
                    comment.publish_report(markdown, update_only=result.verdict == "skipped" and not result.comparisons)
                except GitHubError as error:
                    self._write_warning(describe_comment_error(error, event.is_from_fork))

    def _render_report(self, result: RunResult) -> str:
        return redact_secrets(render_markdown(result, self._event.run_url), os.environ)

    def _write_warning(self, message: str) -> None:
        """Report a failed GitHub request, which never changes the verdict."""
        outputs.write_annotation("warning", message)
        outputs.append_summary(self._event, f"\n> {escape_markdown(redact_secrets(message, os.environ))}\n\n")


def _adopt_verdict(check: PreparedCheck, status: VerdictStatus, sha: str) -> RunResult | None:
    """Return a result with the verdict that commit `sha` has for the same check, or None if it has none."""
    if not (verdict := status.find_verdict(sha)):
        return None
    notes = [f"Adopted from commit {sha[:7]}, where the same configurations were judged under the same rules."]
    names = ", ".join(str(change.subject.source) for change in check.changes)
    comparison = ComparisonResult(names, verdict, "already judged", notes=notes)
    return replace(check.create_initial_result(), command="adopted", comparisons=[comparison])


def _replace_parquet_advice(error: SurveygateError | None) -> SurveygateError | None:
    """The reader advises installing pyarrow, but no step can add a package to either Action's environment."""
    cause = error and error.__context__
    if isinstance(cause, ImportError) and (cause.name or "").startswith("pyarrow"):
        return InputError(
            "The Action cannot read Parquet. Convert the file in an earlier step, and name the JSON Lines file "
            "instead: `pipx run duckdb-cli -c \"COPY (FROM 'log.parquet') TO 'log.jsonl'\"`"
        )
    return error


def _add_missing_key_remedy(error: MissingKeyError, event: Event) -> NoVerdict:
    if not event.lacks_secrets:
        return NoVerdict(f"{error} Add it as a repository secret, and pass it to the Action.")
    introduction = (
        "GitHub gives no secrets to a fork's run. A"
        if event.is_from_fork
        else "Dependabot's run gets Dependabot secrets, not Actions secrets. Add the key as a Dependabot secret of "
        "the same name (`gh secret set NAME --app dependabot`), and re-run this job. Alternatively, a"
    )
    return NoVerdict(f"{error} {introduction} {event.describe_manual_run()}")
