import errno
from pathlib import Path
from random import Random

import pytest

from anabranch.connectors.spool import Spool


def replayed(folder, position):
    spool, items = Spool(folder, position), []
    while spool.waiting:
        items += spool.take(9)
    spool.close()
    return items


def test_a_spool_replays_from_any_position_and_ignores_a_torn_end(folder):
    spool = Spool(folder, 0)
    spool.add([0, 1, 2])
    spool.forget_before(len(spool.take(2)))
    spool.add([3, 4])
    spool.add(["torn"])
    spool.close()
    Path("3").write_bytes(Path("3").read_bytes()[:-2])
    spool = Spool(folder, 2)
    spool.add([5])
    spool.close()
    assert (spool.take(9), replayed(folder, 4)) == ([2, 3, 4, 5], [4, 5])
    spool.forget_before(6)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("name", [".nfs0001", "0.bak", "007", "²"])
def test_a_stray_file_is_left_alone(folder, name):
    Path(name).write_text("stray")
    spool = Spool(folder, 0)
    spool.add([0, 1])
    spool.close()
    assert replayed(folder, 0) == [0, 1]
    spool.forget_before(2)
    assert [path.name for path in folder.iterdir()] == [name]


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_each_item_comes_in_order_and_a_full_spool_empties(folder, seed, is_kept):
    random, added, taken, committed = Random(seed), 0, 0, 0
    spool = Spool(folder if is_kept else None, 0, limit=600)
    for _ in range(150):
        step, count = random.random(), random.randint(1, 30)
        if step < 0.5 and not spool.is_full:
            spool.add(list(range(added, added := added + count)))
        elif step < 0.8 or not is_kept:
            before, taken = taken, min(added, taken + count)
            assert spool.take(count) == list(range(before, taken))
        elif step < 0.95:
            spool.forget_before(committed := random.randint(committed, taken))
        else:
            spool.close()
            spool, taken = Spool(folder, committed, limit=600), committed
        assert spool.waiting == added - taken
        assert sum(path.stat().st_size for path in folder.iterdir()) < (720 if is_kept else 1)
    assert spool.take(added) == list(range(taken, added))
    spool.forget_before(added)
    assert not spool.is_full
    spool.close()


@pytest.mark.parametrize("earlier", [[], [0]])
def test_a_batch_that_failed_can_be_added_again(folder, monkeypatch, earlier):
    def fail(_):
        raise OSError(errno.ENOSPC, "full")

    spool = Spool(folder, 0)
    if earlier:
        spool.add(earlier)
    with monkeypatch.context() as patch:
        patch.setattr("anabranch.connectors.spool.sync_file", fail)
        with pytest.raises(OSError, match="full"):
            spool.add([1, 2])
    spool.add([1, 2, 3])
    assert spool.take(9) == replayed(folder, 0) == [*earlier, 1, 2, 3]
    spool.close()


def test_a_damaged_file_is_reported_and_the_rest_is_read(folder):
    spool = Spool(folder, 0, limit=16)
    for start in (0, 2, 4):
        spool.add([start, start + 1])
    Path("2").write_bytes(Path("2").read_bytes()[:-1])
    with pytest.warns(UserWarning, match="loses 2 messages"):
        assert replayed(folder, 0) == [0, 1, 4, 5]
