"""The choice of user prompts for the random sample and for slices."""

import numpy as np
import pytest

from surveygate.metrics.slices import Slice
from surveygate.stats.sampling import PromptSampler

RARE = Slice("rare", "Rare", 32, bool)


def test_first_analysis_samples_no_slice():
    sampler = PromptSampler(200, {RARE: range(200, 232)}, 6)
    sampler.extend_random_sample(24)
    assert sampler.indices == list(range(24))


def test_rare_slice_is_sampled_before_a_pass():
    sampler = PromptSampler(200, {RARE: range(200, 232)}, 6)
    sampler.extend_random_sample(40)
    assert sampler.indices == [*range(40), *range(200, 206)]


@pytest.mark.parametrize("seed", range(20))
def test_selection_and_prefetch_stay_within_max_count(seed):
    random_generator = np.random.default_rng(seed)
    max_count = int(random_generator.integers(20, 250))
    members = {Slice(str(i), "", 32, bool): sorted(random_generator.choice(600, 32, replace=False)) for i in range(8)}
    sampler = PromptSampler(max_count, members, 6)
    for slice_, size in zip(members, np.linspace(20, max_count, 8).astype(int), strict=True):
        sampler.extend_random_sample(size)
        sampler.extend_slice(slice_, 32)
    assert len({*sampler.indices, *sampler.list_required_indices(sampler.guaranteed_count)}) == max_count
