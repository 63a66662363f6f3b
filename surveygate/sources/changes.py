"""Pair the base's request templates with the head's, as specified by the table in docs/sources.md."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from surveygate.errors import InputError
from surveygate.repository.trees import Tree
from surveygate.sources.parameter_defaults import describe_edited_defaults, reject_edited_default
from surveygate.sources.renames import are_similar, find_copies, find_renames, reject_unwatched_renames
from surveygate.sources.request_template import RequestTemplate
from surveygate.sources.side import Side
from surveygate.sources.source import CAPTURE_HINT, Source
from surveygate.support.text import truncate_list, truncate_text

_MAX_LISTED_NAMES = 8
_MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class Change:
    """Both templates mean a comparison, only `head` a smoke test, and only `base` a removal that is just reported."""

    summary: str
    base: RequestTemplate | None
    head: RequestTemplate | None

    @property
    def subject(self) -> RequestTemplate:
        """`head`, or `base` for a removal."""
        template = self.head or self.base
        assert template
        return template


def find_changes(
    base: Side,
    head: Side,
    force: bool = False,
    first_config: bool = False,
    on_edited_default: Callable[[str], None] = reject_edited_default,
) -> list[Change]:
    """Return the changes, sorted by source.

    An unchanged source is omitted, except that `force` compares it and `first_config` gives it a smoke test.
    `on_edited_default` gets a message for each edit to a parameter's default that no change covers.
    """
    validate_sources(head, base)
    base_sources, head_sources = set(base.sources), set(head.sources)
    removed, added = sorted(base_sources - head_sources), sorted(head_sources - base_sources)
    renames = find_renames(base, head, removed, added)
    pairs = {source: source for source in sorted(base_sources & head_sources)} | renames
    changes = [
        _compare_templates(base.build_template(base_source), head.build_template(head_source), force, first_config)
        for head_source, base_source in pairs.items()
    ]

    unpaired_added = [source for source in added if source not in renames]
    copies = find_copies(base, head, [source for source in unpaired_added if not base.has_source(source)])
    for source in unpaired_added:
        template = head.build_template(source)
        original = source if base.has_source(source) else copies.get(source)
        change = original and _compare_templates(
            base.build_template(original), template, force, relation="a near-copy of"
        )
        changes.append(change or Change("new source", None, template))
        pairs |= {source: original} if original else {}

    unpaired_removed = sorted(set(removed) - set(renames.values()))
    _reject_renamed_constants(base, head, unpaired_removed)
    replaced = [original for source, original in renames.items() if not are_similar(base, head, original, source)]
    reject_unwatched_renames(base, head, unpaired_removed + replaced)
    for source in removed:
        if change := _find_unwatched_edit(base, head, source):
            changes.append(change)
        elif source in unpaired_removed:
            changes.append(Change("removed", base.build_template(source), None))
    for head_source, base_source in [*pairs.items(), *((item, item) for item in removed if head.has_source(item))]:
        for message in describe_edited_defaults(base, head, base_source, head_source):
            on_edited_default(message)
    return sorted(filter(None, changes), key=lambda change: change.subject.source)


def validate_sources(side: Side, other: Side | None = None) -> None:
    """Raise `InputError` if `side` has no sources, or has a pattern without a match on either side."""
    if not side.patterns and not side.config.user_message:
        raise InputError(
            "No prompt is watched. Set system_prompts or requests in the config, or run `surveygate init`."
        )
    for pattern in side.patterns:
        if not side.match_sources(pattern) and not (other and other.match_sources(pattern)):
            raise InputError(side.describe_unmatched_pattern(pattern))


def validate_sources_tracked(side: Side, other: Tree) -> None:
    """Raise `InputError` if a source is ignored or in a submodule, or may be in one that differs in `other`."""
    sources = [Source.parse(side.config_directory, pattern) for pattern in side.patterns] + side.referenced_sources
    for pattern in dict.fromkeys(source.path for source in sources):
        for path, contains_pattern in side.tree.match_submodules(pattern).items():
            if contains_pattern or side.tree.get_submodule_revision(path) != other.get_submodule_revision(path):
                raise InputError(
                    f"{pattern} can match files in the submodule {path}, whose edits cannot be read from this "
                    "repository. Run the gate in the submodule's own repository, and watch only this one's files here."
                )
        if ignored_paths := side.tree.match_ignored_files(pattern):
            raise InputError(
                f"git ignores {_format_names(ignored_paths)}, so there is no base version to compare with. Commit it, "
                f"or change {pattern} in the config to exclude it. {CAPTURE_HINT}"
            )


def describe_unchanged_sources(base: Side, head: Side) -> Iterator[str]:
    """Yield the report notes for a check that found no changes."""
    sources = list(dict.fromkeys([*head.sources, *head.referenced_sources]))
    has_text_sources = head.patterns != head.config.requests
    suffix = ", and the config's model, parameters and placeholders" if has_text_sources else ""
    yield f"Watched: {_format_names(map(str, sources))}{suffix}."
    if head.config.requests:
        yield "Whether a request file still matches the code is for `surveygate capture --check` to say."
    partly_watched_paths = dict.fromkeys(source.path for source in sources if source.name)
    if paths := [
        path for path in partly_watched_paths if _read_tokens(base.tree, path) != _read_tokens(head.tree, path)
    ]:
        yield f"{_format_names(paths)} changed, but not in a watched key or constant. {CAPTURE_HINT}"


def _compare_templates(
    base: RequestTemplate,
    head: RequestTemplate,
    force: bool = False,
    first_config: bool = False,
    relation: str = "renamed from",
) -> Change | None:
    """Return the change between two templates, if any. `relation` is used in the summary if their sources differ."""
    changed_parts = [label for label in {**base.parts, **head.parts} if base.parts.get(label) != head.parts.get(label)]
    if base.mapping != head.mapping:
        changed_parts.append("mapping")
    if base.fingerprint != head.fingerprint:
        prefix = f"{relation} {base.source}; " if base.source != head.source else ""
        return Change(f"{prefix}{', '.join(changed_parts) or 'the request'} changed", base, head)
    if force:
        return Change("forced run", base, head)
    if changed_parts or first_config:
        return Change("mapping changed" if changed_parts else "first config", None, head)
    return None


def _find_unwatched_edit(base: Side, head: Side, source: Source) -> Change | None:
    """Return the change to a `source` that was both edited and removed from the config, so that it is still gated."""
    if not head.has_source(source):
        return None
    base_template = base.build_template(source)
    # If request files replace all system prompts, they contain the text, and the prompt file is obsolete.
    if head.config.requests and not head.config.system_prompts and not base_template.is_request_file:
        return None
    head_template = head.build_template(source)
    if base_template.is_request_file or base_template.parts["system prompt"] != head_template.parts["system prompt"]:
        return _compare_templates(base_template, head_template)
    return None


def _reject_renamed_constants(base: Side, head: Side, removed: list[Source]) -> None:
    """Raise `InputError` if the config still names a key or constant in `removed` whose file still exists."""
    in_existing_files = {source for source in removed if head.tree.has_file(source.path)}
    for pattern in head.patterns if in_existing_files else ():
        if in_existing_files.intersection(base.match_sources(pattern)) and not head.match_sources(pattern):
            raise InputError(f"{head.describe_unmatched_pattern(pattern)} Update the config, which still names it.")


def _read_tokens(tree: Tree, path: str) -> list[bytes]:
    """Return the file's whitespace-separated tokens, to compare it regardless of formatting."""
    return (tree.read_file(path) or b"").split()


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(truncate_list([truncate_text(name, _MAX_NAME_LENGTH) for name in names], _MAX_LISTED_NAMES))
