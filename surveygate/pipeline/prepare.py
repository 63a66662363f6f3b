"""Load base and head, and find what changed. A check with no change ends here, so this imports nothing heavy."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from surveygate.config.expectations import find_added_expectations
from surveygate.config.settings import ApplicationConfig, Config, Expectation, Policy
from surveygate.errors import InputError
from surveygate.repository.trees import Tree
from surveygate.results import ComparisonResult, RunResult
from surveygate.sources.application import find_application_change
from surveygate.sources.changes import (
    Change,
    describe_unchanged_sources,
    find_changes,
    validate_sources,
    validate_sources_tracked,
)
from surveygate.sources.parameter_defaults import reject_edited_default
from surveygate.sources.project import Project, find_base_project, remap_moved_prompts
from surveygate.sources.side import Side
lazy from surveygate.application.dependencies import describe_dependencies

_NEW_APPLICATION_MESSAGE = (
    "The base has no [application], and a change cannot introduce a command, so it was not run. Commit the config and "
    "the driver to the default branch first, or run `surveygate check --command` yourself."
)
NEW_BASELINE_ADVICE = "To go on without the old side, add an [[expect]] entry with a why and new_baseline = true."


@dataclass(frozen=True)
class PreparedCheck:
    project: Project
    base: Side
    head: Side
    changes: Sequence[Change]
    expectations: tuple[Expectation, ...]  # those that head adds
    notes: Sequence[str]

    @property
    def changes_to_generate(self) -> list[Change]:
        return [change for change in self.changes if change.head]

    def create_initial_result(self) -> RunResult:
        """Return the result before any generation. It is final if `changes_to_generate` is empty."""
        notes = ["No longer watched, so nothing was compared."]
        removed = [
            ComparisonResult(str(change.subject.source), "skipped", change.summary, notes=notes)
            for change in self.changes
            if not change.head
        ]
        return RunResult("check", Policy(self.base.config.rules, self.expectations), removed, self.notes)


def select_check(
    project: Project, bases: Sequence[Tree], head: Tree, force: bool = False, command: str | None = None
) -> PreparedCheck:
    """Return the check on the first of `bases` with an old side for every change, else for any, else on the first."""
    checks = []
    for base in bases:
        with name_base_on_error(base):
            checks.append(check := prepare_check(project, base, head, force, command))
        if check.changes_to_generate and all(change.base for change in check.changes):
            return check
    return max(checks, key=lambda check: any(change.base for change in check.changes_to_generate))


@contextmanager
def name_base_on_error(base: Tree) -> Iterator[None]:
    """Add the note that names `base` to any exception, for the report of a run that has no result."""
    try:
        yield
    except BaseException as exception:
        exception.add_note(_describe_base(base))
        raise


def _describe_base(base: Tree) -> str:
    has_ref = base.ref and not base.ref.startswith(base.label)
    return f"Base: {base.ref}, commit {base.label}." if has_ref else f"Base: commit {base.label}."


def prepare_check(
    project: Project, base: Tree, head: Tree, force: bool = False, command: str | None = None
) -> PreparedCheck:
    """The rules come from `base`, so that a change cannot loosen its own gate."""
    base_project, overrides, notes = find_base_project(project, base, head), project.overrides, []
    base.read_file(
        base_project.config_path
    )  # an unreadable config is an error, but head must be able to fix an invalid one
    try:
        base_file = base_project.read_config(base)
    except InputError as error:
        base_file = None
        notes.append(f"The base's config is not valid, so this change's config serves both sides. ({error})")
    head_file = project.read_config(head)
    if base_file is None and head_file is None and not overrides.system_prompts and not command:
        raise project.create_missing_config_error()

    head_config = project.apply_overrides(head_file or base_file, overrides.head_model)
    base_config = base_project.apply_overrides(base_file or head_file, overrides.base_model)
    base_config = replace(base_config, model=base_config.model or head_config.model)
    if not (head_config.system_prompts or head_config.requests or head_config.user_message):
        # Removing every source from the config does not turn the gate off.
        head_config = replace(head_config, system_prompts=base_config.system_prompts, requests=base_config.requests)
    expectations = tuple(find_added_expectations(base_file.expect if base_file else (), head_config.expect))
    notes += _describe_config_edits(base_project, project, base_file, head_file, expectations)

    base_config = remap_moved_prompts(base_config, base_project, project, base, head_config)
    base_side = Side(base, base_config, base_project.config_directory, head_config.placeholders)
    head_side = Side(head, head_config, project.config_directory, config_name=posixpath.basename(project.config_path))
    application = ApplicationConfig(command) if command else base_file and base_file.application
    has_sources = any(side.patterns or side.config.user_message for side in (base_side, head_side))
    if head_config.application and not application:
        if not has_sources:
            raise InputError(_NEW_APPLICATION_MESSAGE)
        notes.append(_NEW_APPLICATION_MESSAGE)
    changes, change_notes = list[Change](), list[str]()
    if not command and (has_sources or not application):
        is_first_config = base_file is None and head_file is not None
        is_new_baseline = any(expectation.new_baseline for expectation in expectations)
        changes, change_notes = _find_source_changes(base_side, head_side, force, is_first_config, is_new_baseline)
    if application and (
        change := find_application_change(project, base_side, head_side, application, force or bool(command))
    ):
        changes.append(change)
        notes += describe_dependencies(project, base_side, head_side)
    elif application:
        notes.append(f"Watched for the application: {', '.join(application.watch) or 'every tracked file'}.")
    return PreparedCheck(
        project, base_side, head_side, changes, expectations, [*notes, *change_notes, _describe_base(base)]
    )


def _describe_config_edits(
    base_project: Project, project: Project, base: Config | None, head: Config | None, added: Sequence[Expectation]
) -> Iterator[str]:
    if base_project.config_path != project.config_path:
        yield f"This change moves the config from {base_project.config_path}, whose rules judged it."
    if base and not head:
        yield f"This change removes {project.config_path}. The base's copy serves both sides."
    if base and head:
        if any(expectation not in (*base.expect, *added) for expectation in head.expect):
            yield "What an edited [[expect]] entry allowed on the base does not count again. Add a new entry beside it."
        if base.application and base.application != head.application:
            yield "This change edits [application]. The base's was used; the new one applies once it merges."
        if (base.rules, base.user_prompts, base.prompt_column) != (head.rules, head.user_prompts, head.prompt_column):
            yield "This change edits the gate's rules. The base's rules judged it; the new ones apply once it merges."
    if project.overrides.default_model and not any(config and config.model for config in (base, head)):
        yield "The model comes from the workflow. In your code, model swaps go unseen until model.from names it."


def _find_source_changes(
    base: Side, head: Side, force: bool, is_first_config: bool, is_new_baseline: bool
) -> tuple[list[Change], list[str]]:
    """Return the changes, and notes on them."""
    validate_sources_tracked(head, base.tree)
    try:
        validate_sources_tracked(base, head.tree)
        for source in base.sources:
            base.build_template(source)
    except InputError as error:
        validate_sources(head)
        changes = [Change("the old side cannot be read", None, head.build_template(source)) for source in head.sources]
        if not (is_first_config or is_new_baseline):
            raise InputError(f"The old side cannot be read: {error} {NEW_BASELINE_ADVICE}") from None
        return changes, [f"On the old side: {error}"]
    notes: list[str] = []
    changes = find_changes(
        base, head, force, is_first_config, notes.append if is_new_baseline else reject_edited_default
    )
    return changes, notes if changes else [*notes, *describe_unchanged_sources(base, head)]
