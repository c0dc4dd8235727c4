"""Every environment here raises at an illegal action, and no restart is allowed."""

import json

import numpy as np
import onnxruntime
import pytest

from choices import Doors
from rl_entry import load_policy
from rl_entry.core.errors import JobFailure
from rl_entry.policy.loading import load_model
from rl_entry.policy.writing import write_model
from rl_entry.serving.bodies import CSV, JSON, answer
from support.plans import DQN, SAC, fitted, network_of, notices, refusal, trained
from support.rollouts import env, final_score, played, words

ALGORITHMS = {"PPO": {"rl.fast_path": True}, "PPO on RLlib": {"rl.fast_path": False}, "DQN": DQN}
FLATTEN = "gymnasium.wrappers:FlattenObservation"
NORMALIZE = "gymnasium.wrappers:NormalizeObservation"


def doors(name="Doors", **config):
    keys = env(f"choices:{name}", **config) | {"rl.algorithm.max_num_env_runner_restarts": 0}
    return keys | ({"rl.env.action_mask": "open"} if config.get("source") == "key" else {})


def exported(keys, folder):
    run = trained(keys)
    write_model(run.state.selected(), run.task, run.plan, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "keys",
    [
        *(doors(source=source) for source in ("observation", "key", "info", "method")),
        *(doors("DoorTeam", source=source) for source in ("observation", "info", "method")),
        doors(source="method") | {"rl.env.wrappers": ["choices:doubled"], "rl.agents.count": 2},
        doors("Nim"),
    ],
)
def test_an_illegal_action_is_never_taken(keys, algorithm):
    run = trained(ALGORITHMS[algorithm] | keys)
    assert "Actions are masked by" in notices(run.plan)
    assert len(final_score(run, 4).episodes) == 4
    assert len(played(run.plan, run.task, "random", 4).episodes) == 4


@pytest.mark.slow
@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_each_part_of_a_multidiscrete_is_masked(source, fast, tmp_path):
    policy = load_policy(
        exported(doors(source=source, multi=True) | {"rl.fast_path": fast}, tmp_path)
    )
    mask = [0, 0, 1, 0, 0, 1, 0, 0]
    if source == "observation":
        assert policy({"step": [0], "action_mask": mask}).tolist() == [2, 1]
    else:
        assert policy([0], mask=mask).tolist() == [2, 1]


@pytest.mark.slow
def test_dqns_target_leaves_out_what_is_illegal():
    """Were the locked doors in it, the value would be that of the door that pays 3 each time."""
    keys = DQN | doors() | {"rl.algorithm.gamma": 1, "rl.algorithm.lr": 0.01}
    keys |= {"rl.stop.env_steps": 1600, "rl.algorithm.updates_per_rollout": 2}
    keys |= {"rl.schedule.target_sync_env_steps": 32, "rl.evaluation.episodes": 0}
    keys |= {"rl.env.normalize_rewards": False, "rl.algorithm.n_step": 1}
    run = trained(keys | {"rl.algorithm.minibatch_size": 128, "rl.algorithm.dueling": False})
    feed = {"observation": np.float32([[0]]), "action_mask": np.ones((1, 4), bool)}
    values = run.policies.infer("policy", feed)[0][0]
    best_open = (1 + 2 * 2 + 3 * 3) / 6  # the higher of two doors out of four
    assert values[3] == pytest.approx(3 + 4 * best_open, abs=1)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (doors(fault="short"), "holds 3 values; it needs 4"),
        (doors(source="method", fault="short", after=0), "holds 3 values; it needs 4"),
        (doors(fault="empty"), "allows no action, and the episode is not over"),
        (doors(source="observation", fault="empty"), "allows no action"),
        (doors(fault="not on reset", after=0), "Both reset() and"),
        (doors(source="observation") | {"rl.env.action_mask": "action_mas"}, "Did you mean"),
        (SAC | env("toys:Spaces", observation="masked", action="bounded"), "no discrete action"),
    ],
)
def test_a_faulty_mask_is_refused(keys, cause):
    assert cause in refusal(keys, step=fitted)


@pytest.mark.slow
def test_a_mask_that_empties_later_ends_the_job():
    with pytest.raises(JobFailure, match=r"allows no action.*choices\.py"):
        trained(doors(fault="empty", after=151) | {"rl.algorithm.num_envs_per_env_runner": 1})


def wrappers(*names):
    return {"rl.env.wrappers": json.dumps(names)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "place"),
    [
        (doors(source="mask key"), 'observation["mask"].'),
        (doors(source="mask"), 'info["mask"]'),
        (doors(source="valid_actions"), 'info["valid_actions"]'),
        (doors(source="free") | {"rl.env.action_mask": "free"}, 'info["free"]'),
        (doors("DoorTeam", source="mask"), 'info["mask"]'),
        (doors("ShopDoors") | wrappers(FLATTEN), "flattened"),
        (DQN | doors("ShopDoors", source="mask key") | wrappers(FLATTEN), "flattened"),
        (doors("flat_pool", kind="SyncVectorEnv"), "flattened"),
        (doors("flat_pool", kind="AsyncVectorEnv"), "flattened"),
        (doors("ShopDoors") | wrappers(FLATTEN, NORMALIZE), "beneath the wrappers"),
        (doors("ShopDoors") | wrappers("choices:only_the_step"), "beneath the wrappers"),
        (doors("DoorTeam", source="observation") | wrappers("choices:TeamSteps"), "beneath"),
    ],
)
def test_a_mask_is_found_under_other_names_and_beneath_wrappers(keys, place):
    run = trained(keys)
    assert place in notices(run.plan)
    assert len(final_score(run, 2).episodes) == 2


@pytest.mark.slow
def test_a_model_reads_a_flattened_mask_from_its_observation(tmp_path):
    policy = load_policy(exported(doors("ShopDoors") | wrappers(FLATTEN), tmp_path))
    assert [policy([0, 1, 0, *mask, 0]) for mask in np.eye(4)] == [0, 1, 2, 3]


def test_a_mask_that_a_vector_environment_hides_is_refused():
    keys = doors("flat_pool", kind="SyncVectorEnv")
    keys |= wrappers("gymnasium.wrappers.vector:FlattenObservation")
    assert "rl.env.action_mask=none trains without it" in refusal(keys, step=fitted)


def test_what_only_has_the_name_of_a_mask_is_not_used():
    plan, task = fitted(doors("ListedDoors", fault="forgiving"))
    assert 'NOT masked by info["valid_actions"]' in notices(plan)
    _, other = fitted(doors(source="mask", fault="forgiving") | wrappers("choices:three_doors"))
    assert task.spaces["policy"].mask is other.spaces["policy"].mask is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        *(doors(source=source, multi=True) for source in ("observation", "info", "method")),
        doors("DoorTeam"),
        doors("ShopDoors") | wrappers(FLATTEN),
        doors("IdleDoors"),
    ],
)
def test_an_action_is_held_only_while_it_is_legal(keys):
    run = trained(keys | {"rl.env.action_repeat": 3})
    assert [episode.simulator_steps for episode in final_score(run, 4).episodes] == [5] * 4
    last = run.state.history[-1]
    assert 2.2 < last["env_steps"] / last["episodes"] < 5  # some holds are cut short, some not


@pytest.mark.slow
@pytest.mark.parametrize("source", ["observation", "info"])
def test_an_idle_part_takes_its_first_option(source, tmp_path):
    policy, mask = load_policy(exported(doors("IdleDoors", source=source), tmp_path)), np.eye(8)[2]
    if source == "observation":
        action, log_probability = policy.sample({"step": [1], "action_mask": mask})
    else:
        action, log_probability = policy.sample([1], mask=mask)
    assert action.tolist() == [2, 0] and log_probability == 0


@pytest.mark.slow
def test_the_fast_path_learns_the_same_with_an_idle_part():
    keys = doors("IdleDoors") | {"seed": 0, "rl.algorithm.entropy_coeff": 0.1}
    fast, general = (trained(keys | {"rl.fast_path": on}).state.latest for on in (True, False))
    assert network_of(fast["policy"]) == pytest.approx(network_of(general["policy"]), abs=1e-4)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return exported(doors(), tmp_path_factory.mktemp("model"))


@pytest.mark.slow
def test_the_graph_applies_the_mask(model):
    session = onnxruntime.InferenceSession(model / "policy.onnx")
    feed = {"observation": np.zeros((4, 1), np.float32), "action_mask": np.eye(4, dtype=bool)}
    assert session.run(["action"], feed)[0].tolist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_the_network_does_not_see_the_mask(tmp_path):
    policy = load_policy(exported(doors(source="observation"), tmp_path))

    def chances(mask):
        drawn = policy.sample([{"step": [1], "action_mask": mask}] * 300, seed=0)
        return dict(zip(drawn[0].tolist(), np.exp(drawn[1]), strict=True))

    every, two = chances([1, 1, 1, 1]), chances([0, 1, 0, 1])
    assert two.keys() == {1, 3} and sum(two.values()) == pytest.approx(1)
    assert two[1] / two[3] == pytest.approx(every[1] / every[3])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_drawn_actions_are_as_frequent_as_their_probabilities_say(algorithm, tmp_path):
    policy, rows = load_policy(exported(ALGORITHMS[algorithm] | doors(), tmp_path)), 20_000
    actions, logs = policy.sample(np.zeros((rows, 1)), mask=[[1, 0, 1, 1]] * rows, seed=0)
    assert set(actions.tolist()) == {0, 2, 3}
    assert np.exp(logs) == pytest.approx(np.bincount(actions)[actions] / rows, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mask", "cause"),
    [(None, "needs the action mask"), ([1, 0], "it needs 4"), ([0] * 4, "allows no action")],
)
def test_a_call_with_no_usable_mask_is_refused(model, mask, cause):
    with pytest.raises(ValueError, match=cause):
        load_policy(model)([0], mask=mask)
    request = {"observations": [[0]]} | ({"masks": [mask]} if mask else {})
    with pytest.raises(ValueError, match=cause):
        answer(load_model(model), json.dumps(request).encode(), JSON, JSON, None)


@pytest.mark.slow
def test_a_request_carries_masks(model):
    request = {"observations": [[0], [0]], "masks": [[0, 0, 1, 0], [1, 0, 0, 0]], "explore": True}
    reply = answer(load_model(model), json.dumps(request).encode(), JSON, JSON, None)
    assert json.loads(reply) == {"actions": [2, 0], "log_probabilities": [0, 0]}
    named = b"mask0,mask1,mask2,mask3,step\n0,0,0,1,0\n"
    assert answer(load_model(model), named, CSV, CSV, None) == b"3\n"
    assert answer(load_model(model), b"0,0,0,1,0\n0,1,0,0,0\n", CSV, CSV, None) == b"2\n0\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "answered"),
    [
        (
            "rows.csv",
            "\ufeffid;step;m0;m1;m2;m3\nx;0;0;0;1;0\n;;;;;\ny;0;0;1;0;0\n",
            "id,action\nx,2\ny,1\n",
        ),
        (
            "rows.jsonl",
            '{"id": "x", "observation": [0], "mask": [0, 0, 1, 0]}\n'
            '{"id": "y", "observation": [0], "mask": [0, 1, 0, 0]}\n',
            '{"id": "x", "action": 2}\n{"id": "y", "action": 1}\n',
        ),
    ],
)
def test_predict_reads_masks(model, job, name, text, answered):
    process = job.command("predict", model, job.write(name, text)).wait()
    assert process.status == 0 and process.output.endswith(answered), process.output


@pytest.mark.slow
def test_masks_last_through_a_checkpoint_and_evaluate(job):
    job.train(*words(doors()))
    job.train(*words(doors()), "rl.stop.env_steps=384")
    assert (job.summary["resumed_from_env_steps"], job.summary["env_steps"]) == (256, 384)
    process = job.command("evaluate", job.model).wait()
    assert process.status == 0 and "masked by" in process.output


@pytest.mark.slow
@pytest.mark.parametrize("why", ["it was turned off", "there was none"])
def test_a_checkpoint_that_was_trained_unmasked_continues_so(job, why):
    code = "import choices\ndef make(): return choices.Doors({!r}, fault='forgiving')"
    is_off = why == "it was turned off"
    job.write("code/own.py", code.format("info" if is_off else "hidden"))
    job.train("rl.env.id=own:make", *["rl.env.action_mask=none"] * is_off)
    job.write("code/own.py", code.format("info"))
    log = job.train("rl.env.id=own:make", "rl.stop.env_steps=384")
    assert job.plan("rl.env.id=own:make", "rl.env.action_mask=none")
    assert "is not used, so any action may be chosen" in log and "are masked by" not in log
    assert job.summary["resumed_from_env_steps"] == 256
    assert load_policy(job.model)(Doors().reset()[0]) in range(4)
