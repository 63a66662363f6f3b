"""Locate a project's config on base and head, and load it with the overrides applied."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from surveygate.config.load import apply_gate_overrides, parse_config
from surveygate.config.settings import Config
from surveygate.errors import InputError
from surveygate.repository.git import Git, open_repository
from surveygate.repository.trees import CommitTree, DirectoryTree, Tree, resolve_repository_path
from surveygate.sources.side import Side


@dataclass(frozen=True)
class Overrides:
    """Settings from the command line or the workflow, which take precedence over the config."""

    system_prompts: tuple[str, ...] = ()
    user_prompts: Path | None = None
    gate: Mapping[str, Any] = field(default_factory=dict)
    default_model: str | None = None  # applies only if the config sets no model
    base_model: str | None = None
    head_model: str | None = None


@dataclass(frozen=True)
class Project:
    root: Path
    config_path: str  # relative to `root`
    git: Git | None
    overrides: Overrides = field(default_factory=Overrides)

    @property
    def config_directory(self) -> str:
        return posixpath.dirname(self.config_path)

    @property
    def working_tree(self) -> DirectoryTree:
        return DirectoryTree(self.root, self.git)

    def get_tree(self, ref: str | None) -> Tree:
        """Return the commit that `ref` names, or the working tree if there is no `ref` or no repository."""
        return CommitTree(self.git, self.git.resolve_commit(ref), ref=ref) if ref and self.git else self.working_tree

    def resolve_trees(self, base: str | None, head: str | None) -> tuple[Tree, ...]:
        """Return `base`, or else each default base in order of preference, and then `head` or the working tree."""
        assert self.git
        head_tree = self.get_tree(head)
        if base:
            return self.get_tree(base), head_tree
        default_bases = self.git.list_default_bases(head or "HEAD", self.config_path)
        return *(CommitTree(self.git, sha, ref=ref) for sha, ref in default_bases), head_tree

    def read_config(self, tree: Tree) -> Config | None:
        """Return the config in `tree` without overrides, or None if the file does not exist."""
        data = tree.read_file(self.config_path)
        return None if data is None else parse_config(data, self.config_path)

    def apply_overrides(self, config: Config | None, forced_model: str | None = None) -> Config:
        config = config or Config()
        config = replace(
            config,
            system_prompts=self.overrides.system_prompts or config.system_prompts,
            model=forced_model or config.model or self.overrides.default_model,
            forced_model=forced_model,
        )
        return apply_gate_overrides(config, self.overrides.gate)

    def load_side(self, tree: Tree) -> Side:
        config = self.read_config(tree)
        if config is None and not self.overrides.system_prompts:
            raise self.create_missing_config_error()
        return Side(tree, self.apply_overrides(config, self.overrides.head_model), self.config_directory)

    def create_missing_config_error(self) -> InputError:
        return InputError(f"{self.config_path} does not exist. Run `surveygate init`, or name the config file.")


def find_project(
    config_path: Path, overrides: Overrides, needs_git: bool = True, git_settings: Mapping[str, str] | None = None
) -> Project:
    """Return the project for `config_path`, which need not exist. Without git, its root is the config's directory."""
    path = config_path.absolute().parent.resolve() / config_path.name
    try:
        git = open_repository(next(directory for directory in path.parents if directory.is_dir()), git_settings)
    except InputError:
        if needs_git:
            raise
        return Project(path.parent, path.name, None, overrides)
    return Project(git.root, path.relative_to(git.root).as_posix(), git, overrides)


_MAX_CONFIG_CANDIDATES = 200
_WORKFLOW_MODEL_INPUT = re.compile(rb"""(?<![\w-])model: *["']?([A-Za-z][\w-]*/[\w./:@-]+)""")


def find_base_project(project: Project, base: Tree, head: Tree) -> Project:
    """Return `project` with the base's config path and workflow model, either of which the change may have edited."""
    if model := project.overrides.default_model:
        overrides = replace(project.overrides, default_model=_find_base_workflow_model(model, base, head))
        project = replace(project, overrides=overrides)
    if base.has_file(project.config_path) or not head.has_file(project.config_path):
        return project
    candidates = {}
    deleted_paths = [path for path in base.list_deleted_files(head) if path.endswith(".toml")]
    for path in sorted(deleted_paths, key=lambda path: "surveygate" not in path)[:_MAX_CONFIG_CANDIDATES]:
        with suppress(InputError):
            config = replace(project, config_path=path).read_config(base)
            if config and (config.system_prompts or config.requests or config.user_message or config.application):
                candidates[path] = config
    if len(candidates) > 1:
        head_config = project.read_config(head)
        candidates = {path: config for path, config in candidates.items() if config == head_config} or candidates
    if len(candidates) > 1:
        raise InputError(
            f"{project.config_path} is new, and may have been moved from {' or '.join(list(candidates)[:4])}. "
            "Move one config at a time."
        )
    return replace(project, config_path=next(iter(candidates), project.config_path))


def remap_moved_prompts(
    base_config: Config, base_project: Project, head_project: Project, base: Tree, head_config: Config
) -> Config:
    """Return `base_config` with `user_prompts` relative to the head's config directory.

    If the base does not track that path, the head's `user_prompts` takes precedence.
    """
    if base_project.config_directory == head_project.config_directory or not base_config.user_prompts:
        return base_config
    path = resolve_repository_path(base_project.config_directory, base_config.user_prompts)
    is_tracked = base.has_file(path) or base.list_files(path)
    relative_path = posixpath.relpath(path, head_project.config_directory or ".")
    return replace(base_config, user_prompts=relative_path if is_tracked else head_config.user_prompts or relative_path)


def _find_base_workflow_model(head_model: str, base: Tree, head: Tree) -> str:
    """Return the `model` input that `head_model` replaced, or `head_model`. Only the head's workflow is executed."""
    for path in base.list_files(".github/workflows"):
        base_models, head_models = (
            [name.decode() for name in _WORKFLOW_MODEL_INPUT.findall(tree.read_file(path) or b"")]
            for tree in (base, head)
        )
        removed_models = set(base_models) - set(head_models)
        if head_models.count(head_model) > base_models.count(head_model) and removed_models:
            if len(removed_models) > 1:
                raise InputError(
                    f"{path} replaces several models, so the base model is unknown. Replace one at a time."
                )
            return str(removed_models.pop())
    return head_model
