"""The exact sign-flip test and the allocation of alpha, against enumeration."""

from itertools import product

import numpy as np
import pytest

from surveygate.stats.sign_flip import allocate_weighted_alpha, compute_sign_flip_p_value


@pytest.mark.parametrize("seed", range(10))
def test_p_value_equals_enumeration_of_all_signs(seed):
    differences = np.append(np.random.default_rng(seed).integers(-8, 17, 9), 16).astype(float)
    sums = np.array(list(product((-1, 1), repeat=10))) @ np.abs(differences)
    assert compute_sign_flip_p_value(differences) == pytest.approx(np.mean(sums >= differences.sum()))


def test_p_value_without_differences_is_one():
    assert compute_sign_flip_p_value(np.zeros(5)) == 1


def test_normal_approximation_is_close_to_binomial_tail():
    differences = np.repeat([1.0, -1.0], [560, 440])
    assert compute_sign_flip_p_value(differences) == pytest.approx(8.3e-5, rel=0.15)


def test_unreachable_test_gets_no_alpha():
    assert allocate_weighted_alpha(0.01, [1, 3, 1], [1e-6, 1e-6, 0.5]) == pytest.approx([0.0025, 0.0075, 0])


@pytest.mark.parametrize("seed", range(10))
def test_allocated_alpha_never_exceeds_total(seed):
    random_generator = np.random.default_rng(seed)
    weights, min_p_values = random_generator.uniform(0.1, 1, 20), 0.5 ** random_generator.integers(0, 20, 20)
    assert sum(allocate_weighted_alpha(0.001, weights, min_p_values)) == pytest.approx(0.001)
