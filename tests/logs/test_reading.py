"""`read_log`: what a table may hold, and what it gives."""

import csv
import gzip
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces as gym
from pyarrow import parquet

from rl_entry.config.schema import Data
from rl_entry.core.errors import BadInput
from rl_entry.logs.reading import read_log
from rl_entry.logs.table import formats
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import MaskSource, Spaces

TABLE = {
    "visit": ["b", "a", "b", "a", "c"],
    "t": [1, 0, 0, 1, 0],
    "age": [30.5, 41, 52, 63, 74],
    "member": [True, False, True, True, False],
    "city": ["Zürich", "Oslo", "Oslo", "Bern", "Oslo"],
    "history": [[1, 2.5], [3, 4], [5, 6], [7, 8], [9, 10]],
    "offer": ["mail", "call", "none", "mail", "call"],
    "gain": [1.5, 2, 3, 4, 5],
    "p": [0.5, 0.25, 1, 0.5, 0.5],
    "end": [True, False, False, False, True],
    "customer": [7, 8, 7, 8, 7],
}
NAMES = {
    "observation": ["age", "city", "member", "history"],
    "action": "offer",
    "reward": "gain",
    "probability": "p",
    "episode": "visit",
    "order": "t",
    "terminated": "end",
    "group": "customer",
}
SIMPLE = {"observation": "x", "action": "a", "reward": "r"}


def write(path, table, **dialect):
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(pa.table(table), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, **dialect).writerows([table, *map(dict.values, rows)])
    return path


@pytest.fixture
def read(tmp_path):
    def read(table, names=SIMPLE, suffix=".csv", **options):
        path = tmp_path / f"log{suffix}"
        path.write_bytes(table.encode()) if isinstance(table, str) else write(path, table)
        return read_log(path, Data(**names), **options)

    return read


def simple(actions, **columns):
    return {"x": list(range(len(actions))), "a": actions, "r": [1] * len(actions)} | columns


def check_is_the_table(log):
    assert log.observation["observation.numbers"].tolist() == [
        [52, 1, 5, 6],
        [30.5, 1, 1, 2.5],
        [41, 0, 3, 4],
        [63, 1, 7, 8],
        [74, 0, 9, 10],
    ]
    assert log.observation["observation.categories"].tolist() == [[1], [2], [1], [0], [1]]
    assert log.spaces.observation.columns[1].categories == ("Bern", "Oslo", "Zürich")
    assert log.spaces.action.leaves[0].labels == (("call", "mail", "none"),)
    assert log.action.tolist() == [[2], [1], [0], [1], [0]]
    assert log.reward.tolist() == [3, 1.5, 2, 4, 5]
    assert log.probability.tolist() == [1, 0.5, 0.25, 0.5, 0.5]
    assert log.edges.tolist() == [0, 2, 4, 5]
    assert log.terminated.tolist() == [True, False, True]
    assert log.group.tolist() == [0, 1, 0]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
@pytest.mark.parametrize("batch_bytes", [128, 2**21])
def test_every_format_gives_the_same_log(read, suffix, batch_bytes, monkeypatch):
    monkeypatch.setattr(formats, "_BATCH_BYTES", batch_bytes)
    log = read(TABLE, NAMES, suffix)
    check_is_the_table(log)
    stored = Spaces.from_json(json.loads(json.dumps(log.spaces.to_json())))
    assert stored == log.spaces and stored.to_json() == log.spaces.to_json()
    check_is_the_table(read(TABLE, NAMES, suffix, like=stored))


def test_a_folder_of_mixed_files_is_one_table(tmp_path):
    def part(rows, order=1):
        return {name: TABLE[name][rows] for name in list(TABLE)[::order]}

    write(tmp_path / "part-10.jsonl", part(slice(3, 5)))
    write(tmp_path / "part-2.parquet", part(slice(1, 3), -1))
    first = write(tmp_path / "day" / "_first.tsv", part(slice(1)), delimiter="\t")
    (tmp_path / "day" / "part.tsv.gz").write_bytes(gzip.compress(first.read_bytes()))
    for name in ("_SUCCESS", ".part.csv", "README.md"):
        (tmp_path / name).write_text("no table")
    log = read_log(tmp_path, Data(**NAMES))
    check_is_the_table(log)
    assert "README.md" in log.notices[0]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffx,a,r\r\n1.5,u,-2\r\n1000,v,3\r\n",
        "sep=;\nx;a;r\n1,5;u;\N{MINUS SIGN}2\n1000;v;3",
        'Offers, May\n\n x , a , r ,\n 1.5 , u ,-2,\n,,,\n\n+1E3, "v",3,\n\n',
        'x,a,r,note\n"1,5",u,-2,"two\nlines"\n1000,v,3,\n',
    ],
)
def test_a_spreadsheets_file_gives_the_clean_result(read, text):
    log = read(text)
    assert log.observation["observation"].tolist() == [[1.5], [1000]]
    assert log.reward.tolist() == [-2, 3]
    assert log.spaces.action.leaves[0].labels == (("u", "v"),)


@pytest.mark.parametrize(
    "cell",
    [
        "[1, 2.5]",
        "(1, 2.5)",
        "[ 1.\n  2.5]",
        "array([1. , 2.5], dtype=float32)",
        "[np.True_, np.float32(2.5)]",
    ],
)
def test_a_list_is_read_however_it_was_printed(read, cell):
    assert read(simple([0, 1], x=[cell] * 2)).observation["observation"].tolist() == [[1, 2.5]] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,a,R\n1,u,2\n", "has no column r. Did you mean R?"),
        ("x,a,r,x\n1,u,2,3\n", "2 columns named x"),
        ("x,a,r\n", "has no rows"),
        ("x,a,r\n1,u,2\n\n,v,2\n", "row 4, column x: the cell is empty"),
        ("x,a,r\n1,u,2\n2,,2\n", "row 3, column a: the cell is empty"),
        ("x,a,r\n1,u,2\n2,v,inf\n", "row 3, column r: inf is not a finite"),
        ("x,a,r\n1,u,2\n1e39,v,2\n", "row 3, column x: 1e+39 is too large"),
        ("x,a,r\n1,u,2\n2,v,2\nlow,v,2\n", "row 4, column x: low is not a number"),
        ("x,a,r\nNA,u,2\nNA,v,2\n1,v,2\n", "row 2, column x: NA is not a number"),
        ('x,a,r\n"1,234.5",u,2\n"2,234.5",v,2\n', "without thousands separators"),
        ('x,a,r\n"1,234",u,2\n7,v,2\n', "a decimal mark or a thousands separator"),
        ("x;a;r\n1,5;u;2.5\n7;v;2\n", "Use one decimal mark"),
        ("x,a,r\n1,u,2\n1,5,v,2\n", "row 3: the headings have 3 columns, and this row has 4"),
        ('x,a,r,note\n1,u,2,\n1,v,2,"open\n1,u,2,\n', "row 3: a cell takes in other rows"),
        ('x,a,r\n"[1,2]",u,2\n[1],v,2\n', "row 3, column x: it holds a list of 1, but"),
        ("x,a,r\n[1 ... 2],u,2\n", "NumPy has left out"),
        ("x,a,r\n1,mail,2\n2,Mail.,2\n", "row 3, column a: Mail. may be another spelling"),
        ("x,a,r\n1,u,2\n2,u,2\n", "the same action, u"),
        ("x,a,r\n" + "".join(f"c{n},{n % 2},1\n" for n in range(1001)), "over 1,000 different"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file_is_refused_with_its_row(read, text, message):
    with pytest.raises(BadInput) as error:
        read(text)
    assert message in str(error.value) and "log.csv" in str(error.value)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("age", None, "the cell is empty"),
        ("age", float("nan"), "nan is not a finite number"),
        ("history", [1.0], "it holds a list of 1"),
        ("p", 0, "0 is no probability"),
        ("p", 1.5, "1.5 is no probability"),
        ("t", 3, "episode a has a gap"),
        ("t", 0, "episode a has 0 twice"),
        ("customer", 9, "episode a is in another group"),
    ],
)
def test_a_bad_cell_is_refused_in_every_format(read, suffix, column, value, message):
    table = TABLE | {column: [*TABLE[column][:3], value, TABLE[column][4]]}
    with pytest.raises(BadInput) as error:
        read(table, NAMES, suffix)
    assert f"log{suffix}, row {4 + (suffix == '.csv')}, column {column}: {message}" in str(
        error.value
    )


def test_an_end_before_the_last_row_and_a_leak_are_refused(read):
    with pytest.raises(BadInput, match="row 3, column end: episode a ends here"):
        read(TABLE | {"end": [0, 1, 0, 0, 0]}, NAMES)
    with pytest.raises(BadInput, match="names gain, which is the reward"):
        read(TABLE, NAMES | {"observation": "age,gain"})
    with pytest.raises(BadInput, match=r"rl\.data\.reward\. Its columns are visit, t, age"):
        read(TABLE, {})


def test_a_word_far_down_decides_between_a_fault_and_categories(read, monkeypatch):
    monkeypatch.setattr(formats, "_BATCH_BYTES", 128)
    log = read(simple([0, 1] * 50, x=[1, 2] * 30 + ["3+"] * 40))
    assert log.spaces.observation.columns[0].categories == ("1", "2", "3+")
    with pytest.raises(BadInput, match="row 1201, column x: oops is not a number"):
        read(simple([0, 1] * 600, x=[*range(1199), "oops"]))
    codes = read(simple([0, 1], x=["10001", "02134"])).spaces.observation.columns[0]
    assert codes.categories == ("02134", "10001")
    assert (
        "OSLO may be another spelling of Oslo"
        in read(simple([0, 1], x=["Oslo", "OSLO"])).notices[1]
    )


@pytest.mark.parametrize(
    "times",
    [
        ["2024-02-01 10:00", "2024-01-31", "2024-03-01T00:00:00"],
        ["2024-01-01T01:00:00Z", "2024-01-01T02:00:00+02:00", "2024-01-01T03:00:00Z"],
        [1700000050, 1700000000, 1700000051],
        [0.5, 0.25, 7],
        ["01/02/2024", "02/01/2024", "13/02/2024"],
        ["01.02.2024 09:00", "02.01.2024 10:00", "01.02.2024 10:00:01"],
        ["1/30/2024 11:00 AM", "1/30/2024 12:15 AM", "1/30/2024 1:00 PM"],
    ],
)
def test_times_only_order(read, times):
    names = SIMPLE | {"episode": "r", "order": "t"}
    assert read(simple([0, 1, 2], t=times), names).action.ravel().tolist() == [1, 0, 2]
    with pytest.raises(BadInput, match="01/02/2024 may start with the day or the month"):
        read(simple([0, 1], t=["01/02/2024"] * 2), names)


def test_an_episode_in_two_files_needs_an_order_unless_it_runs_on(tmp_path):
    data = Data(**SIMPLE, episode="e")
    write(tmp_path / "1.csv", simple([0, 1], e=[0, 1]))
    write(tmp_path / "2.csv", simple([0, 1], e=[1, 2]))
    assert read_log(tmp_path, data).edges.tolist() == [0, 1, 3, 4]
    write(tmp_path / "2.csv", simple([0, 1], e=[0, 1]))
    with pytest.raises(BadInput, match=r"2\.csv, row 2, column e: episode 0 is also in .*1\.csv"):
        read_log(tmp_path, data)


def test_recorded_columns_need_no_names_and_others_draw_a_notice(tmp_path):
    table = {"observation": [1, 2], "action": [0, 1], "reward": [0, 1], "episode": [0, 0]}
    for name in ("a.csv", "b.csv"):
        write(tmp_path / name, table | {"step": [0, 1], "probability": [1, 1]})
    assert read_log(tmp_path, Data()).edges.tolist() == [0, 2, 4]
    log = read_log(tmp_path, Data(reward="reward"))
    assert log.edges is None and log.probability is None
    assert "rl.data.probability=probability" in log.notices[0]
    assert "rl.data.episode=episode" in log.notices[1]


@pytest.mark.parametrize(
    ("actions", "options", "labels"),
    [
        ([10, 2, 9.99], {}, (2, 9.99, 10)),
        ([True, False], {}, (False, True)),
        ([3, 1, 2], {}, (1, 2, 3)),
        (list(range(21)), {}, None),
        (list(range(21)), {"actions": "labels"}, tuple(range(21))),
        ([1, 2], {"actions": "quantities"}, None),
        ([[0.5], [1.5]], {}, None),
    ],
)
def test_actions_are_labels_or_quantities(read, actions, options, labels):
    log = read(simple(actions), **options)
    (leaf,) = log.spaces.action.leaves
    assert repr(leaf.option_labels) == repr((labels,) if labels else ())
    if labels:
        assert [labels[int(index)] for index in log.action[:, 0]] == actions
    else:
        assert (log.action.min(), log.action.max()) == (-1, 1)
        assert leaf.decoded(log.action).tolist() == actions


def test_probabilities_make_many_whole_numbers_labels_and_float32_keeps_its_digits(read):
    names = SIMPLE | {"probability": "p"}
    assert read(simple(list(range(30)), p=[0.1] * 30), names).spaces.action.sizes == (30,)
    assert read(simple(list(range(30)), p=[1.1] * 30), names).spaces.action.values == 1
    prices = simple([0, 0]) | {"a": np.array([9.99, 5], np.float32)}
    assert read(prices, suffix=".parquet").spaces.action.leaves[0].labels == ((5, 9.99),)


def test_several_action_columns(read):
    table = simple([0.5, 1.5], b=[7, 7], c=["v", "u"])
    log = read(table, SIMPLE | {"action": "a,b"})
    assert log.spaces.action.decoded(log.action)[0].tolist() == [[0.5, 7], [1.5, 7]]
    log = read(table, SIMPLE | {"action": "a,c"}, actions="auto")
    assert [leaf.path for leaf in log.spaces.action.leaves] == [("a",), ("c",)]
    assert log.action.tolist() == [[0, 1], [1, 0]]


def test_a_forbidden_choice_is_blamed_on_its_own_column(read):
    columns = simple(["u", "v"], c=["p", "q"], action_mask=[[1, 1, 1, 1], [1, 1, 1, 0]])
    with pytest.raises(BadInput, match="row 3, column c: the row's action mask forbids"):
        read(columns, SIMPLE | {"action": "a,c"})


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("masks", [[[0, 1], [1, 1]], [["v", "never"], ["v", "u"]]])
def test_a_mask_holds_flags_or_labels(read, masks, suffix):
    names = SIMPLE | {"observation": "x,action_mask"}
    log = read(simple(["v", "u"], action_mask=masks), names, suffix)
    assert log.mask.tolist() == [[False, True], [True, True]]
    assert log.spaces.has_mask_input and log.spaces.observation.width == 1
    assert read(simple(["u", "v"], action_mask=masks), mask="none").mask is None
    with pytest.raises(BadInput, match="row 2, column a: the row's action mask forbids"):
        read(simple(["u", "v"], legal=masks), mask="legal")


def test_a_mask_may_cover_actions_that_were_never_taken(read):
    log = read(simple([0, 2], action_mask=[[1, 0, 1, 1]] * 2))
    assert log.spaces.action.sizes == (4,) and log.action.ravel().tolist() == [0, 2]
    with pytest.raises(BadInput, match=r"row 2, column action_mask: .* is no action mask"):
        read(simple(["u", "v"], action_mask=[[1, 0, 1]] * 2))


def test_a_table_of_numbers_has_a_simulators_spaces(read):
    log = read(simple([0, 1], y=[[1, 2], [3, 4]]), SIMPLE | {"observation": "y,x"})
    assert log.spaces == describe(gym.Box(-9, 9, (3,)), gym.Discrete(2))


def test_a_log_is_read_into_a_models_spaces(read):
    like = read(TABLE, NAMES).spaces
    last = {name: values[3:4] for name, values in TABLE.items()}
    log = read(last, {"reward": "gain"}, like=like)
    assert log.observation["observation.categories"].tolist() == [[0]] and log.action[0, 0] == 1
    renamed = {"reward": "gain", "observation": "history,town,member,age"}
    other = read(last | {"town": ["Oslo"]}, renamed, like=like).observation
    assert other["observation.numbers"].tolist() == [[63, 1, 7, 8]]
    assert other["observation.categories"].tolist() == [[1]]
    for column in ("city", "offer"):
        with pytest.raises(BadInput, match=f"row 2, column {column}: the model has never seen new"):
            read(last | {column: ["new"]}, {"reward": "gain"}, like=like)
    quantities = read(simple([0, 10]), actions="quantities").spaces
    assert read(simple([15]), like=quantities).action.tolist() == [[2]]


def test_a_log_is_read_into_a_simulators_spaces(read):
    observation = {
        "action_mask": gym.MultiBinary(3),
        "day": gym.Discrete(7),
        "stock": gym.Box(0, 9, (2,)),
    }
    like = describe(gym.Dict(observation), gym.Discrete(3, start=1))
    like = replace(like, mask=MaskSource("observation", "action_mask"))
    table = simple([3], day=[6], y=[5], action_mask=[[0, 1, 1]])
    names = SIMPLE | {"observation": "x,y,day"}
    log = read(table, names, like=like)
    assert log.spaces == like and log.action.tolist() == [[2]]
    assert {name: array.tolist() for name, array in log.observation.items()} == {
        "observation.day": [6],
        "observation.stock": [[0, 5]],
        "observation.action_mask": [[0, 1, 1]],
    }
    for change, message in [
        ({"a": [0]}, "row 2, column a: the policy has no action 0"),
        ({"day": [7]}, "row 2, column day: 7 is outside"),
        ({"y": [[1, 2]]}, r"the log has 4 values, in x, y \(2\), day, but .* has 3"),
    ]:
        with pytest.raises(BadInput, match=message):
            read(table | change, names, like=like)
    with pytest.raises(BadInput, match="needs an action mask"):
        read(simple([1]), like=like)
    like = describe(gym.Box(0, 9, (1,)), gym.Box(-2, 2, (1,)))
    assert read(simple([1, -2]), like=like).action.tolist() == [[0.5], [-1]]
    with pytest.raises(BadInput, match=r"no action 2\.5\. It takes numbers from -2 to 2"):
        read(simple([2.5]), like=like)


def test_reading_imports_nothing_heavy(tmp_path):
    for suffix in (".csv", ".parquet", ".jsonl"):
        write(tmp_path / f"log{suffix}", TABLE)
    program = (
        "import sys, pathlib; from rl_entry.logs.reading import read_log, Data;"
        f"[read_log(path, Data(**{NAMES})) for path in pathlib.Path(sys.argv[1]).iterdir()];"
        "print({'torch', 'ray', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]).strip() == b"set()"
