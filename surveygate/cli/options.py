"""Options shared by several commands."""

from pathlib import Path
from typing import Annotated

from typer import Option

from surveygate.llm.options import MAX_CONCURRENCY

ConfigPath = Annotated[Path | None, Option("--config", help="The config file.  [default: surveygate.toml]")]
JsonPath = Annotated[Path | None, Option("--json", help="Write the JSON report here.")]
MarkdownPath = Annotated[Path | None, Option("--markdown", help="Write the Markdown report here.")]
HtmlPath = Annotated[Path | None, Option("--html", help="Write the HTML report here.")]
JunitPath = Annotated[Path | None, Option("--junit", help="Write JUnit XML here.")]
AllFeatures = Annotated[bool, Option("--all-features", help="Print every feature, not only those that moved.")]
OutputPath = Annotated[Path | None, Option("--output", "-o", help="Write here, not to standard output.")]
Concurrency = Annotated[
    int | None, Option(min=1, max=MAX_CONCURRENCY, help="The most requests at once.  [default: 64 a comparison]")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show calls, tokens and cost; make no request.")]
Full = Annotated[bool, Option("--full", help="Use all max_prompts, with no early stop.")]
Batch = Annotated[bool, Option("--batch", help="Use the provider's batch API: half price, up to a day.")]
Fresh = Annotated[bool, Option("--fresh", help="Use no cached reply.")]
Deadline = Annotated[
    float | None, Option(min=0.001, help="Minutes allowed for generation.  [default: 60; 1500 with --batch]")
]
Source = Annotated[str | None, Option("--source", help="The system prompt to use, written as in the config.")]
