"""A connector with a replica on each node keeps each node's state when nodes are added."""

import json
from pathlib import Path

import pytest
from support.commands import anabranch, write_flow, write_json

from anabranch import InputError
from anabranch.runtime.snapshots.coordinator import StatefulStep, claim
from anabranch.runtime.snapshots.node_state import with_nodes
from anabranch.runtime.snapshots.storage import (
    Manifest,
    SnapshotStorage,
    connector_folder,
    read_pieces,
    write_part,
)

pytestmark = pytest.mark.usefixtures("folder")


def on(nodes, follows_nodes=True):
    kind = with_nodes(f"Mqtt source with {len(nodes)} replicas", nodes)
    return {"read": StatefulStep(kind, len(nodes), tuple(nodes), follows_nodes)}


@pytest.fixture
def storage():
    """The state of nodes b, c and d, each of which is that node's name."""
    storage, parts = SnapshotStorage("state"), []
    for index, node in enumerate("bcd"):
        parts.append(write_part("state", node, {"read": {index: node.encode()}}))
        connector_folder("state", "read", index).mkdir(parents=True)
        (connector_folder("state", "read", index) / "own").write_text(node)
    storage.save(Manifest({"read": on("bcd")["read"].kind}, parts))
    yield storage
    storage.lock.close()


def owners(storage):
    pieces = read_pieces("state", storage.manifest.parts, {"read": range(9)})["read"]
    for index, piece in pieces.items():
        assert (connector_folder("state", "read", index) / "own").read_bytes() == piece
    return "".join(pieces.get(index, b"-").decode() for index in range(max(pieces) + 1))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [("bcde", "bcd"), ("abcd", "-bcd"), ("bxcyd", "b-c-d"), ("dcb", "dcb"), ("xyz", "bcd")],
)
def test_state_follows_its_node(storage, nodes, expected):
    claim(storage, on(nodes), ())
    assert owners(storage) == expected


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (on("bd"), "has state on c"),
        (on("cde"), "has state on b"),
        (on("abcd", follows_nodes=False), "List new nodes last"),
        ({"read": StatefulStep("Mqtt source with 4 replicas", 4)}, "Change it back"),
    ],
)
def test_a_change_that_would_lose_or_mix_state_is_refused(storage, steps, message):
    with pytest.raises(InputError, match=message):
        claim(storage, steps, ())
    assert owners(storage) == "bcd"


def test_a_node_that_never_ran_can_be_taken_away_again(storage):
    claim(storage, on("abcd"), ())
    claim(storage, on("bcd"), ())
    assert owners(storage) == "bcd"


@pytest.mark.parametrize("renames", range(6))
def test_a_crash_in_the_move_loses_nothing(storage, monkeypatch, renames):
    rename, left = Path.rename, iter(range(renames))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", lambda path, target: (next(left), rename(path, target)))
        with pytest.raises(StopIteration):
            claim(storage, on("abcd"), ())
    claim(storage, on("abcd"), ())
    assert owners(storage) == "-bcd"


def test_state_that_names_no_nodes_goes_to_the_first_ones(storage):
    storage.save(Manifest({"read": "Mqtt source with 3 replicas"}, storage.manifest.parts))
    claim(storage, on("bcd"), ())
    with pytest.warns(UserWarning, match="goes to b, c"):
        claim(storage, on("bcde"), ())
    assert owners(storage) == "bcd"


@pytest.mark.sweep
def test_a_file_on_each_node_is_read_once_and_a_divided_input_is_refused():
    def arguments(nodes, path, state):
        slots = {node: {"slots": 2, "labels": ["gateway"]} for node in nodes}
        [network] = write_json(network={"nodes": slots, "default_bandwidth": "1 Gbit/s"})
        options = "--json", "--network", network, "--no-sample", "--state", state
        return "run", flow, *options, "--", path

    def records_read(*given):
        result = anabranch(*arguments(*given))
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["operators"]["read"]["records_in"]

    flow = write_flow("""
        source = connectors.Lines(sys.argv[1]) if sys.argv[1] != "items" else connectors.Items(range(9))
        flow.source("read", source, on_each="gateway").sink("write", connectors.Callback(str))
    """)
    for count, node in enumerate("abc", 1):
        Path(node).write_text(f"{node}\n" * count)
    assert records_read("bc", "{node}", "state") == 5
    assert records_read("abc", "{node}", "state") == 1
    assert records_read("bc", "items", "other") == 9
    assert "Change it back" in anabranch(*arguments("abc", "items", "other")).stderr
