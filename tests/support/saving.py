"""Random choices among the ways in which people save the same content."""

import csv
import io

NAMES = ["no", "010", "null", "1e3", "Zürich", "東京", "Київ", "پیش\u200cبینی", "a: b", "x, y", 'the "hub"', "it's", "[v6]", "a #1", "*", "~", "edge-1", "10.0.0.2"]  # fmt: skip


def encoded(rng, text):
    text = text.replace("\n", rng.choice(["\n", "\r\n"]))
    return text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))


def table(rng, rows):
    """Floats in `rows` get one of the decimal marks, and perhaps grouped thousands."""
    delimiter, text = rng.choice(",;\t|"), io.StringIO()
    marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "'."]))
    style = rng.choice([".2f", ",.2f"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting)
    padding = [""] * rng.choice([0, len(rows[0]) - 1])
    writer.writerows(rng.choice([[], [["Spring survey", *padding], []]]))
    for row in rows:
        cells = [format(c, style).translate(marks) if isinstance(c, float) else c for c in row]
        writer.writerow(cells)
        writer.writerows(rng.choices([[], [[]], [[""] * len(row)]], [8, 1, 1])[0])
    return encoded(rng, text.getvalue())


def damaged(rng, text):
    """A piece is dropped, repeated or replaced, or the text is cut short."""
    junk = [*"{}[]<>:,;\"'-&#\n\t\0é", "null", "true", "1e999", "1e-300", "-1", "0", "[]", "{}", '""', "${x}", "9" * 400]  # fmt: skip
    start = rng.randrange(len(text))
    end = start + rng.choice([0, 1, 2, 5, 20, len(text)])
    return text[:start] + rng.choice(["", text[start:end] * 2, *rng.sample(junk, 3)]) + text[end:]


def with_junk_value(rng, data):
    """Damage that leaves JSON or YAML well-formed, and so gets past the parser."""
    if not data or not isinstance(data, dict | list) or rng.random() < 0.1:
        return rng.choice([None, True, -1, 0, 0.5, 1e300, 1e-15, 1e18, "", "x", "NaN", [], [[]], {}, {"a": 1}])  # fmt: skip
    key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
    copy = data.copy()
    copy[key] = with_junk_value(rng, data[key])
    return copy
