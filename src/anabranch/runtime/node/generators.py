"""Gives each replica random numbers of its own. A fork copies every generator with its state.

A generator that the flow has seeded stays as it is in a step's first replica, in sources and
during `setup`, since those may rely on its numbers. No library is imported for this.
"""

import gc
import hashlib
import random
import secrets
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True)
class InheritedGenerator:
    draw: Callable[[], object]
    seed: Callable[[int], object]
    is_seeded: bool
    """The flow gave it a seed, or may have."""


def find_generators() -> list[InheritedGenerator]:
    """Those of `random`, NumPy (which SciPy, pandas and scikit-learn use) and PyTorch."""
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    found = []
    for value in gc.get_objects():
        kind = type(value)  # `isinstance` would wake lazy proxies.
        if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            found.append(InheritedGenerator(value.random, value.seed, is_seeded=True))
        elif numpy and issubclass(kind, numpy.BitGenerator):
            # NumPy takes 128 bits from the system where it is given no seed.
            entropy = getattr(getattr(value, "seed_seq", None), "entropy", None)
            is_seeded = not isinstance(entropy, int) or entropy < 2**64
            found.append(InheritedGenerator(value.random_raw, partial(_seed, value), is_seeded))
    if default := getattr(torch, "default_generator", None):
        is_seeded = default.initial_seed() < 2**32
        found.append(InheritedGenerator(default.initial_seed, default.manual_seed, is_seeded))
    return found


def renew_unseeded(generators: Iterable[InheritedGenerator]) -> None:
    for generator in generators:
        if not generator.is_seeded:
            generator.seed(secrets.randbits(63))


def branch_seeded(generators: Iterable[InheritedGenerator], replica: str) -> None:
    """The new seed follows from the old one and the replica's name, so a run can be repeated."""
    for generator in generators:
        if generator.is_seeded:
            digest = hashlib.sha256(f"{generator.draw()} {replica!r}".encode()).digest()
            generator.seed(int.from_bytes(digest[:8]) >> 1)


def _seed(bit_generator: Any, seed: int) -> None:
    bit_generator.state = type(bit_generator)(seed).state
