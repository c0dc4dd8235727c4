"""`rl-entry predict` and the CSV reader, on models whose action is their observation."""

import hashlib
import io
import json
import os
import pty
import re
import subprocess
import tracemalloc

import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

from rl_entry.cli import main
from rl_entry.policy.loading import load_model
from rl_entry.serving.bodies import CSV, JSON, JSON_LINES, answer
from rl_entry.serving.prediction import predict_csv
from rl_entry.serving.queries import ROWS_AT_ONCE
from rl_entry.spaces.actions import ActionLayout, ActionLeaf
from rl_entry.spaces.layout import Leaf, ObservationLayout, Spaces
from support.jobs import COMMAND

SHAPES = {
    "pair": {(): 2},
    "one": {(): 1},
    "three": {(): 3},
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
    return {
        name: echoing_model(tmp_path_factory.mktemp(name), widths)
        for name, widths in SHAPES.items()
    }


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
        "\ufeff{x},{y}\r\n0.5,-1.25\r\n,\r\n\r\n1234,2\r\n,\r\n",
        ";;\n{x};{y};\n0,5;-1,25;\n;;\n1234;2;\n",
        "0,5;\N{MINUS SIGN}1,250\r1,234E+03;2",
        "sep=;\n{x};{y}\n0.5;-1.25\n1234;2\n",
        "{x}\t{y}\n0,5\t-1,25\n1234\t2\n",
        '"{x};","{y}"\n"0,5", "-1,25"\n"1234","2"\n',
        "0.5,\t-1.25\n1234,\t2\n",
        "{y},{x}\n-1.25,0.5\n2,1234\n",
        "Carts for Monday,\n,\n{x},{y}\n0.5,-1.25\n1234,2\n",
        "Carts, Monday\n2024\n{x};{y}\n0,5;-1,25\n1234;2\n",
        "North; South | all\nExported,2024\n{x},{y}\n0.5,-1.25\n1234,2\n",
        "Carts\n0,1\n0.5,-1.25\n1234,2\n",
        ",{x},,{y}\n,0.5,,-1.25\n,1234,,2\n",
    ],
)
def test_csv_as_spreadsheets_save_it_gives_the_clean_files_result(predict, models, text):
    unnamed = text.replace("{x}", "x").replace("{y}", "y")
    named = text.replace("{x}", "obs_0").replace("{y}", "obs_1")
    assert predict(named) == f"action.0,action.1\n{CLEAN}"
    assert predict(named, errors=True) == ""
    assert answer(load_model(models["pair"]), named.encode(), CSV, CSV, None).decode() == CLEAN
    if not text.startswith(("{y}", "North")):  # these two need the names
        assert predict(unnamed) == f"action.0,action.1\n{CLEAN}"


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [
        ("id,x,y\n 007 ,0.5,-1.25\nb c,1234,2\n", [], "id"),
        ("x;y;Order ID\n0,5;-1,25;007\n1234;2;b c\n", [], "Order ID"),
        (",0,1\n007,0.5,-1.25\nb c,1234,2\n", [], "id"),
        ("Unnamed: 0,0,1\n007,0.5,-1.25\nb c,1234,2\n", [], "Unnamed: 0"),
        ("0,1,sku\n0.5,-1.25,007\n1234,2,b c\n", ["--id-column", "sku"], "sku"),
        ("Carts,,\n,,\nid,x,y\n007,0.5,-1.25\nb c,1234,2\n", [], "id"),
        ("x,sku,y\n0.5,007,-1.25\n1234,b c,2\n", ["--id-column", "sku"], "sku"),
    ],
)
def test_an_id_is_carried_through_as_it_was_typed(predict, text, options, name):
    assert predict(text, *options) == WITH_IDS.replace("id", name)


def test_a_dicts_columns_are_found_by_name(predict):
    text = "Stock[1],note,price,stock_0\n3,late,1,TRUE\n"
    assert predict(text, model="shop") == "action.0,action.1,action.2\n1.0,1.0,3.0\n"
    assert "each of price, stock.0, stock.1" in predict("a,b,c\n1,2,3", model="shop", status=2)


@pytest.mark.parametrize(
    ("model", "text", "actions", "assumed"),
    [
        ("pair", "speed,height\n1,2\n", "1.0,2.0", "the values are in order: speed, height"),
        ("pair", "obs_1,obs_2\n1,2\n", "1.0,2.0", "the values are in order: obs_1, obs_2"),
        ("pair", "obs_1,age,obs_0\n2,9,1\n", "1.0,2.0", "these columns can be left out: age"),
        ("one", "id,level,remark\na,1,late\n", "a,1.0", "these columns can be left out: remark"),
        ("pair", ",id,obs_0,obs_1\n0,a,1,2\n", "a,1.0,2.0", "these columns can be left out: (no"),
        ("pair", "0,1\n1.0,2.0\n", "1.0,2.0", "row 1 is a header that numbers"),
        ("three", "0,1,2\n1,2,0.5\n", "1.0,2.0,0.5", "row 1 is a header that numbers"),
        ("one", "Tanks\n\nlevel\n1\n", "1.0", "row 3 is the header"),
    ],
)
def test_what_predict_assumes_it_announces_and_the_endpoint_refuses(
    predict, models, model, text, actions, assumed
):
    assert predict(text, model=model).splitlines()[1:] == [actions]
    assert f"notice: it is assumed that {assumed}" in predict(text, model=model, errors=True)
    with pytest.raises(ValueError, match=re.escape(f"does not assume that {assumed}")):
        answer(load_model(models[model]), text.encode(), CSV, CSV, None)


def test_a_row_of_whole_numbers_that_may_be_pandas_header_is_not_guessed_at(predict):
    assert "--header or --no-header" in predict("0,1\n5,6\n", status=2)
    assert predict("0,1\n5,6\n", "--header") == "action.0,action.1\n5.0,6.0\n"
    assert predict("0,1\n5,6\n", "--no-header") == "action.0,action.1\n0.0,1.0\n5.0,6.0\n"
    assert "may be an observation" in predict("0\n0.5\n", model="one", status=2)
    assert "may be an observation" in predict("0\n3\n5\n", model="one", status=2)
    assert predict("0\n3\n5\n", "--header", model="one") == "action\n3.0\n5.0\n"


def test_a_file_with_a_late_bad_row_gets_no_actions(models, tmp_path):
    (tmp_path / "rows.csv").write_text("1.5,2\n" * 3 * ROWS_AT_ONCE + "1.5,oops\n")
    result = CliRunner().invoke(main, ["predict", str(models["pair"]), str(tmp_path / "rows.csv")])
    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.parametrize(
    ("model", "text", "rows"),
    [("pair", "0,1\n", 1), ("pair", "0.0,1.0\n5,6\n", 2), ("one", "0\n3\n", 2)],
)
def test_an_observation_that_counts_from_0_is_still_a_row(models, model, text, rows):
    assert answer(load_model(models[model]), text.encode(), CSV, CSV, None).count(b"\n") == rows


def test_a_batch_job_refuses_a_header_that_its_later_parts_would_need(models):
    def batch(text):
        return answer(load_model(models["pair"]), text, CSV, CSV, None, is_batch_job=True)

    assert batch(b"obs_0,obs_1\n1,2\n") == b"1.0,2.0\n"
    with pytest.raises(ValueError, match="only the first part has the header"):
        batch(b"obs_1,obs_0\n2,1\n")


def test_an_id_that_looks_like_a_formula_stays_text(predict):
    printed = predict("=id,x\n=1+1,-1\n@a,-2\n-7,-3\n", model="one")
    assert printed == "'=id,action\n'=1+1,-1.0\n'@a,-2.0\n-7,-3.0\n"


def test_a_note_may_span_lines(predict):
    text = 'obs_0,obs_1,note\n0.5,-1.25,"late,\nagain"\n1234,2,\n'
    assert predict(text) == f"action.0,action.1\n{CLEAN}"


def test_a_key_that_is_left_out_is_announced_once(predict):
    line = '{"id": 1, "price": [1], "stock": [2, 3], "note": "late"}\n'
    announced = predict(line * 2, model="shop", errors=True)
    assert announced == "notice: the key note, first on line 1, is left out.\n"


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
        ("Monday's export\n1,2\n", "A title needs a header below it"),
        ("x,y,z\n1,n/a,3\n", "3 columns besides an id"),
        ("[\n  [1, 2]\n]\n", "column 2. JSON Lines has one whole value on each line"),
        ("x,y\nleft,right\n1,2\n", "row 2, column x: left is not a number"),
        ("1,2\nx,y\n3,4\n", "row 2, column 1: x is not a number"),
        ("a,0,1\nb,2,3\n", "row 1: it has 3 columns"),
        ("obs_0,obs_1,obs_2\n1,2,3\n", "has obs_2, but the observation holds only"),
        ("obs_1,y\n1,2\n", "must name each of observation.0, observation.1"),
        ("x,y,z\n1,2,3\n", "3 columns besides an id"),
        (",x\n0,1\n", "1 columns besides an id"),
        ("x,,y\n" + "1,,2\n" * 40 + "1,5,2\n", "row 42: column 2 has no name"),
        ('obs_0,obs_1,note\n1,2,"a\n3,4,b\n', "row 2: a cell takes in other rows"),
        ('{"observation": [1, 2], "explore": true}', "only a request takes"),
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
    assert [json.loads(text) for text in printed.splitlines()] == [expected] * 2


def test_actions_are_written_before_the_file_has_been_read(models):
    def lines():
        for count in range(3 * ROWS_AT_ONCE):
            if count % ROWS_AT_ONCE == 0:
                assert output.getvalue().count("\n") >= count
            yield f"{count},0\n"

    output = io.StringIO()
    predict_csv(load_model(models["pair"]), lines(), output, None, None)
    rows = output.getvalue().splitlines()[1:]
    assert rows == [f"{count}.0,0.0" for count in range(3 * ROWS_AT_ONCE)]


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


@pytest.mark.parametrize("cell", ["1,", "a,", "1;"])
def test_a_row_of_countless_cells_costs_memory_in_proportion_to_the_body(models, cell):
    body, model = cell.encode() * 200_000, load_model(models["pair"])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="row 1: it has 200001 columns"):
            answer(model, body, CSV, CSV, None)
        assert tracemalloc.get_traced_memory()[1] < 20 * len(body)
    finally:
        tracemalloc.stop()
