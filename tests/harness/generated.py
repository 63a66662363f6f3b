"""Text that is generated from the code. `make docs` rewrites it, and a test fails when it is stale."""

import json
import re

import yaml
from tabulate import tabulate

from surveygate.config.settings import Config
from surveygate.config.validation import get_config_schema
from surveygate.metrics.faults.catalog import list_fault_types
from surveygate.metrics.features import ALL_FEATURES
from surveygate.scaffold.workflow import Workflow
from tests.harness.repository import ROOT


def render_table(headers, rows):
    return re.sub(r"-{4,}", "---", re.sub(r" {2,}\|", " |", tabulate(rows, headers, "github", disable_numparse=True)))


def list_config_rows():
    properties, defaults = get_config_schema()["properties"], {"gate": Config().rules, "survey": Config().mapping}
    for key, schema in properties.items():
        if "description" in schema:
            yield f"`{key}`", "", schema["description"]
            continue
        for name, key_schema in schema.get("items", schema)["properties"].items():
            default = getattr(defaults.get(key), name, None)
            yield (
                f"`{key}.{name}`",
                "" if default in (None, (), {}, "") else f"`{json.dumps(default)}`",
                key_schema["description"],
            )


def render_tables():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    inputs = [
        (f"`{name}`", f"`{spec['default']}`" if "default" in spec else "", spec["description"])
        for name, spec in action["inputs"].items()
    ]
    outputs = [(f"`{name}`", spec["description"]) for name, spec in action["outputs"].items()]
    return {
        "inputs": render_table(["Input", "Default", "Meaning"], inputs),
        "outputs": render_table(["Output", "Meaning"], outputs),
        "config": render_table(["Key", "Default", "Meaning"], list(list_config_rows())),
        "faults": render_table(
            ["Fault", "A survey has it when", "Found by", "Needs English"],
            [
                (f"`{fault.name}`", fault.definition, fault.found_by, fault.needs_english)
                for fault in list_fault_types({})
            ],
        ),
        "features": render_table(
            ["Feature", "In reports", "Definition"],
            [(f"`{feature.name}`", feature.title, feature.definition) for feature in ALL_FEATURES],
        ),
    }


def render_generated_files():
    workflow = Workflow("surveygate", "./", "sample-prompts/surveygate.toml")
    files, tables = {ROOT / path: text for path, text in workflow.render_files().items()}, render_tables()
    for page in (ROOT / "docs").glob("*.md"):
        pattern = r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
        files[page] = re.sub(
            pattern, lambda match: f"{match[1]}{tables[match[2]]}\n{match[3]}", page.read_text("utf-8")
        )
    return files


if __name__ == "__main__":
    for path, text in render_generated_files().items():
        path.write_text(text, "utf-8")
