"""What was released keeps working: names, and what users have stored."""

import json
import shutil
from pathlib import Path

from support.commands import ROOT, json_of
from support.surface import page

import anabranch
from anabranch import connectors

STORED = ROOT / "tests/stored/format-1"


def test_every_public_name_resolves_and_is_documented():
    for module in (anabranch, connectors):
        for name in module.__all__:
            assert getattr(module, name).__doc__, name


def test_the_reference_lists_what_the_code_has():
    """After an addition, write the page anew with support/surface.py. Nothing may leave it."""
    assert (ROOT / "docs/reference.md").read_text() == page()


def test_a_saved_plan_still_opens():
    files = [STORED / name for name in ("pipeline.yaml", "network.yaml", "plan.json")]
    saved, checked = json.loads(files[2].read_text()), json_of("check", *files)
    assert (checked["placement"], checked["mst_bps"]) == (saved["placement"], saved["mst_bps"])


def test_a_saved_state_folder_still_resumes(folder):
    """It was suspended after the numbers under 50, with open windows, sums and counts."""
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    with Path("in.txt").open("a") as file:
        file.write("".join(f"{number}\n" for number in range(50, 100)))
    result = json_of("run", "flow.py", "--state", "state")
    assert result["operators"]["read"]["records_in"] == 50

    def written(name):
        return sorted(map(json.loads, Path(f"{name}.jsonl").read_text().splitlines()))

    assert written("sums") == sorted(sum(range(n % 3, n + 1, 3)) for n in range(100))
    assert written("counts") == [[0, 34], [1, 33], [2, 33]]
    windows = [
        [key, start, sum(n for n in range(start, start + 20) if n % 3 == key)]
        for key in range(3)
        for start in range(0, 100, 20)
    ]
    assert written("windows") == windows
