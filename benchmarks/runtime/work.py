"""The steps that every contestant runs. As a script, the plain loop: WORK INPUT OUTPUT."""

import sys
from collections import Counter


def first(line):
    return int(line)


def second(number):
    return number * 2 + 1


def third(number):
    return str(number)


if __name__ == "__main__":
    work, source, sink = sys.argv[1:]
    with open(source) as lines, open(sink, "w") as output:  # noqa: PTH123
        if work == "words":
            counts = Counter(word.lower() for line in lines for word in line.split())
            output.writelines(f"{pair}\n" for pair in counts.items())
        else:
            output.writelines(f"{third(second(first(line)))}\n" for line in lines)
