from pathlib import Path

from anabranch.connectors.spool import Spool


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
    assert (spool.take(9), Spool(folder, 4).take(9)) == ([2, 3, 4, 5], [4, 5])
    spool.forget_before(6)
    assert not list(folder.iterdir())
