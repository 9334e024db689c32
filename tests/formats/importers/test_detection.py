import pytest
from support.conversions import refusal

pytestmark = pytest.mark.usefixtures("folder")

GML = 'graph [\n  node [\n    id 0\n    label "a,b,5"\n  ]\n  edge [\n    source 0\n  ]\n]\n'


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"spouts": [{"id": "s", "emitted": []}], "bolts": [{"id": "b"}]}, "Storm UI"),
        ({"spouts": [{"spoutId": "s"}], "bolts": [{"boltId": "b"}]}, "Storm UI"),
        (GML, "GML"),
        ('Creator "yEd"\n' + GML.replace("graph [", "graph\n[").replace("  ", "\t"), "GML"),
        ("digraph net {\n a -> b [x=1, y=2, z=3]\n}", "DOT"),
        ('*Vertices 2\n1 "a"\n2 "b"\n*Edges\n1 2 5\n', "Pajek"),
        ({"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": "a"}]}, "node-link"),
    ],
)
def test_a_format_that_looks_like_another_is_refused_by_name(content, name):
    assert name in refusal(content)
