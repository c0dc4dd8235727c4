"""`evaluate --record` writes a log, and the model of a log plays a simulator."""

import io
import json
import re

import numpy as np
import pytest
from gymnasium import spaces as gym

import rl_entry
from rl_entry import starting
from rl_entry.config.schema import Data
from rl_entry.core.errors import BadInput
from rl_entry.logs.reading import read_log
from rl_entry.policy.loading import load_model
from rl_entry.policy.on_simulator import SimulatorActor
from rl_entry.serving.prediction import predict_csv, predict_json_lines
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import MaskSource, Spaces
from support.jobs import ENVIRONMENTS
from support.log_models import linear_model

BALANCING = [[0, 0], [0, 0.1], [0, 2], [0, 1]]  # pushes the cart to where the pole falls
INFO_MASK = MaskSource("info")


@pytest.fixture(autouse=True)
def _beside_the_environments(monkeypatch):
    monkeypatch.chdir(ENVIRONMENTS)


def spaces_of(observations, actions, mask=None):
    spaces = describe(observations, actions)
    return Spaces(spaces.observation, spaces.action, mask)


def evaluated(model, *words, **options):
    return starting.evaluate(
        model, {"seed": 0, "rl.evaluation.final_episodes": 2}, words, **options
    )


def model_of_log(folder, text, weights, **names):
    (path := folder / "log.csv").write_text(text)
    log = read_log(path, Data(**{"action": "a", "reward": "r"} | names))
    return linear_model(folder / "of-log", log.spaces, weights)


def test_the_command_records_the_scored_episodes_and_their_model_plays_again(tmp_path, job):
    spaces = spaces_of(gym.Box(-9, 9, (4,)), gym.Discrete(2))
    model, file = (
        linear_model(tmp_path / "model", spaces, BALANCING, "CartPole-v1"),
        tmp_path / "l.csv",
    )
    words = ("--episodes", "3", "--explore", "--json", "--record", file)
    output = job.command("evaluate", model, *words).wait().output
    log = read_log(file, Data())
    assert log.spaces == spaces and log.terminated.tolist() == [True] * 3
    score = json.loads(output[output.index("{") :])["return_mean"]
    assert log.returns_of(np.arange(3)).mean() == pytest.approx(score)
    right = 1 / (1 + np.exp(-log.observation["observation"] @ np.array(BALANCING)[:, 1]))
    assert log.probability == pytest.approx(np.where(log.action[:, 0], right, 1 - right), rel=1e-4)
    again = linear_model(tmp_path / "again", log.spaces, BALANCING)
    assert evaluated(again, "rl.env.id=CartPole-v1").final.model.returns == (
        evaluated(model).final.model.returns
    )
    with pytest.raises(BadInput, match=r"Acrobot-v1: the model's observation has 4 values.* has 6"):
        evaluated(again, "rl.env.id=Acrobot-v1")


@pytest.mark.parametrize("suffix", [".csv.gz", ".parquet", ".jsonl"])
def test_a_mask_is_recorded_and_a_fixed_action_is_certain(tmp_path, suffix):
    observations = gym.Dict({"step": gym.Box(0, 5, (1,)), "action_mask": gym.Box(0, 1, (4,))})
    spaces = spaces_of(observations, gym.Discrete(4), MaskSource("observation", "action_mask"))
    model = linear_model(tmp_path / "model", spaces, [[0, 1, 2, 3]], "choices:Doors")
    file, source = tmp_path / f"log{suffix}", "rl.env.config.source=observation"
    returns = evaluated(model, source, record=file).final.model.returns
    log, fitted = read_log(file, Data()), read_log(file, Data(), like=spaces)
    assert log.probability.tolist() == [1] * 10 and log.edges.tolist() == [0, 5, 10]
    assert log.observation["observation"].ravel().tolist() == [0, 1, 2, 3, 4] * 2
    assert log.mask.shape == (10, 4) and not log.mask.all()
    assert (fitted.observation["observation.action_mask"] == log.mask).all()
    if suffix == ".parquet":
        again = linear_model(tmp_path / "again", log.spaces, [[0, 1, 2, 3]])
        assert evaluated(again, "rl.env.id=choices:Doors", source).final.model.returns == returns


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("source", ["observation", "info"])
def test_predict_gives_the_actions_of_a_models_own_recording(tmp_path, suffix, source):
    observations = gym.Box(0, 5, (1,))
    if source == "observation":
        observations = gym.Dict({"step": observations, "action_mask": gym.Box(0, 1, (4,))})
    mask = MaskSource(source, "action_mask" if source == "observation" else None)
    spaces = spaces_of(observations, gym.Discrete(4), mask)
    model = linear_model(tmp_path / "model", spaces, [[0, 1, 2, 3]], "choices:Doors")
    evaluated(model, f"rl.env.config.source={source}", record=(file := tmp_path / f"log{suffix}"))
    predict = predict_csv if suffix == ".csv" else predict_json_lines
    predict(load_model(model), file.read_text().splitlines(), output := io.StringIO(), None, None)
    recorded = read_log(file, Data()).action.ravel().tolist()
    assert list(map(int, re.findall(r"\d", output.getvalue()))) == recorded
    assert len(set(recorded)) > 1


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_a_discrete_observation_comes_back_with_all_its_options(tmp_path, suffix):
    spaces = spaces_of(gym.Discrete(16), gym.Discrete(4))
    model = linear_model(tmp_path / "model", spaces, [[0, 0, 0, 0]], "FrozenLake-v1")
    evaluated(model, record=(file := tmp_path / f"log{suffix}"), explore=True)
    log = read_log(file, Data())
    assert (
        log.spaces.observation == spaces.observation and log.observation["observation"].max() < 15
    )
    actor = load_model(linear_model(tmp_path / "again", log.spaces, [[0, 1, 2, 3]])).actor(None)
    decision = SimulatorActor(actor, spaces).run({"observation": np.array([15])}, None, None)
    assert decision.actions[0].tolist() == [3]
    with pytest.raises(BadInput, match="from 0 to 15, where the environment's is from 0 to 63"):
        SimulatorActor(actor, spaces_of(gym.Discrete(64), gym.Discrete(4)))


def test_a_row_is_a_decision_with_the_scored_reward(tmp_path):
    spaces = spaces_of(gym.Box(0, 1, (1,)), gym.Box(0, 100, (1,)))
    model, file = (
        linear_model(tmp_path / "model", spaces, [[0.5]], "shop:Shop"),
        tmp_path / "l.jsonl",
    )
    words = (
        'rl.env.wrappers=["aids:Bonus"]',
        "rl.evaluation.action_repeat=2",
        "rl.env.config.noise=0",
    )
    evaluated(model, *words, "rl.env.max_episode_steps=4", record=file)
    rows = list(map(json.loads, file.read_text().splitlines()))
    assert [row["reward"] for row in rows] == [-20, 0] * 2
    assert rows[1] == {
        "episode": 0,
        "step": 1,
        "observation": [0.4],
        "action": [60],
        "reward": 0,
        "terminated": False,
    }
    for options, message in [
        ({"record": tmp_path / "log.xlsx"}, r"must end in \.csv"),
        ({"record": file / "log.csv"}, "cannot write"),
    ]:
        with pytest.raises(BadInput, match=message):
            evaluated(model, **options)
    with pytest.raises(BadInput, match="a log is of one scenario"):
        evaluated(model, "rl.env.options.wind=[1,2]", record=file)


def test_python_records_a_nested_observation_with_densities(tmp_path):
    flags = gym.Tuple([gym.Discrete(3), gym.MultiBinary(2)])
    spaces = spaces_of(gym.Dict(flags=flags, position=gym.Box(-1, 1, (2,))), gym.Box(-2, 2, (2,)))
    model = linear_model(tmp_path / "model", spaces, np.zeros((5, 2)), "canvas:Nested")
    file = tmp_path / "log.parquet"
    rl_entry.evaluate(model, {"rl.env.max_episode_steps": 20}, 1, record=file, explore=True)
    log, fitted = read_log(file, Data()), read_log(file, Data(), like=spaces)
    numbers, discrete = log.spaces.observation.leaves
    assert numbers.shape == (4,) and discrete.sizes == (3,) and not log.terminated.any()
    assert (
        fitted.observation["observation.position"] == log.observation[numbers.name][:, 2:]
    ).all()
    assert (fitted.observation["observation.flags.0"] == log.observation[discrete.name]).all()
    assert fitted.reward == pytest.approx(-np.square(2 * fitted.action).sum(axis=1), rel=1e-5)
    is_inside = (np.abs(fitted.action) < 1).all(axis=1)
    density = np.exp(-np.square(fitted.action).sum(axis=1) / 2) / (8 * np.pi)
    assert is_inside.any() and log.probability[is_inside] == pytest.approx(
        density[is_inside], rel=1e-4
    )


def test_a_dict_gives_the_columns_by_name_and_labels_are_the_actions(tmp_path):
    model = model_of_log(tmp_path, "y,x,a,r\n0,0,2,0\n0,0,5,0\n", np.eye(2), observation="y,x")
    actor, number = load_model(model).actor(None), gym.Box(0, 9, (1,))
    observations = gym.Dict(unused=number, x=number, y=number)
    seen = {f"observation.{key}": np.float32([[1], [0]]) for key in ("unused", "x")}
    seen["observation.y"] = np.float32([[0], [1]])
    for actions, expected in [(gym.Discrete(6), [5, 2]), (number, [[5], [2]])]:
        player = SimulatorActor(actor, spaces_of(observations, actions))
        assert player.run(seen, None, None).actions[0].tolist() == expected
    with pytest.raises(BadInput, match=r"may answer 5, but .* whole numbers from 0 to 2"):
        SimulatorActor(actor, spaces_of(observations, gym.Discrete(3)))
    with pytest.raises(BadInput, match="a Dict with the columns as its keys"):
        SimulatorActor(actor, spaces_of(gym.Dict(u=number, v=number), number))


def test_quantities_are_shaped_and_clipped_to_the_box(tmp_path):
    text = "x,a,r\n" + "".join(f"0,{number / 2},0\n" for number in range(21))
    actor = load_model(model_of_log(tmp_path, text, [[1]], observation="x")).actor(None)
    player = SimulatorActor(actor, spaces_of(gym.Box(0, 1, (1,)), gym.Box(0, 8, (1,))))
    decision = player.run({"observation": np.float32([[0], [1]])}, None, None)
    assert decision.actions[0].tolist() == [[5], [8]]
    with pytest.raises(BadInput, match="answers quantities"):
        SimulatorActor(actor, spaces_of(gym.Box(0, 1, (1,)), gym.Discrete(11)))


def doors_model(folder, doors, scores):
    """The model of a log that had no mask, which gives the doors these scores times the step."""
    text = "step,a,r\n" + "".join(f"0,{door},0\n" for door in doors)
    return model_of_log(folder, text, [scores], observation="step")


@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_a_model_whose_log_had_no_mask_takes_its_best_legal_action(tmp_path, source):
    model, file = doors_model(tmp_path, range(4), [1, 4, 2, 3]), tmp_path / "played.csv"
    words = "rl.env.id=choices:Doors", f"rl.env.config.source={source}"
    evaluated(model, *words, record=file)
    log = read_log(file, Data(), like=spaces_of(gym.Box(0, 5, (1,)), gym.Discrete(4), INFO_MASK))
    scores = log.observation["observation"] * [1, 4, 2, 3]
    assert log.action.ravel().tolist() == np.where(log.mask, scores, -1).argmax(axis=1).tolist()
    evaluated(model, *words, record=file, explore=True)
    drawn = read_log(file, Data(), like=log.spaces)
    chances = np.exp(drawn.observation["observation"] * [1, 4, 2, 3]) * drawn.mask
    chosen = chances[np.arange(len(drawn)), drawn.action.ravel().astype(int)]
    assert drawn.probability == pytest.approx(chosen / chances.sum(axis=1), rel=1e-4)


def test_the_mask_may_have_another_name_in_the_simulator_or_a_newer_log(tmp_path):
    rows = "".join(f'0,{door},{door},"[1,1,1,1]"\n' for door in [0, 1, 2, 3] * 50)
    (old := tmp_path / "old.csv").write_text(f"step,a,r,legal\n{rows}")
    data = Data(observation="step", action="a", reward="r")
    spaces = read_log(old, data, mask="legal").spaces
    model = linear_model(tmp_path / "model", spaces, [[1, 2, 3, 4]])
    final = evaluated(model, "rl.env.id=choices:Doors", "rl.env.action_mask=auto").final
    assert len(final.model.returns) == 2  # a locked door would have raised

    (new := tmp_path / "new.csv").write_text(f"step,a,r,open\n{rows}")
    words = f"rl.data.path={new}", "rl.data.action=a", "rl.data.reward=r"
    assert evaluated(model, *words, "rl.env.action_mask=open").to_json()["return_mean"] is not None
    with pytest.raises(BadInput, match="trained with a mask, and needs one"):
        evaluated(model, *words, "rl.env.action_mask=none")


def test_the_first_legal_action_is_taken_where_the_log_had_none_of_them(tmp_path):
    actor = load_model(doors_model(tmp_path, [1, 3], [1, 2])).actor(None)
    player = SimulatorActor(actor, spaces_of(gym.Box(0, 5, (1,)), gym.Discrete(4), INFO_MASK))
    masks = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [0, 0, 1, 0], [1, 0, 1, 0]], bool)
    decision = player.run({"observation": np.ones((4, 1), np.float32)}, None, masks)
    assert decision.actions[0].tolist() == [3, 1, 2, 0]


@pytest.mark.parametrize("logs", [[{"rows": 4}], []], ids=["of a log", "of no log"])
def test_compare_obeys_the_mask_also_with_the_model_of_another_simulator(tmp_path, logs):
    plain = doors_model(tmp_path, range(4), [1, 4, 2, 3])
    spaces = load_model(plain).actor(None).spaces
    judged = linear_model(tmp_path / "judged", spaces, [[1, 4, 2, 3]], "shop:Shop")
    manifest = json.loads((judged / "manifest.json").read_text()) | {"logs": logs}
    (judged / "manifest.json").write_text(json.dumps(manifest))
    keys = {"rl.env.id": "choices:Doors"}
    first, second = starting.compare([plain, judged], 3, keys).jobs
    assert len(first.returns) == 3 and first.returns == second.returns


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,a,r\nOslo,0,0\nBern,1,0\n", "the model takes text in its column"),
        ("x,a,r\n0,0,0\n0,3,0\n", "cannot tell which legal action is best"),
    ],
)
def test_a_model_that_cannot_play_a_masked_simulator_is_refused(tmp_path, text, cause):
    (path := tmp_path / "log.csv").write_text(text)
    log = read_log(path, Data(observation="x", action="a", reward="r"), actions="quantities")
    model = linear_model(tmp_path / "model", log.spaces, [[0]])
    with pytest.raises(BadInput, match=cause):
        evaluated(model, "rl.env.id=choices:Doors")


def test_the_model_of_a_log_plays_a_picture_whose_layout_training_would_ask_for(tmp_path):
    shape = [5, 6, 7]
    width = int(np.prod(shape))
    text = "x,a,r\n" + "".join(f'"{[0] * width}",{action},0\n' for action in (0, 1))
    model = model_of_log(tmp_path, text, np.zeros((width, 2)), observation="x")
    keys = {"rl.env.id": "recall:Spot", "rl.env.config.shape": shape}
    assert rl_entry.evaluate(model, keys | {"rl.resources.simulators": "auto"})["episodes"] == 20
