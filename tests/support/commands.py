"""The real command, in a real process."""

import json
import os
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "anabranch"]
HEADER = "import os, sys, time\nfrom anabranch import Flow, connectors\nflow = Flow('test')\n"


def anabranch(*args, command=COMMAND, **options):
    return subprocess.run([*command, *map(str, args)], capture_output=True, text=True, **options)


def json_of(*args):
    result = anabranch(*args, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def write_flow(body):
    Path("flow.py").write_text(HEADER + textwrap.dedent(body))
    return "flow.py"


def write_json(**files):
    for name, data in files.items():
        Path(f"{name}.json").write_text(json.dumps(data))
    return [f"{name}.json" for name in files]


def write_numbers(count, name="in.txt"):
    Path(name).write_text("".join(f"{number}\n" for number in range(count)))


def feed(start, end):
    with Path("in.txt").open("a") as file:
        file.write("".join(f"{number}\n" for number in range(start, end)))


def read_numbers(name="out.txt"):
    return sorted(map(int, Path(name).read_text().split()))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


class Background:
    """A running command whose descendants can all be found, by a mark in their environment."""

    def __init__(self, *args, command=COMMAND, env=os.environ):
        self._mark = uuid.uuid4().hex
        with Path("stdout").open("w") as stdout, Path("stderr").open("w") as stderr:
            environment = {**env, "TEST_MARK": self._mark}
            self.process = subprocess.Popen(
                [*command, *map(str, args)], stdout=stdout, stderr=stderr, env=environment
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return Path("stdout").read_text()

    @property
    def stderr(self):
        return Path("stderr").read_text()

    def processes(self):
        found = []
        for environment in Path("/proc").glob("[0-9]*/environ"):
            try:
                if self._mark.encode() in environment.read_bytes():
                    found.append(int(environment.parent.name))
            except OSError:
                continue
        return found
