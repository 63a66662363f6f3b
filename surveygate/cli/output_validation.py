"""Reject output paths that would overwrite a file that surveygate reads or watches."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from surveygate.config.settings import DEFAULT_CONFIG_PATH
from surveygate.errors import InputError, SurveygateError
from surveygate.llm.options import get_cache_directory
from surveygate.support.files import get_bundled_path, read_bytes
lazy from surveygate.config.load import parse_config
lazy from surveygate.datasets.user_prompts import is_prompt_file
lazy from surveygate.sources.project import Overrides, Project, find_project
lazy from surveygate.sources.side import list_referenced_files
lazy from surveygate.sources.source import Source

type GitRefs = tuple[str | None, str | None]  # base and head; None selects that side's default


def validate_output_paths(
    outputs: Iterable[Path | None],
    config_path: Path | None,
    *,
    input_paths: Sequence[Path] = (),
    sources: Sequence[str] = (),
    refs: GitRefs | None = None,
) -> None:
    """Raise `InputError` if one of `outputs` is a directory, a duplicate, or a protected file.

    The protected files are the config, the files that it references (also at `refs`), the cache, the bundled data,
    and the `input_paths` and `sources` from the command line.
    """
    if not (output_paths := list(filter(None, outputs))):
        return
    config_paths = list(dict.fromkeys([config_path or Path(DEFAULT_CONFIG_PATH), Path(DEFAULT_CONFIG_PATH)]))
    protected_paths = [*config_paths, *_list_cache_files(output_paths)]
    for path in input_paths:
        protected_paths += _expand_prompt_directory(path)
    if any(map(os.path.isfile, output_paths)):  # otherwise nothing can be overwritten, so skip the cost of running git
        protected_paths += get_bundled_path("").rglob("*")
        for path in config_paths:
            protected_paths += _find_referenced_paths(path, sources, refs)
    conflicts = dict.fromkeys(map(_get_file_identity, protected_paths), "is read or watched by surveygate")
    for path in output_paths:
        if os.path.isdir(path):  # noqa: PTH112
            raise InputError(f"{path} is a directory. Name a file to write.")
        identity = _get_file_identity(path)
        if reason := conflicts.get(identity):
            raise InputError(f"{path} {reason}, and would be overwritten. Choose another name for the output.")
        conflicts[identity] = "is named twice"


def _list_cache_files(output_paths: Sequence[Path]) -> list[Path]:
    """Return the existing cache files, and any that the run could create under the name of an output."""
    cache_directory = get_cache_directory(os.environ)
    names = (Path(os.path.realpath(path)).name for path in output_paths)
    return [*cache_directory.glob("*.sqlite*"), *(cache_directory / name for name in names if ".sqlite" in name)]


def _get_file_identity(path: Path) -> Hashable:
    """Return a key that is equal for all symbolic and hard links to one file."""
    try:
        stat_result = path.stat()
    except OSError, ValueError:
        return os.path.realpath(str(path).replace("\0", ""))
    return stat_result.st_dev, stat_result.st_ino


def _expand_prompt_directory(path: Path) -> list[Path]:
    """Return `path` and, if it is a directory, the user prompt files below it."""
    return [path, *(file for file in path.rglob("*") if is_prompt_file(file.name))] if path.is_dir() else [path]


def _find_referenced_paths(config_path: Path, sources: Sequence[str], refs: GitRefs | None) -> Iterator[Path]:
    project = find_project(config_path, Overrides(), needs_git=False)
    source_patterns, prompt_paths = set(sources), set[str]()
    for raw_config in set(_read_config_versions(project, refs)):
        try:
            config = parse_config(raw_config, project.config_path)
        except InputError:  # an invalid config cannot be interpreted, so treat every token as a possible path
            text = raw_config.decode(errors="replace").replace("\0", "")
            tokens = re.findall(r"""[^\s"'“”‘’=,\ufffd]+""", text) + re.findall(r"""[^\n"'“”‘’]+""", text)
            source_patterns.update(tokens, (token.strip("[]{} \r") for token in tokens))
            prompt_paths.update(token for token in tokens if re.search(r"\w", token))
        else:
            source_patterns.update(config.system_prompts, config.requests, list_referenced_files(config))
            commands = [*config.capture_commands.values(), config.application.command if config.application else ""]
            source_patterns.update(word.strip("'\"") for command in commands for word in command.split())
            prompt_paths.update(filter(None, [config.user_prompts]))
    config_directory, working_tree = project.root / project.config_directory, project.working_tree
    for prompt_path in prompt_paths:
        with suppress(OSError, ValueError):
            yield from _expand_prompt_directory(config_directory / prompt_path.replace("\\", "/"))
    for pattern in source_patterns:
        # Protect the literal path, with and without a `:NAME` suffix, even if `Source.parse` rejects it.
        yield from (config_directory / pattern, config_directory / pattern.rpartition(":")[0])
        with suppress(SurveygateError, OSError):
            source = Source.parse(project.config_directory, pattern)
            yield from (project.root / path for path in working_tree.match_files(source.path))


def _read_config_versions(project: Project, refs: GitRefs | None) -> Iterator[bytes]:
    """Yield the config file's content in the working tree and at `refs`, skipping what cannot be read."""
    with suppress(InputError):
        yield read_bytes(project.root / project.config_path)
    if refs and project.git:
        with suppress(SurveygateError):
            yield from filter(None, (tree.read_file(project.config_path) for tree in project.resolve_trees(*refs)))
