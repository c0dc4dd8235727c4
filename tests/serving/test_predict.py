"""`rl-entry predict` and the CSV reader, on models whose action is their observation."""

import hashlib
import json
import os
import pty
import subprocess
import tracemalloc

import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

from rl_entry.cli import main
from rl_entry.policy.loading import load_model
from rl_entry.serving.bodies import CSV, JSON, JSON_LINES, answer
from rl_entry.serving.prediction import predict_csv
from rl_entry.serving.rows import ROWS_AT_ONCE
from rl_entry.spaces.actions import ActionLayout, ActionLeaf
from rl_entry.spaces.layout import Leaf, ObservationLayout, Spaces
from support.jobs import COMMAND

SHAPES = {
    "pair": {(): 2},
    "one": {(): 1},
    "shop": {("price",): 1, ("stock",): 2},
}
CLEAN = "0.5,-1.25\n1234.0,2.0\n"
WITH_IDS = "id,action.0,action.1\n007,0.5,-1.25\nb c,1234.0,2.0\n"


def echoing_model(folder, widths):
    leaves = tuple(Leaf(path, "box", (width,)) for path, width in widths.items())
    action = ActionLeaf("box", (sum(widths.values()),), dtype="float32")
    spaces = Spaces(ObservationLayout(leaves), ActionLayout((action,)))

    def port(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    node = helper.make_node("Concat", [leaf.name for leaf in leaves], ["action"], axis=1)
    inputs = [port(leaf.name, leaf.shape) for leaf in leaves]
    body = helper.make_graph([node], "echo", inputs, [port("action", action.shape)])
    graph = helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "policy.onnx").write_bytes(content := graph.SerializeToString())
    record = {"file": "policy.onnx", "sha256": hashlib.sha256(content).hexdigest(), "agents": []}
    manifest = {
        "format": 1,
        "algorithm": "PPO",
        "environment": {"id": "Echo", "config": {}, "max_episode_steps": 1, "agent_count": None},
        "spaces": {"policy": spaces.to_json()},
        "policies": {"policy": record},
        "versions": {},
        **dict.fromkeys(("action_repeat", "iteration", "env_steps"), 1),
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: echoing_model(tmp_path_factory.mktemp(name), own) for name, own in SHAPES.items()}


@pytest.fixture
def predict(models, tmp_path):
    def run(content, *options, model="pair", name="rows.csv", status=0, errors=False):
        file = tmp_path / name
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        result = CliRunner().invoke(main, ["predict", str(models[model]), str(file), *options])
        assert result.exit_code == status, result.output
        return result.stderr if status or errors else result.stdout

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffx,y\r\n0.5,-1.25\r\n,\r\n\r\n1234,2\r\n,\r\n",
        ";;\nx;y;\n0,5;-1,25;\n;;\n1234;2;\n",
        "0,5;\N{MINUS SIGN}1,250\r1,234E+03;2",
        "sep=;\nx;y\n0.5;-1.25\n1234;2\n",
        "x\ty\n0,5\t-1,25\n1234\t2\n",
        '"x; m","y"\n"0,5", "-1,25"\n"1234","2"\n',
        "0.5,\t-1.25\n1234,\t2\n",
        "obs_1,obs_0\n-1.25,0.5\n2,1234\n",
    ],
)
def test_csv_as_spreadsheets_save_it_gives_the_clean_files_result(predict, models, text):
    assert predict(text) == f"action.0,action.1\n{CLEAN}"
    assert answer(load_model(models["pair"]), text.encode(), CSV, CSV, None).decode() == CLEAN


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [
        ("id,x,y\n 007 ,0.5,-1.25\nb c,1234,2\n", [], "id"),
        ("x;y;Order ID\n0,5;-1,25;007\n1234;2;b c\n", [], "Order ID"),
        (",0,1\n007,0.5,-1.25\nb c,1234,2\n", [], "id"),
        ("x,sku,y\n0.5,007,-1.25\n1234,b c,2\n", ["--id-column", "sku"], "sku"),
    ],
)
def test_an_id_is_carried_through_as_it_was_typed(predict, text, options, name):
    assert predict(text, *options) == WITH_IDS.replace("id", name)


def test_a_dicts_columns_are_found_by_name(predict):
    text = "Stock[1],note,price,stock_0\n3,late,1,TRUE\n"
    assert predict(text, model="shop") == "action.0,action.1,action.2\n1.0,1.0,3.0\n"
    assert "each of price, stock.0, stock.1" in predict("a,b,c\n1,2,3", model="shop", status=2)


def test_what_had_to_be_assumed_draws_a_notice(predict):
    assert "in order: speed, height." in predict("speed,height\n1,2\n", errors=True)
    assert "row 1 is read as an observation" in predict("0,1\n1,2\n", errors=True)
    assert predict("obs_0,obs_1\n1,2\n", errors=True) == ""


def test_the_output_is_utf_8_in_any_locale(models):
    command, rows = [COMMAND, "predict", models["one"], "/dev/stdin"], "id,x\nZoë,1\n".encode()
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.check_output(command, input=rows, env=environment)
    assert printed.decode() == "id,action\nZoë,1.0\n"


def test_one_column_may_have_decimal_commas(predict):
    assert predict("level\n0,5\n1,250\n", model="one") == "action\n0.5\n1.25\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no rows"),
        ("x,y\n", "no row of numbers"),
        ("Monday's export\nx,y\n1,2\n", "Remove any title"),
        ("n/a,n/a\n1,2\n", "row 1, column 1: n/a is not a number"),
        ("x,y\n\n1,\n", "row 3, column y: the cell is empty"),
        ("x,y\n1,2\nTotal,2\n", "row 3, column x: Total is not a number"),
        ("id,x,y\na,1,2\nTotal,1,2\n", "row 3, Total, looks like a sum"),
        ("0,5,1,5\n", "Decimal commas need semicolons"),
        ("id,x\n1,2\n", "1 columns besides an id"),
        ("1.234;2\n", "row 1, column 1 has 1.234, which may"),
        ('"1,234",2\n', "has 1,234, which may"),
        ("1.234;0,5\n", "has 1.234, but row 1, column 2 has 0,5"),
        ("1.234,5;2\n", "without thousands separators"),
        ('x,y,id\n1,2,"a\n3,4,b\n', "a quote may not be closed"),
        ("1,2\n1,1e99\n", "row 2: observation holds NaN or infinity"),
        ("x,y\n1,2\n".encode("utf-16"), "is not UTF-8"),
        ("[1, 2]\n[1,\n", "line 2 is not valid JSON"),
        ('{"x": 1, "y": 2}', 'needs the key "observation"'),
    ],
)
def test_a_file_that_is_faulty_or_ambiguous_is_told_why(predict, content, cause):
    assert cause in predict(content, status=2)


@pytest.mark.parametrize(
    ("model", "line", "expected"),
    [
        ("pair", [1, 2], {"action": [1, 2]}),
        ("pair", {"id": 0, "observation": [1, 2]}, {"id": 0, "action": [1, 2]}),
        ("shop", {"stock": [2, 3], "id": "a", "price": [1]}, {"id": "a", "action": [1, 2, 3]}),
        ("pair", {"id": "a", "observations": [[1, 2]]}, {"id": "a", "actions": [[1, 2]]}),
    ],
)
def test_json_lines_are_answered_line_by_line(predict, model, line, expected):
    text = f"\ufeff{json.dumps(line)}\r\n\r\n{json.dumps(line)}"
    printed = predict(text, model=model, name="rows.jsonl")
    assert [json.loads(own) for own in printed.splitlines()] == [expected] * 2


def test_actions_are_written_before_the_file_has_been_read(models):
    class Output(list):
        write = list.append

    def lines():
        for count in range(3 * ROWS_AT_ONCE):
            assert count - len(output) <= ROWS_AT_ONCE
            yield f"{count},0\n"

    output = Output()
    predict_csv(load_model(models["pair"]), lines(), output, None, None)
    assert output[1:] == [f"{count}.0,0.0\n" for count in range(3 * ROWS_AT_ONCE)]


def test_a_terminal_shows_progress_and_the_output_stays_clean(models, tmp_path):
    (tmp_path / "rows.csv").write_text(CLEAN)
    screen, terminal = pty.openpty()
    command = [COMMAND, "predict", models["pair"], tmp_path / "rows.csv"]
    printed = subprocess.check_output(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        assert b"100%" in shown.read(65536)
    assert printed.decode() == f"action.0,action.1\n{CLEAN}"


@pytest.mark.parametrize("given", [JSON, JSON_LINES, CSV])
def test_text_in_a_request_costs_memory_in_proportion_to_the_body(models, given):
    rows, model = [[1, 0]] * 2000 + [["x" * 20_000, 0]], load_model(models["pair"])
    body = {
        JSON: json.dumps({"observations": rows}),
        JSON_LINES: "\n".join(map(json.dumps, rows)),
        CSV: "\n".join(f"{x},{y}" for x, y in rows),
    }[given].encode()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="row 2001"):
            answer(model, body, given, JSON, None)
        assert tracemalloc.get_traced_memory()[1] < 100 * len(body)
    finally:
        tracemalloc.stop()
