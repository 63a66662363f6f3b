"""Read and match the files of a commit or a directory. Paths are POSIX paths relative to the repository root."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from surveygate.errors import InputError, NoVerdict
from surveygate.repository.git import Git
from surveygate.support.files import MAX_SOURCE_BYTES, read_bytes, validate_file_size

_MAX_SYMLINK_DEPTH = 20
_MAX_PATH_LENGTH = 4096
_SYMLINK_MODE = "120000"
_SUBMODULE_MODE = "160000"
_UNCOMMITTED = "uncommitted"  # replaces the object ID of content that git has not stored
_WILDCARD = re.compile(r"[*?\[]")
_TOOL_ARTIFACT = re.compile(r"(^|/)(\.[^/]*|__pycache__/.*)$|~$")  # dotfiles, bytecode and editor backups


class _Entry(NamedTuple):
    mode: str
    object_id: str


def resolve_repository_path(directory: str, relative_path: str) -> str:
    """Join and normalize the two paths. Raise `InputError` if the result is outside the repository or in `.git`."""
    path = posixpath.normpath(posixpath.join(directory, relative_path.replace("\\", "/")))
    segments = path.lower().split("/")
    if segments[0] in ("", "..") or ".git" in segments or "\0" in path:
        raise InputError(f"{relative_path} is outside the repository's files. Use a path relative to the config file.")
    return path


class Tree(ABC):
    """The files of one side of a comparison."""

    label: str  # identifies the tree in messages and reports
    ref = ""  # describes how a commit was selected, such as the name of its branch

    @property
    @abstractmethod
    def object_ids(self) -> Mapping[str, str]:
        """The git object ID of each path, or `_UNCOMMITTED`."""

    @property
    @abstractmethod
    def submodule_paths(self) -> Collection[str]: ...

    @abstractmethod
    def _list_paths(self) -> Collection[str]: ...

    @abstractmethod
    def _is_file(self, path: str) -> bool: ...

    @abstractmethod
    def _read_symlink(self, path: str) -> str | None:
        """Return the target, relative to the link's directory, or None if `path` is not a symlink."""

    @abstractmethod
    def _read_bytes(self, path: str, max_bytes: int) -> bytes: ...

    def has_file(self, path: str) -> bool:
        return self._is_file(self.resolve_symlinks(path))

    def has_regular_file(self, path: str) -> bool:
        """Return False for a symlink without resolving it, so that an invalid unwatched link raises no error."""
        return self._read_symlink(path) is None and self._is_file(path)

    def read_file(self, path: str, limit: int = MAX_SOURCE_BYTES) -> bytes | None:
        """Return None only if the file does not exist. Raise if it is unreadable or larger than `limit` bytes."""
        real_path = self.resolve_symlinks(path)
        if not self._is_file(real_path):
            return None
        data = self._read_bytes(real_path, limit)
        validate_file_size(path, len(data), limit)
        if data.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is stored with Git LFS, so its base content is not in git. Track it directly.")
        return data

    def list_files(self, directory: str) -> list[str]:
        """Return the sorted paths under `directory`, at any depth."""
        if directory in ("", "."):
            return sorted(self._list_paths())
        prefix = f"{self.resolve_symlinks(directory)}/"
        return sorted(f"{directory}/{path[len(prefix) :]}" for path in self._list_paths() if path.startswith(prefix))

    def match_files(self, pattern: str) -> list[str]:
        """Return the files that match a glob. An existing file, such as `app/[id]/route.ts`, matches literally."""
        if self.has_file(pattern):
            return [pattern]
        directory, glob_segments = _split_glob(pattern)
        if not glob_segments:
            return []
        return [
            path
            for path in self.list_files(directory)
            if _matches_glob(glob_segments, path[len(directory) :].lstrip("/").split("/")) and self.has_file(path)
        ]

    def match_ignored_files(self, pattern: str) -> list[str]:
        """Return the files on disk that match `pattern` and that git ignores."""
        return []

    def match_submodules(self, pattern: str) -> dict[str, bool]:
        """Map each submodule that could contain a match to whether it contains every possible match."""
        directory, glob_segments = (pattern, []) if self.has_file(pattern) else _split_glob(pattern)
        prefix = self.resolve_symlinks(directory).split("/") if directory else []
        # The last segment matches a file name, unless it is `**`.
        directory_depths = range(len(glob_segments) + (glob_segments[-1:] == ["**"]))
        submodules = {}
        for path in self.submodule_paths:
            segments = path.split("/")
            if prefix[: len(segments)] == segments:
                submodules[path] = True
            elif segments[: len(prefix)] == prefix and any(
                _matches_glob(glob_segments[:depth], segments[len(prefix) :]) for depth in directory_depths
            ):
                submodules[path] = False
        return submodules

    def get_submodule_revision(self, path: str) -> str | None:
        return self.object_ids.get(path)

    def list_changed_files(self, other: Tree) -> list[str]:
        """Return the regular files of this tree that are absent from `other` or may differ there."""
        return [
            path
            for path, object_id in sorted(self.object_ids.items())
            if other.object_ids.get(path) != object_id and self.has_regular_file(path)
        ]

    def list_deleted_files(self, head: Tree) -> list[str]:
        return [path for path in self.list_changed_files(head) if not head.has_regular_file(path)]

    def resolve_symlinks(self, path: str) -> str:
        """Return the real path. Raise `InputError` for a loop or a target outside the repository."""
        segments = path.split("/")
        for _ in range(_MAX_SYMLINK_DEPTH):
            for depth in range(1, len(segments) + 1):
                if (target := self._read_symlink("/".join(segments[:depth]))) is not None:
                    try:
                        target_path = resolve_repository_path("/".join(segments[: depth - 1]), target)
                    except InputError:
                        raise InputError(f"{path} is a symbolic link to outside the repository's files.") from None
                    segments = posixpath.normpath("/".join([target_path, *segments[depth:]])).split("/")
                    break
            else:
                return "/".join(segments)
        raise InputError(f"{path} is a loop of symbolic links.")


class CommitTree(Tree):
    def __init__(self, git: Git, sha: str, local_git: Git | None = None, ref: str = "") -> None:
        """Blobs are read from `local_git` if it has them, because `git` may be a partial clone that downloads each."""
        self.git, self.sha, self.label, self.ref = git, sha, sha[:7], ref
        self._object_stores = [local_git, git] if local_git else [git]
        self._blob_cache: dict[tuple[str, int], bytes] = {}  # each uncached read starts a git process

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        output = self.git.run_command("ls-tree", "-r", "-z", "--full-tree", self.sha)
        return _parse_entries(output.split("\0"), id_column=2)

    @cached_property
    def _file_entries(self) -> dict[str, _Entry]:
        return {path: entry for path, entry in self._entries.items() if entry.mode != _SUBMODULE_MODE}

    @cached_property
    def object_ids(self) -> Mapping[str, str]:
        return {path: entry.object_id for path, entry in self._entries.items()}

    @cached_property
    def submodule_paths(self) -> Collection[str]:
        return self._entries.keys() - self._file_entries.keys()

    def extract_files(self, output_directory: Path) -> None:
        """Write every file to `output_directory`, with the submodules that are cloned, without changing an index."""
        with TemporaryDirectory() as temporary_directory:
            index_path = f"{temporary_directory}/index"
            self.git.run_command("read-tree", self.sha, GIT_INDEX_FILE=index_path)
            self.git.run_command("checkout-index", "--all", f"--prefix={output_directory}/", GIT_INDEX_FILE=index_path)
        for path in self.submodule_paths:
            submodule = replace(self.git, root=self.git.root / path)
            if (submodule.root / ".git").exists() and submodule.find_commit(self.object_ids[path]):
                CommitTree(submodule, self.object_ids[path]).extract_files(output_directory / path)

    def _list_paths(self) -> Collection[str]:
        return self._file_entries

    def _is_file(self, path: str) -> bool:
        return path in self._file_entries

    def _read_symlink(self, path: str) -> str | None:
        is_symlink = path in self._entries and self._entries[path].mode == _SYMLINK_MODE
        return self._read_bytes(path, _MAX_PATH_LENGTH).decode(errors="replace") if is_symlink else None

    def _read_bytes(self, path: str, max_bytes: int) -> bytes:
        if (path, max_bytes) in self._blob_cache:
            return self._blob_cache[path, max_bytes]
        for store in self._object_stores:
            if (data := store.read_blob(self._entries[path].object_id, max_bytes)) is not None:
                self._blob_cache[path, max_bytes] = data
                return data
        raise NoVerdict(f"Cannot read {path} at commit {self.label}. Fetch that commit in full.")


class DirectoryTree(Tree):
    """Files on disk, tracked or untracked."""

    def __init__(self, root: Path, git: Git | None = None, label: str = "working tree") -> None:
        self.root, self._git, self.label = root, git, label

    @cached_property
    def _index(self) -> dict[str, _Entry]:
        return _parse_entries(self._run_ls_files("--stage"), id_column=1)

    @cached_property
    def _untracked_paths(self) -> list[str]:
        return self._run_ls_files("--others", "--exclude-standard")

    @cached_property
    def _unignored_paths(self) -> set[str]:
        return {*self._index, *self._untracked_paths}

    @cached_property
    def object_ids(self) -> Mapping[str, str]:
        staged_ids = {path: entry.object_id for path, entry in self._index.items()}
        return staged_ids | dict.fromkeys([*self._run_ls_files("--modified"), *self._untracked_paths], _UNCOMMITTED)

    @cached_property
    def submodule_paths(self) -> Collection[str]:
        # `git ls-files` prints an untracked nested repository with a trailing slash.
        nested_repositories = [path[:-1] for path in self._untracked_paths if path.endswith("/")]
        return [path for path, entry in self._index.items() if entry.mode == _SUBMODULE_MODE] + nested_repositories

    def list_files(self, directory: str) -> list[str]:
        """Omit ignored files unless there are no others, because a generated directory is often ignored entirely."""
        if paths := super().list_files(directory):
            return paths
        real_directory = self.root / self.resolve_symlinks(directory or ".")
        relative_paths = (path.relative_to(real_directory) for path in real_directory.rglob("*") if path.is_file())
        return sorted(
            posixpath.normpath(posixpath.join(directory, path.as_posix()))
            for path in relative_paths
            if ".git" not in path.parts
        )

    def match_ignored_files(self, pattern: str) -> list[str]:
        if not self._git:
            return []
        directory, glob_segments = _split_glob(pattern)
        paths = self.match_files(pattern)
        if glob_segments and not self.has_file(pattern):
            real_directory = self.resolve_symlinks(directory) if directory else ""
            pathspec = f":(glob){posixpath.join(real_directory, *glob_segments)}"
            paths += self._run_ls_files("--others", "--ignored", "--exclude-standard", "--", pathspec)
            paths = [path for path in paths if not _TOOL_ARTIFACT.search(path.removeprefix(real_directory))]
        return [
            path for path in paths if self.has_file(path) and self.resolve_symlinks(path) not in self._unignored_paths
        ]

    def get_submodule_revision(self, path: str) -> str | None:
        if not self._git or path not in self.submodule_paths:
            return None
        status_command = ("--no-optional-locks", "status", "--porcelain", "--ignore-submodules=none")
        is_clean = path in self._index and self._git.try_command(*status_command, "--", f":(literal){path}") == ""
        return self._index[path].object_id if is_clean else _UNCOMMITTED

    def _run_ls_files(self, *options: str) -> list[str]:
        return list(filter(None, self._git.run_command("ls-files", "-z", *options).split("\0"))) if self._git else []

    def _list_paths(self) -> Collection[str]:
        return self._unignored_paths

    def _is_file(self, path: str) -> bool:
        return (self.root / path).is_file()

    def _read_symlink(self, path: str) -> str | None:
        try:
            target = (self.root / path).readlink()
        except OSError:
            return None
        return posixpath.relpath(target, (self.root / path).parent) if target.is_absolute() else target.as_posix()

    def _read_bytes(self, path: str, max_bytes: int) -> bytes:
        return read_bytes(self.root / path, max_bytes)


def _parse_entries(lines: Iterable[str], id_column: int) -> dict[str, _Entry]:
    """Parse the output of `git ls-tree` or `git ls-files --stage`."""
    rows = (line.split("\t", 1) for line in lines if line)
    return {path: _Entry(metadata[:6], metadata.split()[id_column]) for metadata, path in rows}


def _split_glob(pattern: str) -> tuple[str, list[str]]:
    """Return the longest directory prefix without a wildcard and the remaining segments, or `(pattern, [])`."""
    if not (wildcard := _WILDCARD.search(pattern)):
        return pattern, []
    directory = posixpath.dirname(pattern[: wildcard.start()])
    return directory, pattern[len(directory) :].lstrip("/").split("/")


def _matches_glob(glob_segments: list[str], path_segments: list[str]) -> bool:
    """`*` matches within one segment, and `**` matches zero or more segments."""
    segment_count = len(path_segments)
    offsets = {0}  # the lengths of the path prefixes that match so far
    for glob in glob_segments:
        if glob == "**":
            offsets = set(range(min(offsets, default=segment_count + 1), segment_count + 1))
        else:
            offsets = {
                index + 1 for index in offsets if index < segment_count and fnmatchcase(path_segments[index], glob)
            }
    return segment_count in offsets
