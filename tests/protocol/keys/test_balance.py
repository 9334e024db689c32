from collections import Counter

import pytest

from anabranch.protocol.keys.balance import assign_groups, weights_of

EVEN = weights_of([0] * 256)


def moved(old, new):
    return [(before, after) for before, after in zip(old, new, strict=True) if before != after]


@pytest.mark.parametrize(("before", "after"), [(1, 2), (3, 4), (4, 9), (7, 8), (8, 7), (9, 2)])
def test_only_what_must_move_does_and_the_owners_end_up_even(before, after):
    old = [group * before // 256 for group in range(256)]
    new = assign_groups(old, EVEN, dict.fromkeys(range(after), 1.0))
    sizes = Counter(new)
    assert len(sizes) == after
    assert max(sizes.values()) - min(sizes.values()) <= 2
    assert all(max(move) >= min(before, after) > min(move) for move in moved(old, new))


def test_a_hot_group_gets_a_replica_to_itself_and_fast_replicas_get_more():
    new = assign_groups([0] * 256, weights_of([1000] + [1] * 255), {0: 1.0, 1: 1.0, 2: 3.0})
    assert new.count(new[0]) == 1
    assert 2.8 < Counter(assign_groups([0] * 256, EVEN, {0: 1.0, 1: 3.0}))[1] / 64 < 3.2
