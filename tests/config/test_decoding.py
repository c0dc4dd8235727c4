import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_entry.config import decoding
from rl_entry.config.decoding import decode, read_json_object
from rl_entry.core.errors import BadInput
from support.plans import refusal, resolved

seeded = settings(derandomize=True, deadline=None, database=None)

# How each submitter spells a Python value.
SUBMITTERS = {
    "Estimator": str,
    "RLEstimator": json.dumps,
    "ModelTrainer": lambda value: value if isinstance(value, str) else json.dumps(value),
    "tuned RLEstimator": lambda value: json.dumps(str(value)),
}
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
nested = st.recursive(
    scalars | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=8,
)


@seeded
@given(
    scalars
    | st.lists(nested, max_size=3)
    | st.dictionaries(st.text(max_size=4), nested, max_size=3)
)
def test_every_submitter_means_the_same_value(value):
    for spell in SUBMITTERS.values():
        assert decode(spell(value)) == value


@seeded
@given(st.text(st.sampled_from("[]{}()\"',:-+.e019 TruNonif\\_x\n\0"), max_size=14))
def test_any_text_is_a_value_or_a_message(text):
    try:
        value = decode(text)
    except BadInput as error:
        assert str(error)
    else:
        json.dumps(value)


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        *(
            ("algorithm.use_kl_loss", text, True)
            for text in ("True", "true", '"True"', '"\\"True\\""')
        ),
        *(("stop.env_steps", text, 100_000) for text in ("1e5", "100000.0", '"100000"', "100_000")),
        ("algorithm.lr", ".001", 0.001),
        ("algorithm.lr", "1e-05", 1e-5),
        ("algorithm.gamma", "1", 1.0),
        *(
            ("model.fcnet_hiddens", text, [64, 32])
            for text in ("[64, 32]", "(64, 32)", '"[64.0, 32]"')
        ),
        *(("algorithm.grad_clip", text, None) for text in ("None", "null", '"None"')),
        ("algorithm.vf_clip_param", "Infinity", math.inf),
        ("algorithm.lr_decay", "None", "none"),
        ("env.id", "1.10", "1.10"),
        ("env.config.name", "'007'", "007"),
    ],
)
def test_a_value_is_read_by_its_settings_type(path, text, expected):
    value = resolved({f"rl.{path}": text}).values[path]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("text", ["2.5", "True", "1,5", "ten", "nan", "inf", "", "[3]"])
def test_a_count_is_never_truncated_or_guessed(text):
    assert "training_epochs" in refusal({"training_epochs": text})


def test_values_are_data(tmp_path):
    text = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    assert decode(text) == text
    refusal(f"[{text}]", step=decode)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_the_same_however_it_was_saved(tmp_path, encoding):
    file = tmp_path / "h.json"
    file.write_text('{\r\n"rl.env.config.città": 1\r\n}\r\n', encoding)
    assert read_json_object(file) == {"rl.env.config.città": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"discount": 0.9,}', "not valid JSON"),
        (b"", "not valid JSON"),
        (b'{"a": "\xe9"}', "not valid JSON"),
        (b"[1]", "one JSON object"),
        (b'{"discount": 1, "discount": 0.9}', "discount appears twice"),
        (b'{"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested deeper"),
        (b" " * (decoding.MAX_FILE_BYTES + 1), "larger than the limit"),
        (json.dumps(dict.fromkeys(range(1001), 0)).encode(), "1,000 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "h.json").write_bytes(content)
    message = refusal(tmp_path / "h.json", step=read_json_object)
    assert "h.json" in message and cause in message


def test_limits_hold_for_a_single_value():
    assert "limit of 100,000 characters" in refusal({"rl.env.config.a": "x" * 100_001})
    assert "nested deeper" in refusal({"rl.env.config.a": "[" * 30 + "]" * 30})
