"""Give a checkout its own copies of the working tree's ignored files, except those derived from the application's code.

Nothing is a symbolic link to the working tree. Node.js and PHP resolve links, so a workspace package or Composer's
autoloader would load the working tree's code, and `npm ci` or `uv run` would modify the working tree's dependencies.
"""

import os
import re
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from surveygate.repository.git import Git

BUILD_OUTPUT, DERIVED_FILE = "build output", "quotes a changed file"
_LARGE_DATA = "larger than 1 GiB; name it by its absolute path to share it"
_DEPENDENCY_NAMES = frozenset(
    {"node_modules", "vendor", "site-packages", "__pypackages__", ".pixi", ".yarn", ".bundle"}
)
_BUILD_NAMES = frozenset({"dist", "build", "out", "target", ".next", ".nuxt", ".output", ".svelte-kit", ".vercel"})
_CACHE_PATH = re.compile(
    r"(^|/)(__pycache__|\.(mypy|pytest|ruff)_cache|\.(turbo|tox|nox|hypothesis)|surveygate-report|bootstrap/cache/.*"
    r"|storage/framework/views/.*|[^/]*\.(py[co]|tsbuildinfo|log))$"
)
_CODE_FILE = re.compile(r"\.([cm]?[jt]sx?|pyz?|php|phar|rb|so|node|wasm|jar|class|dll|exe)$")
_EXECUTABLE_HEADERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"#!")
_SETTINGS_FILE = re.compile(r"(?i)(^|[._-])(config|settings|secrets?|credentials|keys|env|local|version|pnp)[._-]")
_TEXT_FILE = re.compile(r"\.(json|txt|md|ya?ml|toml|xml|html|prompt|j2|jinja2?)$")
_PACKAGE_CODE_FILE = re.compile(rf"{_CODE_FILE.pattern}|\.(py[ci]|map|md|h|dylib|so\.[\d.]+)$")
_REGENERATED_NAMES = frozenset({".prisma", "prisma", "composer"})  # package directories that a tool rewrites in place
_FILE_WITH_PATHS = re.compile(r"(/bin/[^/]+|/\.bin/[^/]+|/\.env[^/]*|/__editable__[^/]*|\.pth|\.egg-link)$")
_MAX_COPIED_PACKAGE_FILES = 2000
_MAX_DATA_BYTES = 2**30
_MAX_TEXT_BYTES = 2**20


def list_ignored_paths(git: Git) -> list[str]:
    """Return the outermost ignored files and directories, and dependencies and `.env` if merely untracked."""
    options = ("ls-files", "-z", "--others", "--exclude-standard", "--directory")
    ignored, untracked = (
        {path.rstrip("/") for path in git.run_command(*options, *extra_options).split("\0") if path}
        for extra_options in (["--ignored"], [])
    )
    paths = ignored | {path for path in untracked if is_dependency_directory(git.root / path) or path.endswith(".env")}
    return sorted(path for path in paths if paths.isdisjoint(map(str, Path(path).parents)))


def is_dependency_directory(path: Path) -> bool:
    return path.name in _DEPENDENCY_NAMES or any(os.path.lexists(path / name) for name in ("pyvenv.cfg", "conda-meta"))


class IgnoredFileCopier:
    def __init__(
        self, working_tree: Path, root: Path, source_phrases: Collection[bytes], unaffected_packages: Collection[str]
    ) -> None:
        """`source_phrases` occur in the working tree's files that differ from the commit at `root`.

        The build output of `unaffected_packages` is the same for both, so it is copied.
        """
        self._unaffected_packages = [working_tree / directory for directory in unaffected_packages]
        self._working_tree, self._root, self._source_phrases = working_tree, root, source_phrases
        self._package_file_count = 0
        self._files_with_paths: list[Path] = []
        self.omitted_paths: dict[str, str] = {}  # the reason, by path

    def copy_paths(self, paths: Collection[str], redirect_paths: Callable[[str], str]) -> None:
        for path in paths:
            self._copy_path(path)
        for file_path in self._files_with_paths:  # last, because only a path that the checkout has is redirected
            text = file_path.read_bytes().decode(errors="surrogateescape")
            if "\0" not in text and (redirected := redirect_paths(text)) != text:
                file_path.chmod(file_path.stat().st_mode | 0o200)
                file_path.write_bytes(redirected.encode(errors="surrogateescape"))

    def _copy_path(self, path: str) -> None:
        source, destination = self._working_tree / path, self._root / path
        if _CACHE_PATH.search(path) or not destination.parent.resolve().is_relative_to(self._root):
            return
        if os.path.lexists(destination):  # tracked in the commit
            return
        # A Prisma client is generated from the database schema, like an installed package.
        is_dependency = is_dependency_directory(source) or (source.name == "prisma" and source.is_dir())
        is_dependency |= not _DEPENDENCY_NAMES.isdisjoint(path.split("/"))  # as with `vendor/*` and `!vendor/.keep`
        try:
            if not is_dependency and (reason := self._find_omission_reason(source)):
                self.omitted_paths[path] = reason
                if reason == _LARGE_DATA:  # a link to itself fails on access, where an absent index might be created
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    destination.symlink_to(destination.name)
                elif source.name not in _BUILD_NAMES and source.is_dir() and not source.is_symlink():
                    for child in filter(is_dependency_directory, source.iterdir()):
                        self._copy_path(f"{path}/{child.name}")
                return
            destination.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink() and source.resolve().is_relative_to(self._working_tree):
                self._copy_symlink(str(source), str(destination))
            elif source.is_dir():
                self._copy_directory(
                    str(source), str(destination), is_dependency and source.name not in _REGENERATED_NAMES
                )
            elif source.is_file():
                self._copy_file(str(source), str(destination), is_package_file=False)
        except (PermissionError, FileExistsError, NotADirectoryError, FileNotFoundError) as error:
            self.omitted_paths[path] = f"cannot be copied: {error.strerror}"

    def _find_omission_reason(self, source: Path) -> str | None:
        allows_code = source.name != ".next" and source.parent in self._unaffected_packages
        if source.name in _BUILD_NAMES and not allows_code:
            return BUILD_OUTPUT
        files = [source] if not source.is_dir() else (parent / n for parent, _, names in source.walk() for n in names)
        byte_count = 0
        for path in filter(Path.is_file, files):
            byte_count += (size := path.stat().st_size)
            if byte_count > _MAX_DATA_BYTES:
                return _LARGE_DATA
            if not allows_code and _is_build_output(path):
                return BUILD_OUTPUT
            if size < _MAX_TEXT_BYTES and (_TEXT_FILE.search(path.name) or _CODE_FILE.search(path.name)):
                content = path.read_bytes()
                if any(phrase in content for phrase in self._source_phrases):
                    return DERIVED_FILE
        return None

    def _copy_directory(self, source: str, destination: str, is_dependency: bool) -> None:
        os.mkdir(destination)  # noqa: PTH102  `Path` objects would double the time for 100,000 files
        with os.scandir(source) as entries:
            for entry in entries:
                target = f"{destination}/{entry.name}"
                if entry.is_symlink():
                    self._copy_symlink(entry.path, target)
                elif entry.is_file():
                    self._copy_file(entry.path, target, is_dependency)
                elif entry.is_dir() and entry.name not in (".cache", ".vite", ".git"):
                    self._copy_directory(entry.path, target, is_dependency and entry.name not in _REGENERATED_NAMES)

    def _copy_symlink(self, source: str, destination: str) -> None:
        """A link that resolves to the working tree, even through `npm link`'s global directory, gets the checkout's."""
        target = Path(source).resolve()
        if target.is_relative_to(self._working_tree):
            target = self._root / target.relative_to(self._working_tree)
        elif not (relative_target := Path(source).readlink()).parent.name and relative_target.name != "..":
            target = relative_target  # `bin/python3 -> python` must stay in its virtual environment
        Path(destination).symlink_to(target)

    def _copy_file(self, source: str, destination: str, is_package_file: bool) -> None:
        """In a large installation, hard-link the packages' code, as pnpm and uv do: it is ten times as fast."""
        if _FILE_WITH_PATHS.search(source) and Path(source).stat().st_size < _MAX_TEXT_BYTES:
            self._files_with_paths.append(Path(destination))
        elif is_package_file:
            self._package_file_count += 1
            if self._package_file_count > _MAX_COPIED_PACKAGE_FILES and _PACKAGE_CODE_FILE.search(source):
                with suppress(OSError):  # another file system
                    return os.link(source, destination)
        shutil.copy2(source, destination)
        return None


def _is_build_output(path: Path) -> bool:
    """Assume that ignored code is generated, unless it is a file of settings such as `local_settings.py`."""
    if _CODE_FILE.search(path.name):
        has_source = path.suffix.endswith("js") and path.with_suffix(path.suffix.replace("js", "ts")).exists()
        return has_source or not _SETTINGS_FILE.search(path.name)
    with path.open("rb") as file:
        return file.read(4).startswith(_EXECUTABLE_HEADERS) and os.access(path, os.X_OK)
