"""A program that calls `run` itself, suspended with a class of `__main__` in a step's state."""

from pathlib import Path

import anabranch
from anabranch import connectors


class Total:
    """It is stored by value. With no methods it holds no bytecode, so any Python can load it."""

    sum = count = 0


def add(total, number):
    total.sum, total.count = total.sum + number, total.count + 1
    return total


flow = anabranch.Flow("own-script")
lines = connectors.Lines("in.txt", follow=Path("follow").exists())
numbers = flow.source("read", lines).map("parse", int)
numbers.sink("echo", connectors.JsonLines("echo.jsonl"))
totals = numbers.key_by(lambda n: n % 3).fold("total", Total, add)
rows = totals.map("shape", lambda one: [one[0], one[1].sum, one[1].count])
rows.sink("write", connectors.JsonLines("totals.jsonl"))

if __name__ == "__main__":
    anabranch.run(flow, state="state", snapshot_every=0.1)
