"""Ways to damage a file, drawn from Hypothesis's `data`."""

import json

from hypothesis import strategies as st

TOKENS = [*'",;\t\n\r{}[]:.-= \0', "nan", "inf", "1e999", "9" * 400, "null", "\\ud800", "é"]
ODD_VALUES = [None, True, 0, -1, 0.5, 1e308, 10**99, float("nan"), "", "x" * 300, "\0", "..", "7"]
ODD_VALUES += [[], [[]], [None], {}, {"a": None}]
_SCRAPS = st.lists(st.sampled_from(TOKENS), max_size=3).map(lambda some: "".join(some).encode())


def with_a_part_replaced(clean: bytes, data) -> bytes:
    start = data.draw(st.integers(0, len(clean)))
    end = start + data.draw(st.sampled_from([0, 1, 5, len(clean)]))
    return clean[:start] + data.draw(_SCRAPS | st.binary(max_size=20)) + clean[end:]


def with_an_odd_field(text: str, data) -> str:
    document = json.loads(text)
    fields = list(places(document))
    holder, key = fields[data.draw(st.integers(0, len(fields) - 1))]
    holder[key] = data.draw(st.sampled_from(ODD_VALUES))
    if data.draw(st.integers(0, 9)) == 9:
        del holder[key]
    return json.dumps(document)


def places(value):
    """Every list or object in `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])
