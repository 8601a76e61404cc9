"""Each family of simulated studies, tried until its error rate is shown to be low or high."""

import itertools
import math
from functools import cache

import numpy as np
import pytest

from benchmarks import error_rates
from benchmarks.families import CASES

# Two of each kind of decoy, one of them noiseless.
DECOYS = 14
FOUND = [
    "1 run of 400, a lead of 3",
    "1 run of 200, a lead named like a loss",
    "40 runs, a precursor of 0.7",
    "40 runs, a sign 5 checkpoints ahead",
    "42 runs, a precursor of 0.7, 4 logged late",
]


def is_rare(errors, good=0.05, bad=0.15):
    """Wald's sequential test. A rate of `bad` passes under one time in ten.

    A rate of `good` fails under one time in a hundred. With no errors, it takes 21 trials.
    """
    odds = 0.0
    for error in errors:
        odds += math.log(bad / good if error else (1 - bad) / (1 - good))
        if not -math.log(10) < odds < math.log(100):
            break
    return odds < 0


@cache
def trial(case, number):
    return error_rates.trial(case, [2, list(CASES).index(case), number], count=DECOYS)


def trials(case):
    return (trial(case, number) for number in itertools.count())


@pytest.mark.parametrize(("rate", "least", "most"), [(0.05, 0.98, 1), (0.15, 0, 0.11)])
def test_the_sequential_test_tells_5_percent_from_15(rate, least, most):
    random = np.random.default_rng(0)
    assert least <= np.mean([is_rare(random.random(2000) < rate) for _ in range(1000)]) <= most


@pytest.mark.parametrize("case", CASES)
def test_false_findings_and_denials_of_a_true_lead_are_rare(case):
    assert is_rare(each["false"] or each["denied"] for each in trials(case))


@pytest.mark.parametrize("case", FOUND)
def test_a_true_lead_is_seldom_missed(case):
    assert is_rare((not each["found"] for each in trials(case)), good=0.15, bad=0.3)
