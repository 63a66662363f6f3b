"""Generate a driver: a short script that reads a user prompt on standard input and prints the survey."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from surveygate.repository.trees import Tree
from surveygate.scaffold.calls import RUNTIME_BY_SUFFIX, CallSite
from surveygate.scaffold.functions import Function
from surveygate.scaffold.toolchain import find_manifest, find_nearest_file

_PROMPT_PARAMETER = re.compile(
    r"(?:user_?)?(?:(?:prompt|topic|description|brief)(?:\s*:\s*str(?:ing)?)?"
    r"|(?:text|query|request|input|message)\s*:\s*str(?:ing)?)",
    re.IGNORECASE,
)
_RUN_PREFIX_BY_LOCK_FILE = {"uv.lock": "uv run ", "poetry.lock": "poetry run ", "Pipfile.lock": "pipenv run "}
_ADD_COMMAND_BY_LOCK_FILE = {"pnpm-lock.yaml": "pnpm add -D", "yarn.lock": "yarn add -D", "bun.lock": "bun add -D"}
_SKELETON_COMMENT = "import your generator, and call it here"


@dataclass(frozen=True)
class Driver:
    file_name: str
    lines: list[str]
    command: str
    is_skeleton: bool  # the user must write the call
    setup_command: str = ""


def generate_driver(tree: Tree, directory: str, call: CallSite, is_generator: bool) -> Driver:
    """Return a driver, to be saved in `directory`, in the language of `call`.

    It calls the function around `call` only if `is_generator`, and that function is exported and takes only the prompt.
    """
    function = call.function
    parameters = function.parameters if function and function.export_kind and is_generator else ()
    if len(parameters) != 1 or not _PROMPT_PARAMETER.fullmatch(parameters[0]):
        function = None
    match RUNTIME_BY_SUFFIX[posixpath.splitext(call.path)[1]]:
        case "python":
            return _generate_python_driver(tree, directory, call.path, function)
        case "node":
            return _generate_node_driver(tree, directory, call.path, function)
        case _:
            return _generate_php_skeleton(tree, directory, call.path)


def _generate_python_driver(tree: Tree, directory: str, path: str, function: Function | None) -> Driver:
    module_path = PurePosixPath(posixpath.relpath(path, directory or ".")).with_suffix("")
    parts = [part for part in module_path.parts if part != "__init__"]
    # The import root is the last directory that is not a package.
    root_depth = max(
        (
            depth
            for depth, part in enumerate(parts[:-1], 1)
            if part == "src" or not part.isidentifier() or _has_python_manifest(tree, directory, *parts[:depth])
        ),
        default=0,
    )
    lines = ["import json", "import sys", ""]
    lines += [f"sys.path.insert(0, {'/'.join(parts[:root_depth])!r})"] * bool(root_depth)
    call = f"your_generator(prompt)  # {_SKELETON_COMMENT}"
    if is_skeleton := not (function and parts and parts[-1].isidentifier()):
        lines += [""] * bool(root_depth)
    elif function:
        lines += [f"from {'.'.join(parts[root_depth:])} import {function.name}", ""]
        call = f"{function.name}(prompt)"
        if function.is_async:
            lines, call = ["import asyncio", *lines], f"asyncio.run({call})"
    lines += [
        "prompt = sys.stdin.read()",
        f"survey = {call}",
        "print(survey if isinstance(survey, str) else json.dumps(survey, default=vars))",
    ]
    run_prefix = _RUN_PREFIX_BY_LOCK_FILE.get(posixpath.basename(find_manifest(tree, directory, "python") or ""), "")
    return Driver("survey_driver.py", lines, f"{run_prefix}python survey_driver.py", is_skeleton)


def _has_python_manifest(tree: Tree, *segments: str) -> bool:
    return any(tree.has_file(posixpath.join(*segments, name)) for name in ("pyproject.toml", "requirements.txt"))


def _generate_node_driver(tree: Tree, directory: str, path: str, function: Function | None) -> Driver:
    package_path = find_nearest_file(tree, directory, ["package.json"])
    package_json = (package_path and tree.read_file(package_path)) or b""
    is_typescript, uses_nextjs = path.endswith(("ts", "x")), b'"next"' in package_json
    lines, call = ['import { readFileSync } from "node:fs";'], f"yourGenerator(prompt); // {_SKELETON_COMMENT}"
    if function:
        binding = function.name if function.export_kind == "default" else f"{{ {function.name} }}"
        lines.append(f'import {binding} from "./{re.sub(r"\.tsx?$", "", posixpath.relpath(path, directory or "."))}";')
        call = f"{function.name}(prompt);"
    lines += [
        "",
        "async function main() {",  # a CommonJS project has no top-level await
        '  const prompt = readFileSync(0, "utf8");',
        f"  const survey = await {call}",
        '  console.log(typeof survey === "string" ? survey : JSON.stringify(survey));',
        "}",
        "main();",
    ]
    if not is_typescript and not uses_nextjs:
        return Driver("survey-driver.mjs", lines, "node survey-driver.mjs", not function)
    command = "npx tsx survey-driver.ts"
    if uses_nextjs:  # Next.js bundles `server-only`, which loads only under the react-server condition
        command = "env NODE_PATH=node_modules/next/dist/compiled npx tsx --conditions=react-server survey-driver.ts"
    lock_file = posixpath.basename(find_manifest(tree, directory, "node") or "")
    add_command = _ADD_COMMAND_BY_LOCK_FILE.get(lock_file, "npm install -D")
    setup_command = "" if b'"tsx"' in package_json else f"{add_command} tsx"
    return Driver("survey-driver.ts", lines, command, not function, setup_command)


def _generate_php_skeleton(tree: Tree, directory: str, path: str) -> Driver:
    def format_path(file_path: str) -> str:
        return f"__DIR__ . '/{posixpath.relpath(file_path, directory or '.')}'"

    lines = ["<?php"]
    if composer_path := find_nearest_file(tree, posixpath.dirname(path), ["composer.json"]):
        lines.append(f"require {format_path(posixpath.join(posixpath.dirname(composer_path), 'vendor/autoload.php'))};")
    if laravel_path := find_nearest_file(tree, posixpath.dirname(path), ["bootstrap/app.php"]):
        kernel = r"Illuminate\Contracts\Console\Kernel"
        lines.append(f"(require {format_path(laravel_path)})->make({kernel}::class)->bootstrap();")
    lines += [
        "",
        "$prompt = stream_get_contents(STDIN);",
        "$survey = yourGenerator($prompt); // call your generator here",
        "echo is_string($survey) ? $survey : json_encode($survey);",
    ]
    return Driver("survey-driver.php", lines, "php survey-driver.php", is_skeleton=True)
