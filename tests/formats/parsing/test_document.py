from pathlib import Path

import pytest

from anabranch import InputError, load_pipeline


def test_anchors_merge_and_operators_may_come_in_any_order(folder):
    Path("p.yaml").write_text(
        "operators:\n  b: &heavy {inputs: [a], replicas: 3}\n  c: {<<: *heavy, replicas: 4}\n  a:\n"
    )
    operators = load_pipeline("p.yaml").operators
    assert {name: op.replicas for name, op in operators.items()} == {
        "a": None,
        "b": (3, 3),
        "c": (4, 4),
    }
    assert next(iter(operators)) == "a"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"operators": {\n"a": {},\n"a": {}}}', "p.json:3: operators.a: repeated key"),
        ('{"operators": {\n\t"a": {"selectivity": NaN}}}', "p.json:2: operators.a.selectivity: 'NaN' is not"),
        ('{"operators": {\n"a": {},}}', "p.json:2: this is not valid JSON"),
        ("", "p.json: the file is empty"),
        ("```json\n{}\n```", "p.json: it starts with a Markdown fence"),
    ],
)  # fmt: skip
def test_json(folder, text, message):
    Path("p.json").write_text(text)
    with pytest.raises(InputError) as caught:
        load_pipeline("p.json")
    assert str(caught.value).startswith(message)
