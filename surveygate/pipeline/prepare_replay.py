"""Select the source, the rules and the `[[expect]]` entries of a replay."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

from surveygate.config.expectations import find_added_expectations
from surveygate.config.settings import DEFAULT_CONFIG_PATH
from surveygate.errors import InputError, SurveygateError, suggest_name
from surveygate.llm.options import RunOptions
from surveygate.pipeline.prepare import PreparedCheck
from surveygate.repository.trees import Tree
from surveygate.sources.application import APPLICATION_SOURCE, find_application_change
from surveygate.sources.changes import Change, validate_sources
from surveygate.sources.project import Overrides, Project, find_project
from surveygate.sources.side import Side
from surveygate.sources.source import Source
from surveygate.support.text import truncate_list
lazy from surveygate.pipeline.request_files import validate_request_files


def prepare_local_replay(
    config_path: str | PathLike[str] | None, source: str | None, options: RunOptions
) -> PreparedCheck:
    """Return the replay of the working tree, under its own rules."""
    project = find_project(Path(config_path or DEFAULT_CONFIG_PATH), Overrides(), needs_git=False)
    base = None
    with suppress(InputError):  # a repository may have no commit or no default branch
        base = project.resolve_trees(None, None)[0] if project.git else None
    check = prepare_replay(project, base, source)
    if not base:
        return check
    with_base_commands = replace(check, base=replace(check.base, tree=base))
    return replace(check, notes=validate_request_files(with_base_commands, options.environment))


def prepare_replay(project: Project, base: Tree | None, source: str | None) -> PreparedCheck:
    """Return the replay of `source` in the working tree. `base` tells which entries and edits are new."""
    head = project.load_side(project.working_tree)
    if not head.config.application:
        validate_sources(head)
    selected, base_side = _select_source(head, bool(head.config.application), source), None
    with suppress(SurveygateError):
        base_side = project.load_side(base) if base else None
    if selected == APPLICATION_SOURCE and (application := head.config.application):
        if not project.git:
            raise InputError("[application] runs in a git repository. Run `git init`, and commit the application.")
        base_tree = base or project.get_tree("HEAD")
        change = find_application_change(project, replace(head, tree=base_tree), head, application, force=True)
        assert change
    else:
        change = Change("", None, head.build_template(selected))
        with suppress(SurveygateError):  # only its user message is used, to recognize it in the log
            change = replace(change, base=base_side.build_template(selected) if base_side else None)
    expectations = find_added_expectations(base_side.config.expect if base_side else (), head.config.expect)
    return PreparedCheck(project, head, head, [change], tuple(expectations), ())


def select_replayed_change(check: PreparedCheck, source: str | None) -> PreparedCheck:
    """Return `check` with only the change to `source`, if there is one, and a note that names the others."""
    if not check.changes_to_generate:
        return check
    selected = _select_source(check.head, bool(check.base.config.application), source)
    names = [str(change.subject.source) for change in check.changes if change.subject.source != selected]
    notes = [f"Not replayed, so only `check` examines them: {_join_names(names)}."] if names else []
    changes = [change for change in check.changes if change.subject.source == selected]
    return replace(check, changes=changes, notes=[*notes, *check.notes])


def _select_source(side: Side, has_application: bool, name: str | None) -> Source:
    sources = [*([APPLICATION_SOURCE] if has_application else []), *side.sources]
    names = list(map(str, sources))
    if not name and len(sources) == 1:
        return sources[0]
    if not name:
        raise InputError(
            f"The config has {len(sources)} sources: {_join_names(names)}. Name the one that wrote the log with "
            "--source, or with the Action's input `source`."
        )
    if name in names:
        return sources[names.index(name)]
    if (source := Source.parse(side.config_directory, name)) in sources:
        return source
    raise InputError(f"The source {name!r} is not one of {_join_names(names)}.{suggest_name(name, names)}")


def _join_names(names: Sequence[str]) -> str:
    return ", ".join(truncate_list(list(names), 8))
