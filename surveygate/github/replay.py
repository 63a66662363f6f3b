"""Locate the log of the `replay` input."""

from os.path import normpath
from pathlib import Path

from surveygate.errors import InputError, NoVerdict
from surveygate.github.event import Event
from surveygate.pipeline.prepare import PreparedCheck
from surveygate.repository.trees import Tree
from surveygate.support.files import MAX_DATA_BYTES


def locate_log(event: Event, check: PreparedCheck, base: Tree, temporary_directory: Path) -> Path:
    """Return the file that an earlier step wrote, or else a copy of the log in `base`, which a change cannot edit."""
    project, name = check.project, event.get_input("replay")
    path = Path(normpath(event.workspace / name))
    if project.git and path.is_relative_to(project.root):
        relative_path = path.relative_to(project.root).as_posix()
        target = project.working_tree.resolve_symlinks(relative_path)  # raises for a link out of the repository
        is_committed = target in project.get_tree("HEAD").object_ids and not project.git.run_command(
            "ls-files", "--modified", "--", target
        )
        if (is_committed or not path.exists()) and (data := base.read_file(relative_path, MAX_DATA_BYTES)) is not None:
            copy_path = Path(temporary_directory, "log", path.name)
            copy_path.parent.mkdir()
            copy_path.write_bytes(data)
            return copy_path
        if is_committed:
            raise InputError(
                f"This change adds {name}, and a change cannot supply its own old side. Merge the log first, or fetch "
                "it in an earlier step."
            )
    if path.exists():
        return path
    if event.lacks_secrets:
        raise NoVerdict(f"The log {name} does not exist, and this run has no secrets. A {event.describe_manual_run()}")
    raise InputError(f"The input replay names {name}, which does not exist. Fetch the log in an earlier step.")
