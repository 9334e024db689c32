"""Word count under a load that rises and falls. Arguments: OUTPUT SECONDS FILE...

`split` is held to the pace of a small edge device. At full speed one replica would keep up with
any load that a laptop can offer it, and there would be nothing to scale.
"""

import re
import sys
import time
from pathlib import Path

from anabranch import Flow, connectors

# Five phases of equal length, each in units of what one replica of `split` can handle.
LOADS = [0.5, 2.0, 3.5, 1.0, 0.3]
WORD = re.compile(r"[^\W\d_]{2,}")

output, seconds, *files = sys.argv[1:]
phase_seconds = float(seconds) / len(LOADS)
lines = sum(len(Path(file).read_bytes().splitlines()) for file in files)
lines_per_second = max(lines / (sum(LOADS) * phase_seconds), 5)  # A few lines just end sooner.

trace = [(phase * phase_seconds, load * lines_per_second) for phase, load in enumerate(LOADS)]
trace.append((2 * float(seconds), 0))  # The text runs out before the trace does.


class SmallDevice:
    """Makes each line take a fixed time, in naps long enough for the system to time well."""

    def __init__(self):
        self.owed_seconds = 0.0

    def spend_a_line(self):
        self.owed_seconds += 1 / lines_per_second
        if self.owed_seconds > 0.002:
            began = time.monotonic()
            time.sleep(self.owed_seconds)
            self.owed_seconds -= time.monotonic() - began


def split(device, line):
    device.spend_a_line()
    return WORD.findall(line)


text = connectors.Lines(files, errors="replace")
flow = Flow("wordcount")
(
    flow.source("read", connectors.Paced(text, trace), pin="gateway")
    .flat_map("split", split, setup=SmallDevice, selectivity=0.959)
    .key_by(str.lower)
    .count("count", replicas=2, selectivity=1.309)
    .sink("write", connectors.JsonLines(output), pin="cloud")
)
