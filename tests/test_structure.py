"""The source stays easy to find one's way in."""

import ast
import re
from collections import Counter

from support.commands import ROOT

SOURCE = ROOT / "src/anabranch"


def type_names(path):
    """Its classes, and its aliases, which are told by their capitals."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ClassDef):
            yield node.name.lstrip("_")
        elif isinstance(node, ast.Assign):
            yield from re.findall(r"^_?([A-Z][a-z]\w*)$", ast.unparse(node.targets[0]))


def test_no_two_types_share_a_name():
    names = Counter(name for path in SOURCE.rglob("*.py") for name in type_names(path))
    assert names["Replica"] == names["Effect"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_no_folder_has_much_more_than_a_dozen_modules():
    sizes = Counter(path.parent for path in SOURCE.rglob("*.py") if path.name != "__init__.py")
    assert max(sizes.values()) <= 13, sizes.most_common(1)
