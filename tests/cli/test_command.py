"""What holds for the command as a whole."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import COMMAND, ROOT, anabranch
from support.surface import COMMANDS

pytestmark = pytest.mark.usefixtures("folder")

PLAN = ["plan", ROOT / "examples/wordcount.yaml", ROOT / "examples/edge.yaml"]
SIMULATE = [
    "simulate",
    ROOT / "examples/sensors.yaml",
    "--load",
    ROOT / "examples/day.csv",
    "--duration",
    "20s",
]


def after(prelude):
    return [
        sys.executable,
        "-c",
        f"import os, sys; {prelude}; from anabranch.__main__ import main; main()",
    ]


def test_each_command_has_an_example():
    for name, command in COMMANDS.items():
        assert f"Example: anabranch {name} " in command.help


@pytest.mark.parametrize("args", [["--help"], ["run", "--help"], ["--version"]])
def test_help_loads_nothing_heavy(args):
    blocked = "sys.modules.update(dict.fromkeys(['numpy', 'rich', 'yaml', 'msgspec', 'plotly']))"
    result = anabranch(*args, command=after(blocked))
    assert (result.returncode, "anabranch" in result.stdout) == (0, True), result.stderr


@pytest.mark.parametrize("args", [PLAN, SIMULATE], ids=["plan", "simulate"])
def test_planning_and_simulating_need_nothing_that_only_unix_has(args):
    gone = "sys.modules.update(dict.fromkeys(['fcntl', 'resource', 'termios'])); del os.fork, os.killpg"
    result = anabranch(*args, command=after(gone))
    assert result.returncode == 0, result.stderr


def test_a_shell_completes_commands_and_options():
    for words, expected in (("anabranch sim", "simulate"), ("anabranch run --met", "--metrics")):
        asking = {
            "_ANABRANCH_COMPLETE": "complete_bash",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert anabranch(env=os.environ | asking).stdout.split() == [expected]


def on_a_terminal(*args, **environment):
    ours, theirs = pty.openpty()
    plain = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    with subprocess.Popen(
        [*COMMAND, *args], stdout=theirs, env=plain | {"TERM": "xterm"} | environment
    ):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:
            pass
    os.close(ours)
    return shown.decode()


def test_colour_and_width_follow_the_terminal():
    yellow = "\x1b[33m"
    held_back = [*SIMULATE, "--slots", "5"]  # Too few slots, which a note in yellow reports.
    assert yellow in on_a_terminal(*held_back)
    assert yellow not in on_a_terminal(*held_back, NO_COLOR="1")
    assert "\x1b" not in anabranch(*PLAN).stdout
    narrow = on_a_terminal(*PLAN, COLUMNS="30").splitlines()
    assert all(len(line) <= 30 for line in narrow if line.startswith("split"))
    assert any("edge-2" in line for line in narrow)


def test_the_starter_project_passes_its_own_test_and_overwrites_nothing():
    assert anabranch("init").returncode == 0
    assert (
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "test_flow.py"], capture_output=True
        ).returncode
        == 0
    )
    Path("flow.py").write_text("mine")
    Path("network.yaml").unlink()
    result = anabranch("init")
    assert (result.returncode, "flow.py" in result.stderr) == (2, True)
    assert (Path("flow.py").read_text(), Path("network.yaml").exists()) == ("mine", False)
