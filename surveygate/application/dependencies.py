"""Find what the installed dependencies, which both sides share, mean for a comparison."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from surveygate.errors import InputError
from surveygate.repository.trees import Tree
from surveygate.sources.project import Project
from surveygate.sources.side import Side
from surveygate.support.text import truncate_list

_LOCK_FILE = re.compile(
    r"(^|/)((package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml|bun\.lockb?|pylock[^/]*\.toml|environment\.ya?ml"
    r"|(yarn|deno|uv|poetry|pdm|pixi|Pipfile|composer|Gemfile)\.lock"
    r"|([^/]*requirements[^/]*|constraints[^/]*|requirements/[^/]+)\.(txt|in|lock))$"
)
_MANIFEST_KEYS = {  # what lists the dependencies of a project that has no lock file
    "package.json": re.compile(rb'(?s)"\w*[dD]ependencies"\s*:\s*\{.*?\}'),
    "composer.json": re.compile(rb'(?s)"require"\s*:\s*\{.*?\}'),
    "pyproject.toml": re.compile(rb"(?ms)^dependencies\s*=\s*\[.*?\]\s*$"),
}
_NOT_A_BUILD_INPUT = re.compile(rf"{_LOCK_FILE.pattern}|^\.github/|surveygate[^/]*$|^[A-Z]+\.md$")
_MAX_LISTED_PATHS = 5


def list_differing_paths(base: Tree, head: Tree) -> list[str]:
    """Return the paths that may differ. An uncommitted edit counts, whatever its content."""
    return sorted({path for path, _ in base.object_ids.items() ^ head.object_ids.items()})


def format_paths(paths: Iterable[str]) -> str:
    return ", ".join(truncate_list(list(paths), _MAX_LISTED_PATHS))


def describe_dependencies(project: Project, base: Side, head: Side) -> list[str]:
    """Return a note on which dependencies each side ran with, if the sides declare different ones."""
    paths = _list_differing_declarations(base.tree, head.tree)
    if not paths:
        return []
    matching_side = next(
        (
            f"the {name} side's version"
            for name, side in (("new", head), ("old", base))
            if not set(paths) & set(_list_differing_declarations(side.tree, project.working_tree))
        ),
        "neither side's version",
    )
    return [
        f"The sides differ in {format_paths(paths)}, but both ran with the dependencies installed for the working "
        f"tree, which has {matching_side}. The effect of the dependency change itself was not compared."
    ]


def _list_differing_declarations(base: Tree, head: Tree) -> list[str]:
    def has_different_dependencies(path: str) -> bool:
        pattern = _MANIFEST_KEYS.get(posixpath.basename(path))
        if not pattern and not _LOCK_FILE.search(path):
            return False
        with suppress(InputError):  # too large to read, so the object IDs decide
            base_data, head_data = (tree.read_file(path) or b"" for tree in (base, head))
            return pattern.findall(base_data) != pattern.findall(head_data) if pattern else base_data != head_data
        return True

    return list(filter(has_different_dependencies, list_differing_paths(base, head)))


def find_installed_projects(working_tree: Path, prefixes: Iterable[Path]) -> list[str]:
    """Return the repository's directories that the Python environments at `prefixes` hold an installed copy of."""
    directories = set()
    for prefix in prefixes:
        for path in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
            origin = _read_json(path)
            directory = Path(unquote(str(origin.get("url")).removeprefix("file://")))
            if directory.is_relative_to(working_tree) and origin.get("dir_info") in ({}, {"editable": False}):
                directories.add(directory.relative_to(working_tree).as_posix())
    return sorted(directories)


def find_unaffected_packages(root: Path, tree: Tree, differing_paths: list[str]) -> list[str]:
    """Return the workspace packages in `tree`, extracted at `root`, whose build cannot depend on `differing_paths`."""
    manifest_paths = [path for path in tree.object_ids if path.endswith("/package.json")]
    manifests = {posixpath.dirname(path): _read_json(root / path) for path in manifest_paths}
    affected = set()
    for path in differing_paths:
        owners = {directory for directory in manifests if path.startswith(f"{directory}/")}
        if not owners and not _NOT_A_BUILD_INPUT.search(path):
            return []
        affected |= owners
    while dependents := {
        directory
        for directory in manifests.keys() - affected
        if any(str(manifests[other].get("name")) in _get_versions(manifests[directory]) for other in affected)
    }:
        affected |= dependents
    return sorted(manifests.keys() - affected)


def _get_versions(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Return the declared version of each dependency in a `package.json`."""
    tables = (table for key, table in manifest.items() if key.endswith("ependencies") and isinstance(table, dict))
    return {name: str(version) for table in tables for name, version in table.items()}


def validate_installed_packages(working_tree: Path, dependency_paths: list[str], differing_paths: list[str]) -> None:
    """Raise `InputError` if a package that differs between the sides is installed as a copy, not as a link."""
    for directory in {str(parent) for path in differing_paths for parent in Path(path).parents} - {"."}:
        for installed_path in _iter_installed_packages(working_tree, directory, dependency_paths):
            if not installed_path.resolve().is_relative_to(working_tree / directory):
                raise InputError(
                    f"{directory} differs between the sides, but {installed_path.relative_to(working_tree)} is an "
                    "installed copy of it, so both sides would run the same code. Install it as a link: a workspace "
                    'or "link:" dependency, or a Composer path repository with "symlink": true.'
                )


def _iter_installed_packages(working_tree: Path, directory: str, dependency_paths: list[str]) -> Iterator[Path]:
    for manifest_name, dependency_name in (("package.json", "node_modules"), ("composer.json", "vendor")):
        if name := str(_read_json(working_tree / directory / manifest_name).get("name", "")):
            for path in (working_tree / path for path in dependency_paths if Path(path).name == dependency_name):
                # A package from a registry can have the same name as a directory of the repository.
                declaration = _read_json(path.with_name(manifest_name))
                has_path_repository = '"path"' in json.dumps(declaration.get("repositories"))
                version = _get_versions(declaration).get(name, "")
                is_local = has_path_repository or version.startswith(("file:", "workspace:", "."))
                if is_local and (path / name).exists():
                    yield path / name


def _read_json(path: Path) -> Mapping[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(document := json.loads(path.read_bytes()), dict):
            return document
    return {}
