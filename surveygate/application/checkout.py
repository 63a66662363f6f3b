"""The files in which one side of the application runs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from surveygate.application.dependencies import (
    find_installed_projects,
    find_unaffected_packages,
    format_paths,
    list_differing_paths,
    validate_installed_packages,
)
from surveygate.application.ignored_files import BUILD_OUTPUT, DERIVED_FILE, IgnoredFileCopier, list_ignored_paths
from surveygate.errors import InputError
from surveygate.repository.trees import CommitTree, Tree
from surveygate.sources.project import Project
from surveygate.sources.side import Side

_HOOKS_DIRECTORY = Path(__file__).with_name("checkout_hooks")
_SCRIPT_WITH_RELATIVE_IMPORTS = re.compile(r"\.([cm]?[jt]sx?|php|rb)$")
_PHRASE = re.compile(rb"\b(?:[A-Za-z]+[,.]? ){3,}[A-Za-z]+")  # no character that a build would escape
_MAX_SEARCHED_FILES, _PHRASES_PER_FILE = 50, 3


@dataclass(frozen=True)
class Checkout:
    """One side's files. If a command reached the working tree from here, it would be compared with itself."""

    root: Path
    config_directory: str
    working_tree: Path
    omitted_paths: Mapping[str, str] = field(default_factory=dict)  # why each ignored path was not copied to `root`
    installed_projects: tuple[str, ...] = ()  # directories of which a Python environment holds a copy

    def redirect_paths(self, text: str) -> str:
        """Return `text` with paths in the working tree moved to `root`, except to data or tools that `root` lacks."""

        def redirect_path(match: re.Match[str]) -> str:
            path = Path(match[1].lstrip("/"))
            reasons = {self.omitted_paths.get(str(parent)) for parent in (path, *path.parents)}
            is_code = reasons & {BUILD_OUTPUT, DERIVED_FILE} or _SCRIPT_WITH_RELATIVE_IMPORTS.search(path.name)
            return f"{self.root}{match[1]}" if is_code or (self.root / path).exists() else match[0]

        return re.sub(rf"""{re.escape(str(self.working_tree))}((?:/[^\s:'";]*)?)(?![^\s:'";])""", redirect_path, text)

    def build_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return `environment` redirected, with a `PYTHONPATH` that takes precedence over an installed project."""
        redirected = {name: self.redirect_paths(value) for name, value in environment.items()}
        projects = (self.config_directory, "", *self.installed_projects)
        directories = (self.root / project / name for project in projects for name in ("", "src"))
        paths = [redirected.get("PYTHONPATH", ""), *(str(path) for path in directories if path.is_dir())]
        if self.root != self.working_tree:
            paths.insert(0, str(_HOOKS_DIRECTORY))
            redirected |= {"SURVEYGATE_WORKING_TREE": str(self.working_tree), "SURVEYGATE_CHECKOUT": str(self.root)}
        return redirected | {"PYTHONPATH": os.pathsep.join(filter(None, dict.fromkeys(paths)))}

    def describe_omitted_paths(self) -> str:
        """Return a sentence to append to the error of a failed command, or "" if every ignored path was copied."""
        if not self.omitted_paths:
            return ""
        paths = format_paths(f"{path} ({reason})" for path, reason in self.omitted_paths.items())
        return (
            f" This side runs in a checkout without these ignored paths: {paths}. If the command needs one, run the "
            "sources directly, commit it, or have the command create it."
        )


@contextmanager
def open_checkout(project: Project, side: Side) -> Iterator[Checkout]:
    """Yield the working tree, or a temporary checkout of `side` with the working tree's ignored dependencies."""
    ignored_paths = list_ignored_paths(project.git) if project.git else []
    prefixes = {Path(directory).parent for directory in os.get_exec_path()} | {project.root / p for p in ignored_paths}
    installed_projects = tuple(find_installed_projects(project.root, prefixes))
    checkout = Checkout(project.root, side.config_directory, project.root, installed_projects=installed_projects)
    if not isinstance(side.tree, CommitTree):
        yield checkout
        return
    working_tree = project.working_tree
    differing_paths = list_differing_paths(side.tree, working_tree)
    validate_installed_packages(project.root, ignored_paths, differing_paths)
    with TemporaryDirectory(prefix="surveygate-", ignore_cleanup_errors=True) as directory:
        root = Path(directory).resolve()
        if root.is_relative_to(project.root):
            raise InputError(
                f"The temporary directory {root.parent} is inside the repository, so a checkout there would import "
                "the working tree's code. Set TMPDIR to a directory outside it."
            )
        side.tree.extract_files(root)
        (root / side.config_directory).mkdir(parents=True, exist_ok=True)
        source_phrases = _find_source_phrases(side.tree, working_tree, root, differing_paths)
        unaffected_packages = find_unaffected_packages(root, side.tree, differing_paths)
        copier = IgnoredFileCopier(project.root, root, source_phrases, unaffected_packages)
        checkout = replace(checkout, root=root, omitted_paths=copier.omitted_paths)
        copier.copy_paths(ignored_paths, checkout.redirect_paths)
        yield checkout


def _find_source_phrases(commit: Tree, working_tree: Tree, root: Path, differing_paths: list[str]) -> set[bytes]:
    """Return prose that identifies a file derived from `differing_paths`: what each adds, and its longest phrases."""
    phrases: set[bytes] = set()
    for path in list(filter(commit.has_regular_file, differing_paths))[:_MAX_SEARCHED_FILES]:
        with suppress(InputError, OSError):
            candidates = sorted(set(_PHRASE.findall(working_tree.read_file(path) or b"")), key=len, reverse=True)
            committed_phrases = set(_PHRASE.findall((root / path).read_bytes()))
            added_phrases = [phrase for phrase in candidates if phrase not in committed_phrases]
            phrases.update(added_phrases[:_PHRASES_PER_FILE], candidates[:_PHRASES_PER_FILE])
    return phrases
