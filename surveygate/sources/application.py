"""The application as a source: the files that it depends on, and a template that runs it on one side."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import override

from surveygate.config.expectations import CHANGE_FINGERPRINT_DIGITS
from surveygate.config.settings import ApplicationConfig
from surveygate.errors import InputError
from surveygate.llm.request import Request
from surveygate.repository.trees import DirectoryTree, Tree, resolve_repository_path
from surveygate.sources.changes import Change
from surveygate.sources.project import Project
from surveygate.sources.request_template import RequestTemplate
from surveygate.sources.side import Side
from surveygate.sources.source import Source
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.support.text import truncate_list

APPLICATION_SOURCE = Source("application")
_MAX_LISTED_PATHS = 3

type _Edits = Mapping[str, tuple[str | None, str | None]]  # the object ids on base and on head, by path


@dataclass(frozen=True, kw_only=True)
class ApplicationTemplate(RequestTemplate):
    """Its requests are unknown until `command` runs, so `parts` hold that and a hash of the watched files."""

    command: str
    side: Side
    edits: _Edits = frozendict()

    @cached_property
    @override
    def fingerprint(self) -> str:
        """A hash of `edits` alone, so that an `[[expect]]` entry outlasts merges that touch other files."""
        return compute_fingerprint(dict(self.edits), CHANGE_FINGERPRINT_DIGITS)


def create_application_template(
    side: Side, command: str, edits: _Edits = frozendict(), content_hash: str = ""
) -> ApplicationTemplate:
    return ApplicationTemplate(
        APPLICATION_SOURCE,
        Request("", "", {}),
        {"command": command, "files": content_hash},
        side.config.mapping,
        commit=side.tree.label,
        command=command,
        side=side,
        edits=edits,
    )


def find_application_change(
    project: Project, base: Side, head: Side, application: ApplicationConfig, force: bool
) -> Change | None:
    """Return the change if a watched file differs, or `force`. Its fingerprint covers those files alone."""
    watched_paths = _list_watched_paths(application, base, head) if application.watch else None
    tracked_edits, untracked_paths = _find_edits(project, base.tree, head.tree)
    edits = {path: ids for path, ids in tracked_edits.items() if watched_paths is None or path in watched_paths}
    paths = [*edits, *(path for path in untracked_paths if path in (watched_paths or ()) and "__pycache__" not in path)]
    # With `edits`, it determines the watched files of head too.
    base_ids = {
        path: object_id
        for path, object_id in base.tree.object_ids.items()
        if watched_paths is None or path in watched_paths
    }
    base_template = create_application_template(base, application.command, content_hash=compute_fingerprint(base_ids))
    head_template = create_application_template(
        head, application.command, edits or dict.fromkeys(paths, (None, None)), compute_fingerprint(edits)
    )
    if paths:
        return Change(f"{', '.join(truncate_list(paths, _MAX_LISTED_PATHS))} changed", base_template, head_template)
    if force:
        return Change("forced run", base_template, head_template)
    return Change("mapping changed", None, head_template) if base.config.mapping != head.config.mapping else None


def _list_watched_paths(application: ApplicationConfig, base: Side, head: Side) -> set[str]:
    """Return the matches of `watch` on either side, and the files that the command names."""
    paths = set[str]()
    for pattern in application.watch:
        if not (matches := _match_paths(pattern, base) | _match_paths(pattern, head)):
            raise InputError(f"application.watch: {pattern!r} matches no file. Paths are relative to the config file.")
        if not any(path in side.tree.object_ids for path in matches for side in (base, head)):
            raise InputError(
                f"application.watch: {pattern!r} matches only files that git ignores, whose edits cannot be detected. "
                "Watch the files that they are built from."
            )
        paths |= matches
    for word in application.command.split():
        with suppress(InputError):
            paths.add(resolve_repository_path(head.config_directory, word.strip("'\"")))
    return paths


def _match_paths(pattern: str, side: Side) -> set[str]:
    """A directory matches all that it contains, and a symbolic link matches its target too."""
    tree, path = side.tree, resolve_repository_path(side.config_directory, pattern)
    glob = path if tree.match_files(path) else f"{path}/**"
    matches = tree.match_files(glob)
    paths = {*matches, *map(tree.resolve_symlinks, matches), *tree.match_submodules(glob)}
    if glob.endswith("/**"):  # a glob does not follow a symbolic link to a directory
        for link in set(tree.list_files(glob.removesuffix("/**"))).difference(matches):
            with suppress(InputError):
                paths |= {link, *tree.list_files(tree.resolve_symlinks(link))}
    return paths


def _find_edits(project: Project, base: Tree, head: Tree) -> tuple[_Edits, list[str]]:
    """Return the tracked files that differ, except the config, and the untracked files of a working tree."""
    assert project.git
    head_ids: dict[str, str | None] = dict(head.object_ids)
    untracked_paths: list[str] = []
    if isinstance(head, DirectoryTree):
        untracked_paths, modified_paths = (
            list(filter(None, project.git.run_command("ls-files", "-z", *options).split("\0")))
            for options in (("--others", "--exclude-standard"), ("--modified",))
        )
        head_ids |= dict.fromkeys(
            [*untracked_paths, *(path for path in modified_paths if not (head.root / path).exists())]
        )
        # These are the ids that the files get in a commit, so that committing keeps the fingerprint.
        if files := list(filter(head.has_regular_file, modified_paths)):
            head_ids |= zip(files, project.git.run_command("hash-object", "--", *files).split(), strict=True)
    edits = {
        path: (base.object_ids.get(path), head_ids.get(path))
        for path in sorted({*base.object_ids, *head_ids} - {project.config_path})
        if base.object_ids.get(path) != head_ids.get(path)
    }
    return edits, untracked_paths
