"""Compare unpaired recordings at a common mix of user prompts, and give no verdict where they have none."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import compress

from surveygate.config.settings import Policy
from surveygate.errors import NoVerdict
from surveygate.metrics.pairing_slices import find_pairing_slices
from surveygate.metrics.slices import Slice
from surveygate.results import ComparisonResult
from surveygate.stats.mix import Members, Mix, do_prompts_differ, match_mix
from surveygate.stats.plan import MIN_PAIRS_TO_PASS
from surveygate.surveys.pairing import Pairing, strip_template

_MIN_KEPT_FRACTION = 0.5  # a pass never rests on a minority of the rows
_MAX_UNEXAMINED_FRACTION = 0.1
_MAX_DESCRIBED_CHANGES = 3
# Matching on what generated a reply, or on a number that may measure it, would hide real drift. A template can
# change every prompt's length.
_UNMATCHED_SLICE_NAME = re.compile(
    r"""length:
    | [^=:]*(version|revision|release|variant|experiment|deploy|commit|rollout|canary|prompt_?(name|template))[^=:]*[=:]
    | ([^=:]*[._])?(ab_?(test|group)|arm|treatment|flags?|build|llm|engine|backend|generator|pipeline)([._][^=:]*)?[=:]
    | [^=]*=([v-]?[\d.]+|canary|stable|control|treatment|baseline|candidate)$""",
    re.IGNORECASE | re.VERBOSE,
)
_REPLAY_ADVICE = "To compare on the same prompts, run `surveygate replay` on the base recording."


def compare_unpaired(
    pairing: Pairing, members: Members, policy: Policy, compare_rows: Callable[[Pairing, Members], ComparisonResult]
) -> ComparisonResult:
    """Return the result of `compare_rows` on the rows that `match_mix` keeps. Raises `NoVerdict` if confounded."""
    mix = match_mix(_select_matched_members(pairing, members, policy), len(pairing.base), len(pairing.head))
    (base_rows, head_rows), summary = mix.rows, _describe_mix(mix)
    matched = replace(
        pairing, base=[pairing.base[row] for row in base_rows], head=[pairing.head[row] for row in head_rows]
    )
    shortage = f"{summary} The recordings have too few requests of the same kinds for a verdict. {_REPLAY_ADVICE}"
    if mix.changes and min(len(base_rows), len(head_rows)) < MIN_PAIRS_TO_PASS:
        raise NoVerdict(shortage)
    result = compare_rows(matched, mix.select_members(members))
    analysis = result.measurements and result.measurements.analysis
    untested_names = {item.slice.name for item in analysis.slices if item.status == "untested"} if analysis else set()
    unexamined_fraction = mix.compute_unexamined_fraction(untested_names)
    if result.verdict == "fail":
        base_texts, head_texts = (
            strip_template([sample.prompt.text for sample in side]) for side in (matched.base, matched.head)
        )
        if do_prompts_differ(base_texts, head_texts):
            raise NoVerdict(
                f"{summary} The surveys differ, but so do the user prompts, in a way that no slice accounts for. "
                f"{_REPLAY_ADVICE} Or add a column or a pattern under [slices] that tells the requests apart.".lstrip()
            )
    elif mix.is_kept.mean() < _MIN_KEPT_FRACTION or unexamined_fraction > _MAX_UNEXAMINED_FRACTION:
        raise NoVerdict(shortage)
    if not mix.changes:
        return result
    is_stable = (
        analysis
        and result.verdict == "pass"
        and not any(slice_.name in untested_names for slice_, _, _ in mix.changes)
        and not (analysis.has_accepted_movement or analysis.list_failed_features())
    )
    note = f"The sides were compared at a common mix, on a random {mix.is_kept.mean():.0%} of the rows."
    return replace(
        result,
        mix_summary=summary + (" Within each slice, nothing moved." if is_stable else ""),
        notes=[note, *result.notes],
    )


def _select_matched_members(pairing: Pairing, members: Members, policy: Policy) -> Members:
    """The verdict must not depend on `quote`, so this reads the names that include the columns' values."""
    named_slices = members if policy.include_excerpts else find_pairing_slices(pairing, policy.rules.slices, True)
    return dict(compress(members.items(), (_can_match(slice_, policy) for slice_ in named_slices)))


def _can_match(slice_: Slice, policy: Policy) -> bool:
    is_configured = policy.rules.slices.columns is not None and not slice_.name.startswith("length:")
    return is_configured or not _UNMATCHED_SLICE_NAME.match(slice_.name)


def _describe_mix(mix: Mix) -> str:
    return " ".join(
        f"{slice_.label} {'rose' if head > base else 'fell'} from {base:.0%} to {head:.0%} of requests."
        for slice_, base, head in mix.changes[:_MAX_DESCRIBED_CHANGES]
    )
