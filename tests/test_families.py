"""Many sizes of each random structure. WARPFOLD_TEST_SIZES=N sets how many, and the summary counts the cases."""

import copy
import os

import numpy as np
import pytest

from tests import backends, generate
from tests.families import FAMILIES

SIZES = int(os.environ.get("WARPFOLD_TEST_SIZES", "3"))


@pytest.mark.seeded(1)
@pytest.mark.parametrize("family", FAMILIES)
def test_family(backend, rng, family, record_property):
    fixed, free = map(np.random.default_rng, rng.integers(2**63, size=(len(FAMILIES), 2))[FAMILIES.index(family)])
    few = backends.FEW_CELLS * generate.chance(fixed, 0.2)
    is_wide, is_streamed = generate.chance(fixed, 0.2), generate.chance(fixed, 0.3)
    with backends.wide_indices(is_wide), backends.few_cells(few), backends.no_caches(is_streamed):
        for _ in range(SIZES):
            family(backend, copy.deepcopy(fixed), free)
    record_property("cases", SIZES)
