from pathlib import Path

import pytest
from support.conversions import converted, stated
from support.other_tools import FLUX

from anabranch import load_network
from anabranch.formats.parsing.text import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_names_stay_as_written_in_any_encoding(folder, encoding):
    text = "nodes:\r\n  no:\xa0{slots: 1}\r\n  010: {slots: 010}\r\n  東京: {slots: 1}\r\n"
    Path("n.yaml").write_bytes(text.encode(encoding))
    assert [(node.name, node.slots) for node in load_network("n.yaml").nodes] == [
        ("no", 1),
        ("010", 10),
        ("東京", 1),
    ]


@pytest.mark.parametrize("text", ["\0\0\0\0after a truncation\n", "a\0b and c\n"])
def test_utf_8_may_have_a_nul_at_its_start(folder, text):
    Path("log").write_text(text)
    assert read_text("log") == text


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-16"])
def test_java_properties_may_be_latin_1_or_unicode(folder, encoding):
    Path("p").write_bytes("other=1\r\nname=zählen\r\n".encode(encoding))
    result = converted(FLUX.replace("count,", "'${name}',"), properties="p")
    assert stated(result, "replicas")["zählen"] == 2
