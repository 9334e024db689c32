import fcntl
from pathlib import Path

import pytest

from anabranch import InputError
from anabranch.formats.output import open_output

pytestmark = pytest.mark.usefixtures("folder")


def test_a_second_writer_does_not_empty_what_the_first_has_just_finished(monkeypatch):
    first, lock = open_output("out"), fcntl.flock
    first.file.write(b"whole")

    def lock_once_the_first_is_done(*args):
        first.commit()
        lock(*args)

    monkeypatch.setattr(fcntl, "flock", lock_once_the_first_is_done)
    with pytest.raises(InputError, match="another sink or command is writing"):
        open_output("out")
    assert Path("out").read_bytes() == b"whole"
