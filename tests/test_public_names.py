import anabranch
from anabranch import connectors


def test_every_public_name_resolves_and_is_documented():
    for module in (anabranch, connectors):
        for name in module.__all__:
            assert getattr(module, name).__doc__, name
