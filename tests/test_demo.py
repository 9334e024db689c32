import json
import re
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

from support.commands import ROOT


def test_the_demo_counts_right_while_replicas_come_and_go(folder):
    command = [
        sys.executable,
        ROOT / "examples/demo.py",
        "--seconds",
        "10",
        "--output",
        "counts.jsonl",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    expected = Counter()
    for path in Path(sysconfig.get_path("stdlib")).glob("*.py"):
        text = path.read_text(encoding="utf-8", errors="replace")
        expected.update(word.lower() for word in re.findall(r"[^\W\d_]{2,}", text))
    rows = [json.loads(line) for line in Path("counts.jsonl").read_text().splitlines()]
    assert sorted(map(tuple, rows)) == sorted(expected.items())

    assert re.search(r"wordcount sustains [\d.]+ Mbit/s", result.stdout)
    assert re.search(r"split: \+\d+ replica", result.stderr)
    assert re.search(r"split: .*-\d+ replica", result.stderr)
    word, count = expected.most_common(1)[0]
    assert f"{count:,}  {word}\n" in result.stdout
