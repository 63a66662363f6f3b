"""The base's checkout has the working tree's ignored dependencies, and none of its code."""

import json
import shutil
import subprocess
import sys
import tempfile
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest

from surveygate.application import ignored_files
from surveygate.application.checkout import open_checkout
from surveygate.application.dependencies import describe_dependencies
from surveygate.errors import InputError
from surveygate.sources.project import Overrides, find_project
from tests.harness.repository import Repository, write_files

IGNORED = "node_modules\nvendor\n.venv\ndist\n.env\n__pycache__\nlocal\n*.ignored.*\nlocal_settings.py\n/generator\n"
SITE_PACKAGES = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
requires_node = pytest.mark.skipif(not shutil.which("node"), reason="requires Node.js")


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path, {})
    repository.write({".gitignore": IGNORED})
    return repository


def load_sides(repository):
    project = find_project(repository.path / "surveygate.toml", Overrides())
    return project, project.load_side(project.get_tree("HEAD")), project.load_side(project.working_tree)


@contextmanager
def open_base(repository):
    project, base, _ = load_sides(repository)
    with open_checkout(project, base) as checkout:
        yield checkout


def run_base(repository, command):
    with open_base(repository) as checkout:
        environment = checkout.build_environment(repository.environment)
        options = {"shell": True, "cwd": checkout.root, "env": environment, "capture_output": True, "text": True}
        process = subprocess.run(checkout.redirect_paths(command), **options)
    return (process.stdout + process.stderr).strip()


def create_manifest(name, **dependencies):
    return json.dumps({"name": name, "dependencies": dependencies})


@requires_node
@pytest.mark.parametrize("is_absolute", [False, True])
def test_workspace_package_resolves_to_base_even_from_another_dependency(repository, is_absolute):
    repository.commit({"packages/prompts/index.js": "module.exports = 'base'", "apps/web/main.js": "require('sdk')"})
    repository.write(
        {
            "packages/prompts/index.js": "module.exports = 'head'",
            "node_modules/@acme/prompts": (repository.path if is_absolute else Path("../..")) / "packages/prompts",
            "apps/web/node_modules/sdk": Path("../../../node_modules/.pnpm/sdk/node_modules/sdk"),
            "node_modules/.pnpm/sdk/node_modules/sdk/index.js": "console.log(require('@acme/prompts'))",
        }
    )
    assert run_base(repository, "node apps/web/main.js") == "base"


def test_autoloader_real_path_is_in_checkout(repository):
    repository.commit({})
    repository.write({"api/vendor/composer/autoload_static.php": "<?php"})
    with open_base(repository) as checkout:
        assert (checkout.root / "api/vendor/composer/autoload_static.php").resolve(True).is_relative_to(checkout.root)


def test_virtual_environment_in_repository_runs_base(repository):
    repository.commit({"libs/core/texts.py": "print('base')"})
    venv.create(directory := repository.path / ".venv", symlinks=True)
    repository.write(
        {
            "libs/core/texts.py": "print('head')",
            f".venv/{SITE_PACKAGES}/core.pth": f"{repository.path}/libs/core\n",
            f".venv/{SITE_PACKAGES}/sdk.py": "import texts",
            ".venv/bin/generate": f"#!{directory}/bin/python -I\nimport sdk",  # -I disables the import hook
        }
    )
    (directory / "bin/generate").chmod(0o755)
    assert run_base(repository, f"{directory}/bin/generate") == "base"


EDITABLE_FINDER = """import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, "%s/texts.py") if name == "texts" else None
sys.meta_path.append(Finder())
"""


@pytest.mark.parametrize("uses_finder", [False, True])
def test_editable_install_outside_repository_runs_base(repository, tmp_path, uses_finder):
    repository.commit({"libs/core/texts.py": "print('base')"})
    repository.write({"libs/core/texts.py": "print('head')"})
    venv.create(tmp_path / "environment", symlinks=True)
    source = f"{repository.path}/libs/core"
    files = {"core.pth": "import finder" if uses_finder else source, "finder.py": EDITABLE_FINDER % source}
    write_files(tmp_path / "environment" / SITE_PACKAGES, files)
    assert run_base(repository, f"{tmp_path}/environment/bin/python -Bc 'import texts'") == "base"


def test_module_of_head_alone_cannot_be_imported(repository):
    repository.commit({})
    repository.write({"added.py": "print('head')"})
    code = "import os, sys; sys.path.append(os.environ['SURVEYGATE_WORKING_TREE']); import added"
    assert "No module named 'added' in this commit" in run_base(repository, f'{sys.executable} -Bc "{code}"')


def test_sources_take_precedence_over_installed_python_copy(repository):
    repository.commit({"libs/core/src/texts.py": "print('base')"})
    venv.create(repository.path / ".venv", symlinks=True)
    origin = json.dumps({"url": (repository.path / "libs/core").as_uri(), "dir_info": {}})
    files = {"texts.py": "print('head')", "core-1.dist-info/direct_url.json": origin}
    write_files(repository.path / ".venv" / SITE_PACKAGES, files)
    assert run_base(repository, ".venv/bin/python -Bc 'import texts'") == "base"


def test_installed_copy_of_changed_package_is_refused(repository):
    repository.commit(
        {"package.json": create_manifest("app", core="file:core"), "core/package.json": create_manifest("core")}
    )
    repository.write({"core/index.js": "head", "node_modules/core/index.js": "head"})
    with pytest.raises(InputError, match="node_modules/core is an installed copy"):
        run_base(repository, "true")


def test_ignored_data_is_copied_with_paths_redirected(repository):
    repository.commit({"prompts/system.txt": "base"})
    files = {"local/index.db": "index", "local_settings.py": "DEBUG = 1", "prompts/system.txt": "head"}
    repository.write({".env": f"PROMPT={repository.path}/prompts/system.txt", **files})
    assert run_base(repository, ". ./.env; cat $PROMPT local/index.db local_settings.py") == "baseindexDEBUG = 1"


@pytest.mark.parametrize(
    ("path", "content", "reason"),
    [
        ("dist/prompts.json", "{}", "dist (build output)"),
        ("local/deep/main.js", "", "local (build output)"),
        ("main.ignored.js", "", "main.ignored.js (build output)"),
        ("generator", "\x7fELF", "generator (build output)"),
        ("prompts.ignored.json", '["Prefer closed questions always."]', "quotes a changed file"),
    ],
)
def test_file_derived_from_head_is_omitted(repository, path, content, reason):
    repository.commit({})
    repository.write({path: content, "prompts/system.txt": "Prefer closed questions always.\n"})
    (repository.path / path).chmod(0o755)
    with open_base(repository) as checkout:
        assert not (checkout.root / path).exists()
        assert checkout.redirect_paths(f"{repository.path}/{path}") == f"{checkout.root}/{path}"
        assert reason in checkout.describe_omitted_paths()


def test_file_derived_from_source_that_lost_text_is_omitted(repository):
    repository.commit({"prompts/system.txt": "You write short surveys\nAsk open questions"})
    repository.write(dict.fromkeys(["prompts/system.txt", "prompts.ignored.json"], "You write short surveys"))
    assert "No such file" in run_base(repository, "cat prompts.ignored.json")


def test_oversized_data_cannot_be_recreated_empty_and_is_shared_by_absolute_path(repository, monkeypatch):
    monkeypatch.setattr(ignored_files, "_MAX_DATA_BYTES", 1)
    repository.commit({})
    repository.write({"local/index.db": "index"})
    assert run_base(repository, f"mkdir -p local 2>/dev/null || cat {repository.path}/local/index.db") == "index"


def test_bytecode_of_head_is_omitted(repository):
    repository.commit({"app/main.py": ""})
    repository.write({"app/__pycache__/main.cpython-315.pyc": "head"})
    assert run_base(repository, "ls app") == "main.py"


@pytest.mark.parametrize(
    ("changed_path", "expected_paths"),
    [("web/main.js", ["core/dist", "ui/dist"]), ("core/main.js", []), ("ui/main.js", ["core/dist"]), ("shared.js", [])],
)
def test_build_output_is_copied_only_for_unaffected_packages(repository, changed_path, expected_paths):
    dependencies = {"core": {}, "ui": {"core": "*"}, "web": {"ui": "*"}}
    repository.commit({f"{name}/package.json": create_manifest(name, **dependencies[name]) for name in dependencies})
    repository.write({changed_path: "head", **{f"{name}/dist/main.js": "" for name in dependencies}})
    assert run_base(repository, "ls -d */dist 2>/dev/null").split() == expected_paths


def test_base_cannot_modify_or_delete_working_tree_files(repository):
    repository.commit({})
    files = dict.fromkeys(["node_modules/sdk/index.js", "local/index.db", ".env"], "original")
    repository.write({**files, "node_modules/prompts": repository.path / "prompts"})
    run_base(repository, f"echo modified | tee {' '.join(files)}; rm -r node_modules/*/* local/*")
    assert {path: (repository.path / path).read_text() for path in files} == files
    assert repository.git("status", "--short") == ""


def test_large_installation_hard_links_only_package_code(repository, monkeypatch):
    monkeypatch.setattr(ignored_files, "_MAX_COPIED_PACKAGE_FILES", 0)
    repository.commit({})
    paths = ["node_modules/sdk/index.js", "node_modules/sdk/state.json", "node_modules/.prisma/client/index.js"]
    repository.write(dict.fromkeys(paths, "original"))
    with open_base(repository) as checkout:
        assert [(checkout.root / path).samefile(repository.path / path) for path in paths] == [True, False, False]
    assert all((repository.path / path).exists() for path in paths)


def test_dependencies_are_found_without_root_gitignore(repository):
    repository.commit({".gitignore": None, "vendor/.gitignore": "*\n!.gitignore"})
    paths = ["node_modules/sdk/index.js", "vendor/sdk/index.php", "env/pyvenv.cfg", "env/lib/sdk.py", ".env"]
    repository.write({"env/.gitignore": "*", **dict.fromkeys(paths, "1")})
    assert run_base(repository, f"cat {' '.join(paths)}") == "11111"


def test_submodule_is_extracted_at_base_commit(repository):
    repository.git("clone", ".", "library")
    repository.commit({})
    repository.write({"library/surveygate.toml": "head"})
    assert run_base(repository, "cat library/surveygate.toml").startswith("system_prompts")


def test_temporary_directory_inside_repository_is_refused(repository, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(repository.path))
    with pytest.raises(InputError, match="Set TMPDIR"):
        run_base(repository, "true")


@pytest.mark.parametrize(
    ("path", "base_content", "head_content", "has_note"),
    [
        ("web/package-lock.json", "1", "2", True),
        ("requirements/prod.txt", "openai==1", "openai==2", True),
        ("uv.lock", "1", None, True),
        ("package.json", create_manifest("app", ai="5"), create_manifest("app", ai="6"), True),
        ("package.json", create_manifest("app", ai="5"), create_manifest("renamed", ai="5"), False),
        ("main.py", "1", "2", False),
    ],
)
def test_note_names_differing_dependency_declarations(repository, path, base_content, head_content, has_note):
    repository.commit({path: base_content})
    repository.write({path: head_content})
    notes = describe_dependencies(*load_sides(repository))
    assert [path in note and "has the new side's version" in note for note in notes] == [True] * has_note


def test_note_says_when_working_tree_has_base_dependencies(repository):
    repository.commit_to_main({"uv.lock": "1"})
    repository.commit({"uv.lock": "2"})
    repository.git("checkout", "main")
    project, base, _ = load_sides(repository)
    (note,) = describe_dependencies(project, base, project.load_side(project.get_tree("change")))
    assert "has the old side's version" in note


def test_check_of_ignored_build_output_has_no_verdict(repository):
    repository.commit_to_main({"surveygate.toml": '[application]\ncommand = "cat dist/survey.json"'})
    repository.write({"dist/survey.json": '{"questions": [{"text": "Why?", "type": "open_ended"}]}'})
    repository.commit({"main.ts": "head"})
    run = repository.run("check")
    assert run.exit_code == 3
    assert "dist (build output)" in run.text
