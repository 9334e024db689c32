from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from anabranch.planning import kernel


def test_every_module_of_the_kernel_is_compiled():
    modules = [path.stem for path in Path(kernel.__file__).parent.glob("[a-z]*.py")]
    assert "search" in modules
    for name in modules:
        assert import_module(f"{kernel.__name__}.{name}").__file__.endswith(
            tuple(EXTENSION_SUFFIXES)
        )
