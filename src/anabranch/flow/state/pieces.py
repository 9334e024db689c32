"""A step's state as pickled pieces, which go into snapshots and move between replicas."""

from typing import Any

from anabranch.flow.errors import user_error
from anabranch.flow.serialization import pickled
from anabranch.flow.state.keyed import KeyedState
from anabranch.flow.state.stored_names import load_stored
from anabranch.model.errors import InputError

StatePieces = dict[int, bytes]
"""Keyed state has a piece for each key group, and a connector has one for each replica's index."""


def dump_groups(state: KeyedState, groups: bytes) -> StatePieces:
    return {group: dump_piece(state.step, "state", state.snapshot(group)) for group in groups}


def restore_groups(state: KeyedState, pieces: StatePieces) -> None:
    try:
        for group, piece in pieces.items():
            state.restore(group, load_piece(state.step, piece))
    except ValueError as error:
        raise _incompatible(state.step, error) from None


def dump_piece(step: str, what: str, value: Any) -> bytes:
    try:
        return pickled(value)
    except Exception as error:
        failure = f"the {what} of step {step!r} cannot be pickled, to be saved or moved"
        raise user_error(failure, error) from None


def load_piece(step: str, piece: bytes) -> Any:
    try:
        return load_stored(piece)
    except Exception as error:
        raise _incompatible(step, error) from None


def _incompatible(step: str, error: Exception) -> InputError:
    return InputError(
        f"the saved state of step {step!r} does not fit its code: {error}. Put the code back, or "
        f"give the state up with --drop-state {step}."
    )
