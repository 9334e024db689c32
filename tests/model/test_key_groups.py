import datetime as dt
import os
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from anabranch.model.key_groups import KEY_GROUPS, key_group

NOON = dt.datetime(2026, 1, 1, 12, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    "equal",
    [
        [1, 1.0, True, Decimal(1), Fraction(1), 1 + 0j, np.int64(1), np.float32(1), np.True_],
        [0.0, -0.0, 0],
        [0.5, Fraction(1, 2), Decimal("0.50")],
        [("a", 1), ("a", 1.0)],
        [frozenset("abc"), frozenset("cba")],
        [NOON, NOON.astimezone(dt.timezone(dt.timedelta(hours=2)))],
    ],
)
def test_equal_keys_share_a_group(equal):
    assert len({key_group(key) for key in equal}) == 1


def test_groups_are_the_same_in_every_process():
    keys = "['word', b'x', ('a', None), frozenset('xyz')]"
    code = f"from anabranch.model.key_groups import *; print([key_group(k) for k in {keys}])"
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(printed) == 1


def test_keys_spread_evenly():
    quarters = Counter(key_group(number) * 4 // KEY_GROUPS for number in range(8000))
    assert all(1800 < count < 2200 for count in quarters.values())


@pytest.mark.parametrize("key", [object(), float("nan"), (1, object())])
def test_unfit_keys_are_refused(key):
    with pytest.raises(TypeError, match="cannot be a key"):
        key_group(key)
