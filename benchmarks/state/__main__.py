"""Run with `make state`. Needs Linux."""

import argparse
import contextlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import uuid
from itertools import pairwise
from pathlib import Path
from urllib.request import urlopen

from benchmarks.chaos.trial import marked_processes
from benchmarks.sites import usage
from benchmarks.sites.fleet import reserved_port

FLOW = Path(__file__).with_name("flow.py")


class Run:
    """Entering it returns once the state is filled."""

    def __init__(self, work, store, count, *options):
        self._count, self._mark, self._stack = count, uuid.uuid4().hex, contextlib.ExitStack()
        self._port = self._stack.enter_context(reserved_port()).getsockname()[1]
        self._command = [sys.executable, "-m", "anabranch", "run", FLOW, "--state", "state"]
        self._command += ["--metrics", f"127.0.0.1:{self._port}", *options]
        self._command += ["--", work, store, str(count)]

    def __enter__(self):
        folder = self._stack.enter_context(tempfile.TemporaryDirectory())
        self._stack.enter_context(contextlib.chdir(folder))
        self._memory = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        for name in ("go", "arrivals"):
            Path(name).symlink_to(self._memory / name)
        began = time.monotonic()
        self.start()
        self.until(lambda: not self._count or self.arrivals()[-1][1] >= self._count)
        self.fill_seconds = time.monotonic() - began
        return self

    def __exit__(self, *_):
        self.stop()
        self._stack.close()

    def start(self):
        environment = os.environ | {"MARK": self._mark}
        with Path("log").open("a") as log:
            self._process = subprocess.Popen(self._command, env=environment, stdout=log, stderr=log)

    def stop(self):
        self._process.terminate()
        assert not self._process.wait(), Path("log").read_text()[-2_000:]

    def until(self, condition, seconds=1_200):
        deadline = time.monotonic() + seconds
        while True:
            assert time.monotonic() < deadline, Path("log").read_text()[-2_000:]
            with contextlib.suppress(OSError, IndexError):
                if condition():
                    return
            assert self._process.poll() is None, Path("log").read_text()[-2_000:]
            time.sleep(0.2)

    @property
    def pids(self):
        return marked_processes(self._mark)

    def peak_megabytes(self):
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self.pids)
        return max(int(text.split("VmHWM:")[1].split()[0]) for text in statuses) * 1_024 / 1e6

    def metric(self, start):
        with urlopen(f"http://127.0.0.1:{self._port}/metrics") as page:
            lines = page.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(start))

    @property
    def replicas(self):
        return self.metric('anabranch_replicas{node="local",operator="step"')

    def go(self, rate=0):
        """With no rate, as fast as it can."""
        (self._memory / "next").write_text(str(rate))
        (self._memory / "next").replace(self._memory / "go")

    def settle(self):
        """Until the snapshots of what came before are written."""
        written = [-1]

        def is_still():
            time.sleep(2)
            written.append(usage.bytes_written(self.pids))
            return written[-1] - written[-2] < 10_000 and self.metric("anabranch_snapshot_age") < 2

        self.until(is_still)

    def arrivals(self, since=0.0):
        rows = map(str.split, Path("arrivals").read_text().split("\n")[:-1])
        return [(float(at), int(count)) for at, count in rows if float(at) >= since]

    def longest_gap(self, since):
        return max(later[0] - earlier[0] for earlier, later in pairwise(self.arrivals(since)))

    def full_rate(self, warm_seconds=5, seconds=15):
        self.go()
        time.sleep(warm_seconds)
        began = time.monotonic()
        time.sleep(seconds)
        return self._rate_since(began)

    def full_rate_over_snapshots(self, seconds=60):
        """Over whole intervals, as a record costs more while a large snapshot is being written."""
        self.go()
        self._until_snapshot()
        began = time.monotonic()
        time.sleep(seconds)
        self._until_snapshot()
        return self._rate_since(began)

    def _until_snapshot(self):
        count = self.metric("anabranch_snapshots_total")
        self.until(lambda: self.metric("anabranch_snapshots_total") > count)

    def _rate_since(self, began):
        first, *_, last = self.arrivals(began)
        return (last[1] - first[1]) / (last[0] - first[0])


def logged_bytes():
    [part] = json.loads(Path("state/manifest.json").read_text())["keyed"]
    return sum(segment["size"] for segment in part["segments"])


def snapshots(scale):
    keys = int(5_000_000 * scale)
    whole = pickled_bytes(keys)
    for store in ("memory", "disk"):
        with Run("changes", store, keys) as run:
            run.settle()
            run.go(1_000)
            began, written, sizes = time.monotonic(), {}, {}
            while len(written) < 60:
                number = run.metric("anabranch_snapshots_total")
                with contextlib.suppress(OSError):
                    sizes |= {one: one.stat().st_size for one in Path("state/parts").iterdir()}
                manifests = number * Path("state/manifest.json").stat().st_size
                both = sum(sizes.values()) + manifests, usage.bytes_written(run.pids)
                written.setdefault(number, both)
                time.sleep(0.1)
            own, in_all = (most_in_ten(one) / whole for one in zip(*written.values(), strict=True))
            print(
                f"{keys:,} keys in {store}, {whole / 1e6:.0f} MB pickled, "
                f"{logged_bytes() / 1e6:.0f} MB in the log: "
                f"at most {own:.3%} written for each of ten snapshots in a row, "
                f"{in_all:.3%} with the database and whole pages, "
                f"longest gap {1_000 * run.longest_gap(began):.0f} ms, "
                f"largest process {run.peak_megabytes():.0f} MB"
            )


def most_in_ten(totals):
    return max(later - earlier for earlier, later in zip(totals, totals[10:], strict=False)) / 10


def pickled_bytes(keys):
    sample = {f"device-{n:08}": (1, n / 7) for n in range(0, keys, 100)}
    return len(pickle.dumps(sample)) * 100


def idle(scale):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path("state").rglob("*")}

    with Run("changes", "disk", int(2_000_000 * scale)) as run:
        run.settle()
        time.sleep(10)  # RocksDB holds the last lines of its own log back for so long.
        before = files()
        time.sleep(30)
        changed = [str(path) for path, at in files().items() ^ before.items()]
        print(f"idle for 30 s, with a database open: {len(changed)} files changed {changed or ''}")


def disk(scale):
    keys, rates = int(20_000_000 * scale), {}
    for store in ("disk", "memory"):
        with Run("hot", store, keys) as run:
            run.settle()
            rates[store] = run.full_rate()
            print(
                f"{keys:,} keys in {store}: filled at {keys / run.fill_seconds:,.0f} a second, "
                f"{rates[store]:,.0f} a second on the hot set, "
                f"largest process {run.peak_megabytes():.0f} MB"
            )
            run.stop()
            began = time.monotonic()
            run.start()
            run.until(lambda began=began: run.arrivals(began))
            seconds = run.arrivals(began)[0][0] - began
            print(f"  a restart takes {seconds:.0f} s and {run.peak_megabytes():.0f} MB")
    print(f"the disk store's rate is {rates['disk'] / rates['memory']:.2f} of the memory store's")


def scaling(scale):
    for keys in (int(1_000_000 * scale), int(10_000_000 * scale)):
        with Run("scaling", "disk", keys, "--period", "1s") as run:
            run.go(500)
            run.until(lambda: run.replicas == 1)
            time.sleep(10)
            began = time.monotonic()
            run.go(6_000)
            run.until(lambda: run.replicas == 2)
            time.sleep(20)
            run.go(500)
            run.until(lambda: run.replicas == 1)
            print(
                f"1 GB in {keys:,} keys on disk, a duplication and a deletion in "
                f"{time.monotonic() - began:.0f} s: "
                f"longest gap {1_000 * run.longest_gap(began):.0f} ms"
            )


def calls(_):
    with Run("calls", "memory", 0) as run:
        rate = run.full_rate()
        print(f"calls of 50 ms, 200 at once: {rate:,.0f} a second, {rate / 4_000:.1%} of the most")


def timers(scale):
    for store in ("memory", "disk"):
        costs = {}
        for count in (1_000, int(1_000_000 * scale)):
            with Run("timers", store, count) as run:
                run.settle()
                costs[count] = 1e6 / run.full_rate_over_snapshots()
        few, many = costs.values()
        print(
            f"timers in {store}: a record takes {few:.1f} µs with 1,000 pending, "
            f"and {many:.1f} µs with {count:,}: {many / few:.2f} times"
        )


def main():
    suites = {one.__name__: one for one in (snapshots, idle, disk, scaling, calls, timers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(suites)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the numbers of keys")
    options = parser.parse_args()
    if unknown := set(options.suites) - suites.keys():
        parser.error(f"unknown suite: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in options.suites or suites:
        suites[name](options.scale)


if __name__ == "__main__":
    main()
