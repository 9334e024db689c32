import pytest

from anabranch import RunError, connectors

OUT = connectors.Lines("never-written")


def test_map_batch_gets_lists(through):
    sizes = through(lambda s: s.map_batch("b", lambda records: [len(records)]), range(1000))["out"]
    assert sum(sizes) == 1000 > 10 * len(sizes)


def inverse(n):
    return 4 // n


@pytest.mark.parametrize(
    ("build", "good"),
    [
        (lambda s, **o: s.map("x", inverse, **o), [4, 2]),
        (lambda s, **o: s.map("x", inverse, fuse=True, **o), [4, 2]),
        (lambda s, **o: s.filter("x", inverse, **o), [1, 2]),
        (
            lambda s, **o: s.flat_map(
                "x", lambda n: (m if m == n else inverse(n) for m in (n, 9)), **o
            ),
            [1, 4, 2, 2],
        ),
        (lambda s, **o: s.map_batch("x", lambda ns: list(map(inverse, ns)), **o), [4, 2]),
        (lambda s, **o: s.key_by(inverse).count("x", **o), [(2, 1), (4, 1)]),
        (lambda s, **o: s.key_by(bool).fold("x", 0, lambda t, n: t + inverse(n), **o), [(True, 6)]),
        (lambda s, **o: s.key_by(inverse).stateful_map("x", lambda _, n: (n, n), **o), [1, 2]),
    ],
)
def test_on_error(through, build, good):
    with pytest.raises(RunError, match="ZeroDivisionError"):
        through(build, [1, 0, 2])
    assert sorted(through(lambda s: build(s, on_error="skip"), [1, 0, 2])["out"]) == sorted(good)
    [dead] = through(lambda s: build(s, on_error=OUT), [1, 0, 2])["x.errors"]
    assert (dead["step"], dead["record"], dead["error"][:17]) == ("x", 0, "ZeroDivisionError")
