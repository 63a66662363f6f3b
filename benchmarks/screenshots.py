"""Take screenshots of the comment and the HTML report for a pass, a drift, a fault and several comparisons.

The headline of a comment needs an emoji font, such as Noto Color Emoji.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import corpus
from tests.harness.browser import open_browser
from tests.harness.provider import FakeProvider
from tests.harness.rendering import render_github_markdown
from tests.harness.repository import PROMPT_PATH, Repository
from tests.harness.scenarios import PROMPT_EDITS, configure_provider

# An approximation of GitHub's stylesheet for comments.
COMMENT_STYLE = """
body { width: 820px; margin: 0; padding: 4px 20px 8px; font: 14px/1.5 system-ui, sans-serif; color: #1f2328 }
h2 { border-bottom: 1px solid #d1d9e0; padding-bottom: .3em; font-size: 1.5em }
table { border-collapse: collapse; margin-bottom: 14px } td, th { border: 1px solid #d1d9e0; padding: 6px 13px }
tr:nth-child(2n) { background: #f6f8fa } details { margin-bottom: 12px } a { color: #0969da }
code { font: 12px ui-monospace, monospace; background: #818b981f; padding: .2em .4em; border-radius: 6px }
pre { background: #f6f8fa; padding: 14px; border-radius: 6px; overflow: auto } pre code { background: none; padding: 0 }
blockquote { margin: 0; padding: 0 1em; color: #59636e; border-left: .25em solid #d1d9e0 }
blockquote ul { padding-left: 1em }
"""


def generate_reports(temporary_directory: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the Markdown report and the HTML report of each scenario."""
    report_paths = temporary_directory / "comment.md", temporary_directory / "report.html"
    output_flags = "--markdown", report_paths[0], "--html", report_paths[1]
    with closing(FakeProvider()) as provider:
        configure_provider(provider)
        repository = Repository(temporary_directory, provider.get_environment())
        for name, edit in PROMPT_EDITS.items():
            repository.commit({PROMPT_PATH: corpus.V1 + edit})
            repository.run("check", *output_flags, explain=True)
            yield name, *(path.read_text() for path in report_paths)
        repository.run("compare", *map(corpus.get_recording_path, ("v1", "v1-again", "v2")), *output_flags)
        yield "experiment", *(path.read_text() for path in report_paths)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    with TemporaryDirectory() as temporary_directory, open_browser() as browser:
        for name, markdown, html in generate_reports(Path(temporary_directory)):
            comment = f"<!doctype html><style>{COMMENT_STYLE}</style>{render_github_markdown(markdown)}"
            views = {
                f"{width}-{color_scheme}": (html, width, color_scheme)
                for width, color_scheme in product((1150, 390), ("light", "dark"))
            }
            views["comment"] = comment, 860, "light"
            views["comment-open"] = comment.replace("<details>", "<details open>"), 860, "light"
            for view_name, (content, width, color_scheme) in views.items():
                height = 900 if content is html else 100  # the page limits its diff and its grid to the viewport
                page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=color_scheme)
                page.set_content(content)
                page.screenshot(path=output_directory / f"{name}-{view_name}.png", full_page=True)
                page.close()
