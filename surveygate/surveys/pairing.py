"""Pair the base and head samples of a comparison, and remove duplicates."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

from surveygate.errors import InputError
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import InvalidReply, ParsedReply

# An unmatched head row is not examined, and a tenth of the rows suffices to move a feature past the PSI threshold.
_MIN_PAIRED_HEAD_FRACTION = 0.9


@dataclass(frozen=True)
class Pairing:
    """The samples of one comparison. If `paired`, `base[i]` and `head[i]` form a pair."""

    base: Sequence[Sample]
    head: Sequence[Sample]
    paired: bool = True
    unmatched_count: int = 0
    duplicate_count: int = 0

    @property
    def replies(self) -> tuple[list[ParsedReply], list[ParsedReply]]:
        return [sample.survey for sample in self.base], [sample.survey for sample in self.head]

    def replace_samples(self, interleaved_samples: Sequence[Sample]) -> Pairing:
        """Return a copy with samples that alternate between base and head, followed by the rest of the longer side.

        The judge receives samples in this order, so that neither side is evaluated later than the other.
        """
        end = 2 * min(len(self.base), len(self.head))
        base, head = list(interleaved_samples[:end:2]), list(interleaved_samples[1:end:2])
        (base if len(self.base) > len(self.head) else head).extend(interleaved_samples[end:])
        return replace(self, base=base, head=head)


def pair_samples(base: Sequence[Sample], head: Sequence[Sample]) -> Pairing:
    """Pair samples whose prompts agree, if that keeps most of `base` and 90% of `head`. Otherwise return all unpaired.

    The result is sorted, so that the order of rows in the files cannot affect the verdict.
    """
    prompts = [[" ".join(sample.prompt.text.split()) for sample in side] for side in (base, head)]
    ids = [[sample.record_id or "" for sample in side] for side in (base, head)]
    candidates = (
        _match_indices(labels, texts)
        for texts in (prompts, list(map(strip_template, prompts)))
        for labels in (ids, texts)
    )
    pairs = [(base[base_index], head[head_index]) for base_index, head_index in max(candidates, key=len)]
    unmatched_base_count, unmatched_head_count = len(base) - len(pairs), len(head) - len(pairs)
    pairing = deduplicate_pairs(pairs, unmatched_base_count + unmatched_head_count)
    pair_count = len(pairing.base)
    if (
        pair_count > unmatched_base_count
        and pair_count / (pair_count + unmatched_head_count) >= _MIN_PAIRED_HEAD_FRACTION
    ):
        return pairing
    unique_base = _select_one_per_prompt(base, prompts[0], "base")
    unique_head = _select_one_per_prompt(head, prompts[1], "head")
    duplicate_count = len(base) + len(head) - len(unique_base) - len(unique_head)
    return Pairing(unique_base, unique_head, paired=False, duplicate_count=duplicate_count)


def deduplicate_pairs(pairs: Sequence[tuple[Sample, Sample]], unmatched_count: int = 0) -> Pairing:
    """Keep the first of the pairs that have the same prompt and replies. Copies would inflate significance."""
    prompt_counts = Counter(base.prompt.text for base, _ in pairs if base.prompt.text)
    unique_pairs: dict[object, tuple[Sample, Sample]] = {}
    for index, (base, head) in enumerate(pairs):
        key = (base.prompt.text, base.survey, head.survey) if prompt_counts[base.prompt.text] > 1 else index
        unique_pairs.setdefault(key, (base, head))
    return Pairing(
        [base for base, _ in unique_pairs.values()],
        [head for _, head in unique_pairs.values()],
        unmatched_count=unmatched_count,
        duplicate_count=len(pairs) - len(unique_pairs),
    )


def strip_template(prompts: Sequence[str]) -> list[str]:
    """Remove the prefix and suffix that all nonempty `prompts` share, except from a prompt that has no other text."""
    start = _compute_common_prefix_length([prompt for prompt in prompts if prompt])
    suffix_length = _compute_common_prefix_length([prompt[start:][::-1] for prompt in prompts if prompt])
    return [prompt[start : len(prompt) - suffix_length] or prompt for prompt in prompts]


def _compute_common_prefix_length(texts: Sequence[str]) -> int:
    first, last = min(texts, default=""), max(texts, default="")
    return next((index for index, character in enumerate(first) if character != last[index]), len(first))


def _match_indices(labels: Sequence[Sequence[str]], prompts: Sequence[Sequence[str]]) -> list[tuple[int, int]]:
    """Return the base and head indices of rows that have equal labels, unless they have two different prompts."""
    (base_indices, head_indices), (base_prompts, head_prompts) = map(_index_labels, labels), prompts
    matches = ((base_indices[key], head_indices[key]) for key in sorted(base_indices.keys() & head_indices.keys()))
    return [(base, head) for base, head in matches if len({base_prompts[base], head_prompts[head]} - {""}) < 2]


def _index_labels(labels: Sequence[str]) -> dict[tuple[str, int], int]:
    """Key indices by label and occurrence number, so that the nth with a label pairs with the other side's nth."""
    label_counts: Counter[str] = Counter()
    indices = {}
    for index, label in enumerate(labels):
        if label:
            label_counts[label] += 1
            indices[label, label_counts[label]] = index
    return indices


def _select_one_per_prompt(samples: Sequence[Sample], prompts: Sequence[str], side_name: str) -> list[Sample]:
    """Keep each prompt's sample with the lowest hash, an unbiased choice. The unpaired test needs independence.

    Raises `InputError` if repeats are so uneven that the selection represents at most half of the distinct rows.
    """
    groups = defaultdict(list)
    for index, (sample, prompt) in enumerate(zip(samples, prompts, strict=True)):
        groups[prompt or index].append(sample)
    row_counts = [len({sample.survey for sample in group}) for group in groups.values()]
    row_count = sum(row_counts)
    if groups and 2 * sum(min(count, row_count / len(groups)) for count in row_counts) <= row_count:
        raise InputError(
            f"The recordings cannot be paired, and most of the {side_name}'s {row_count} distinct rows repeat a few "
            f"prompts (one has {max(row_counts)} replies). The unpaired test keeps one row per prompt, so it would not "
            "examine them. Record both sides on the same prompts, or keep one row per prompt."
        )
    selected_samples = (min(group, key=_hash_reply) if len(group) > 1 else group[0] for group in groups.values())
    return sorted(selected_samples, key=_get_sort_key)


def _get_sort_key(sample: Sample) -> tuple[Any, ...]:
    """`correct_indices` can be None, which has no order, so surveys are first grouped by where it is."""
    if isinstance(reply := sample.survey, InvalidReply):
        return False, reply
    questions = reply.questions if reply.key_readings else ()
    return True, [index for index, question in enumerate(questions) if question.correct_indices is not None], reply


def _hash_reply(sample: Sample) -> int:
    """Return a hash of every value in the parsed reply. It does not depend on class or field names."""
    reply = sample.survey
    content: list[object]
    if isinstance(reply, InvalidReply):
        content = [reply.reason, reply.excerpt, reply.key_paths, reply.parser_message, reply.error_offset]
    else:
        questions = [[question.text, question.kind, question.type, question.options] for question in reply.questions]
        faults = [[fault.fault, fault.question_index, fault.excerpt] for fault in reply.faults]
        content = [reply.title, questions, reply.custom_values, reply.unmapped_parts, reply.key_paths, faults]
        content += reply.key_readings
    return crc32(json.dumps(content).encode())
