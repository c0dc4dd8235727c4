"""Every two features that go together, in a job that trains, stops, restarts, exports and serves.

Most faults lie in combinations. The jobs are drawn by a seed, and PAIRS_SEED=N draws others.
"""

import functools
import itertools
import json
import os
import re
import signal
import urllib.request

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

import combined
from rl_entry import load_policy
from rl_entry.config.algorithms import ALGORITHMS, ONLINE
from rl_entry.policy.feedback import LAST_ACTION_SIZE
from rl_entry.spaces.critic_inputs import SEAT
from support.covering import covering, pairs_in, possible_pairs
from support.logs import written
from support.machine import needs_two_cpus

SEED = int(os.environ.get("PAIRS_SEED", "0"))
CELLS = 4  # of an LSTM

ACTIONS_OF = {
    "PPO": list(combined.ACTIONS),
    "DQN": ["discrete"],
    "SAC": ["box"],
    "TQC": ["box"],
    "BC": list(combined.ACTIONS),
    "Bandit": ["discrete"],
    "CQL": ["discrete"],
    "IQL": ["box"],
}
RUNS = {
    "one": {},
    "runners": {"rl.resources.env_runners": 2, "rl.algorithm.num_envs_per_env_runner": 1},
    "seeds": {"repeats": 2},
    "search": {
        "rl.search.trials": 1,
        "rl.search.max_concurrent": 1,
        "rl.search.grace_iterations": 6,  # the whole of a trial, so none is pruned
        "rl.search.space.algorithm.grad_clip": {"low": 0.5, "high": 5.0},
    },
}
# The settings of each feature that is on or off. Those that depend on the job are in `settings_of`.
SWITCHES = {
    "mask": {},
    "team": {},
    "copies": {"rl.agents.count": 2},
    "shared policy": {"rl.agents.policies": "shared"},
    "central critic": {"rl.agents.central_critic": True},
    "critic_only": {"rl.model.critic_only": ["hint"]},
    "LSTM": {"rl.model.use_lstm": True, "rl.model.lstm_cell_size": CELLS},
    "feedback": {"rl.model.lstm_use_prev_action": True, "rl.model.lstm_use_prev_reward": True},
    "frame stack": {"rl.env.frame_stack": 2},
    "encoder": {"rl.model.encoder": "own_networks:Normed"},
    "normalized": {"rl.env.normalize_observations": True},
    "wrapper": {"rl.env.wrappers": ["combined:with_bonus"], "rl.env.info_metrics.bonus": "max"},
    "action repeat": {"rl.env.action_repeat": 2},
    "constraint": {"rl.env.info_metrics.effort": "mean", "rl.constraints.effort.at_most": 0.2},
    "curriculum": {
        "rl.env.options.level": {"from": 1.0, "to": 2.0},
        "rl.env.info_metrics.level": "last",
    },
    "rule": {"rl.imitation.env_steps": 64},
    "baseline": {},
    "hook": {},
    "drawn": {"rl.export.actions": "drawn"},
    "fast path": {},
    "starting model": {},
}
FOR_LOGS_TOO = {"mask", "normalized", "hook", "drawn", "fast path", "starting model"}
NEEDS = {"copies": "team", "shared policy": "team", "central critic": "team", "feedback": "LSTM"}
KINDS = {
    "algorithm": list(ACTIONS_OF),
    "action": list(combined.ACTIONS),
    "observation": list(combined.OBSERVATIONS),
}
FACTORS = KINDS | {"run": list(RUNS)} | dict.fromkeys(SWITCHES, (False, True))


def needs_autograd(features):
    is_picture = features.get("observation") == "picture"
    return is_picture or any(features.get(name) for name in ("LSTM", "feedback", "encoder"))


def is_possible(features):
    """Whether nothing among these features rules out another. Some may be undecided yet."""
    algorithm, action = features.get("algorithm"), features.get("action")
    switched_on = {name for name in SWITCHES if features.get(name)}
    if any(features.get(NEEDS[name]) is False for name in switched_on & NEEDS.keys()):
        return False
    if "mask" in switched_on and action == "box":
        return False
    if "fast path" in switched_on and needs_autograd(features):
        return False
    if switched_on >= {"rule", "starting model"}:  # the model would take the rule's place
        return False
    if algorithm is None:
        return True
    if (action and action not in ACTIONS_OF[algorithm]) or (
        switched_on & {"LSTM", "feedback"} and algorithm != "PPO"
    ):
        return False
    if "mask" in switched_on and ACTIONS_OF[algorithm] == ["box"]:
        return False
    return algorithm in ONLINE or (
        switched_on <= FOR_LOGS_TOO
        and features.get("observation") != "picture"
        and features.get("run") != "runners"
        and not ("mask" in switched_on and action not in (None, "discrete"))
    )


def is_wanted(pair):
    """A run of several processes costs as much as five others, so it need not meet every kind.

    It meets each feature that is switched on, and a log. Remote runners meet each algorithm too.
    """
    features = dict(pair)
    run = features.pop("run", "one")
    if run == "one":
        return True
    ((factor, value),) = features.items()
    if factor == "algorithm":
        return run == "runners" or value == "Bandit"
    return value is True


def cost(features):
    return (1 if features["run"] == "one" else 5) + features["starting model"] / 2


@functools.cache
def wanted_pairs():
    return set(filter(is_wanted, possible_pairs(FACTORS, is_possible)))


def name_of(features):
    named = (name if value is True else value for name, value in features.items())
    return ", ".join(name for name in named if name and name != "one")


def drawn_jobs():
    """The costly runs come first, so that there are as few of them as can be."""
    costly = {pair for pair in wanted_pairs() if dict(pair).get("run", "one") != "one"}
    return covering(FACTORS, is_possible, [costly, wanted_pairs()], cost, SEED)


JOBS = drawn_jobs()


def test_the_jobs_hold_every_pair_of_features_that_can_go_together():
    assert list(ACTIONS_OF) == list(ALGORITHMS)
    assert all(map(is_possible, JOBS))
    assert wanted_pairs() <= set().union(*map(pairs_in, JOBS))
    apart = {
        (first, second)
        for first, second in itertools.combinations(SWITCHES, 2)
        if not any(job[first] and job[second] for job in JOBS)
    }
    off_the_fast_path = {(name, "fast path") for name in ("LSTM", "feedback", "encoder")}
    assert apart == off_the_fast_path | {("rule", "starting model")}
    for name in SWITCHES:
        assert {job["run"] for job in JOBS if job[name]} == set(RUNS), name


def task_of(features):
    """The arguments of the environment."""
    kinds = {name: features[name] for name in ("observation", "action")}
    return kinds | {"has_mask": features["mask"], "has_hint": features["critic_only"]}


def logged_rows(features, seed):
    """Random play, as the rows of a log. A Dict's side is text there."""
    env, rows = combined.Sides(**task_of(features)), []
    env.action_space.seed(seed)
    for episode in range(60):
        env.reset(seed=1000 * seed + episode)
        for step in range(combined.STEPS):
            mask = env.mask() if features["mask"] else None
            action = env.action_space.sample(mask)
            side = ["left", "right"][env.side] if features["observation"] == "dict" else env.side
            row = {"episode": episode, "step": step, "noise": env.np_random.random(), "side": side}
            numbers = combined.numbers_of(action).tolist()
            row |= dict(zip(("first", "second"), numbers, strict=False))
            if features["action"] in ("multidiscrete", "mixed"):
                row["first"] = f"gear {int(row['first'])}"
            if features["action"] == "multidiscrete":
                row["second"] = f"lane {row['second']}"
            if features["mask"]:
                row["action_mask"] = str(mask.tolist())
            rows.append(row | {"earned": env.step(action)[1]})
    return rows


def log_settings(features, folder, seed):
    rows = logged_rows(features, seed)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    settings = {
        "rl.data.path": written(folder / "log.csv", columns),
        "rl.data.observation": ["step", "noise", "side"],
        "rl.data.action": "first" if features["action"] == "discrete" else ["first", "second"],
        "rl.data.reward": "earned",
        "rl.schedule.train_every_env_steps": 32,
        "rl.schedule.iteration_env_steps": 32,
    }
    has_episodes = features["algorithm"] in ("CQL", "IQL")
    return settings | ({"rl.data.episode": "episode"} if has_episodes else {})


def simulator_settings(features):
    is_parallel = features["team"] and not features["copies"]
    settings = {
        "rl.env.id": "combined:Team" if is_parallel else "combined:Sides",
        "rl.env.config": task_of(features),
        "rl.env.info_metrics.earned": "sum",
        "rl.algorithm.num_envs_per_env_runner": 2,
        "rl.algorithm.max_num_env_runner_restarts": 0,  # an illegal action is to fail the job
        "rl.evaluation.episodes": 2,
        "rl.evaluation.final_episodes": 4,
    }
    if features["algorithm"] == "PPO":
        return settings | {"rl.schedule.train_every_env_steps": 32, "rl.algorithm.num_epochs": 1}
    return settings | {
        "rl.schedule.train_every_env_steps": 16,
        "rl.schedule.iteration_env_steps": 32,
        "rl.algorithm.updates_per_rollout": 1,
        "rl.algorithm.num_steps_sampled_before_learning_starts": 16,
    }


def settings_of(features, folder, seed):
    settings = {
        "seed": seed,
        "rl.algorithm.name": features["algorithm"],
        "rl.algorithm.lr": 1e-4,
        "rl.algorithm.minibatch_size": 16,
        "rl.model.fcnet_hiddens": [8],
        "rl.env.normalize_observations": False,
        "rl.export.actions": "fixed",
        "rl.stop.env_steps": 192,
    }
    is_online = features["algorithm"] in ONLINE
    settings |= simulator_settings(features) if is_online else log_settings(features, folder, seed)
    for name, keys in SWITCHES.items():
        settings |= keys if features[name] else {}
    if not (features["fast path"] or needs_autograd(features)):
        settings["rl.fast_path"] = False
    own_code = {
        "rule": {"rl.imitation.rule": f"combined:{features['action']}_rule"},
        "baseline": {"rl.evaluation.baselines.best": f"combined:{features['action']}_baseline"},
        "hook": {"callbacks": [{"combined:Diary": {"file": str(folder / "diary.jsonl")}}]},
    }
    for name, keys in own_code.items():
        settings |= keys if features[name] else {}
    return settings | RUNS[features["run"]]


def stop_and_restart(job, features, *arguments):
    """Train without end until SIGTERM, and then go on to a near end."""
    if features["run"] == "search":
        process = job.start("rl.search.trials=1000", *arguments).wait_for("trial=0;")
    else:
        process = job.start("rl.stop.env_steps=1e9", *arguments).wait_for("iteration=2;")
    process.send(signal.SIGTERM)
    assert process.wait().status == 143, process.output
    stopped, rows = job.summary, job.rows
    assert (stopped["status"], stopped["stop_reason"]) == ("interrupted", "SIGTERM")
    assert ("Ray is started" in process.output) == (features["run"] == "runners"), process.output
    assert load_policy(job.model).policies

    if features["run"] == "search":
        trials = len(stopped["search"]["trials"]) + 1
        log = job.train(f"rl.search.trials={trials}")
        assert [x["status"] for x in job.summary["search"]["trials"]] == ["completed"] * trials
        assert "trial=0;" not in log
    else:
        furthest = max(training["env_steps"] for training in stopped.get("repeats", [stopped]))
        budget = furthest + 4 * rows[0]["env_steps"]
        # The runners are a machine's matter, so a job may go on without them.
        elsewhere = ["rl.resources.env_runners=0"] * (features["run"] == "runners")
        log = job.train(f"rl.stop.env_steps={budget}", *elsewhere)
        trainings = job.summary.get("repeats", [job.summary])
        assert len(trainings) == (2 if features["run"] == "seeds" else 1)
        assert all(training["env_steps"] >= budget for training in trainings)
    if features["run"] in ("one", "runners"):
        assert job.summary["resumed_from_env_steps"] == stopped["env_steps"]
        for before, after in zip(rows, job.rows[: len(rows)], strict=True):
            assert (before["env_steps"], before["seconds"]) == (
                after["env_steps"],
                after["seconds"],
            )
    assert job.summary["status"] == "completed"
    return process.output + log


def check_metrics(job, features):
    rows = job.rows
    assert [row["iteration"] for row in rows] == list(range(1, job.summary["iterations"] + 1))
    assert (np.diff([0, *(row["env_steps"] for row in rows)]) > 0).all()
    assert rows[-1]["env_steps"] == job.summary["env_steps"]
    loss = "policy_loss" if features["algorithm"] == "PPO" else "loss"
    assert f'"{loss}"' in json.dumps(rows[-1])
    if features["hook"]:
        diary = [json.loads(line) for line in (job.folder / "diary.jsonl").read_text().splitlines()]
        ends = [entry for scope, entry in diary if scope == "job" and isinstance(entry, str)]
        assert ends == ["interrupted", "completed"]
        heard = {entry for _, entry in diary if isinstance(entry, int)}
        assert heard >= {row["iteration"] for row in rows}
        assert not job.summary.get("callbacks", {}).get("failures")


def check_play(job, features):
    """The features that act on a simulator."""
    summary, last, score = job.summary, job.rows[-1], job.summary["evaluation"]
    best_return = combined.BEST_REWARD * combined.STEPS * (1 + features["team"])
    # Neither the wrapper's bonus nor a constraint's penalty is in the score.
    assert score["return_mean"] == pytest.approx(score["info"]["earned"])
    assert (score["episodes"], score["episodes_crashed"]) == (4, 0)
    assert last["simulator_steps"] == last["env_steps"] * (1 + features["action repeat"])
    assert ("multipliers" in last) == ("constraints" in summary) == features["constraint"]
    if features["constraint"]:
        assert summary["constraints"]["effort"]["mean"] == pytest.approx(score["info"]["effort"])
    if features["wrapper"]:
        assert last["info"]["bonus"] == 10
    if features["curriculum"]:
        assert job.rows[0]["options"]["level"] < last["options"]["level"] == 2
        assert score["info"]["level"] == 2
    for name in ["best"] * features["baseline"] + ["rule"] * features["rule"]:
        assert summary["baselines"][name]["return_mean"] == pytest.approx(best_return)
    assert ("imitation" in summary) == features["rule"]
    if features["rule"]:
        assert (summary["imitation"]["env_steps"], summary["imitation"]["iteration"]) == (64, 2)
        assert job.rows[0]["return_mean"] is None  # as the rule played


def latest_arrays(job):
    return load_file(job.model / "checkpoint" / "latest.safetensors")


def check_model(job, features, log):
    manifest = json.loads((job.model / "manifest.json").read_text())
    assert manifest["algorithm"] == features["algorithm"]
    assert manifest["actions"] == ("drawn" if features["drawn"] else "fixed")
    assert manifest["action_repeat"] == 1 + features["action repeat"]
    agents = [len(policy["agents"]) for policy in manifest["policies"].values()]
    assert agents == ([2] if features["shared policy"] else [1] * (1 + features["team"]))

    arrays = " ".join(latest_arrays(job))
    assert ("lstm.weight" in arrays) == features["LSTM"]
    assert ("num_batches_tracked" in arrays) == features["encoder"]
    if features["observation"] != "picture" or not features["encoder"]:
        assert ("normalizer/count" in arrays) == features["normalized"]
    spaces = json.dumps(json.loads((job.model / "checkpoint" / "state.json").read_text())["spaces"])
    assert (SEAT in spaces) == features["central critic"]
    assert ("hint" in spaces) == features["critic_only"]

    for policy in manifest["policies"].values():
        graph = onnx.load(job.model / policy["file"])
        inputs = {port.name: port.type.tensor_type.shape.dim for port in graph.graph.input}
        assert "observation.hint" not in inputs
        assert any("action_mask" in name for name in inputs) == features["mask"]
        assert ("reward" in inputs) == features["feedback"]
        notes = {note.key: note.value for note in graph.metadata_props}
        last_action = int(notes.get(LAST_ACTION_SIZE, 0))
        assert bool(last_action) == features["feedback"]
        state = inputs["state"][1].dim_value if "state" in inputs else 0
        frames = state - last_action - 4 * CELLS * features["LSTM"]  # the actor's and the critic's
        assert bool(frames) == features["frame stack"]

    if features["run"] != "search":  # where each trial decides
        assert job.setting("fast_path") == features["fast path"]
    assert "general path" not in log  # as a job says when it has to leave the fast one


def check_start(job, earlier):
    """The weights are still near those of the starting model, which had another seed."""
    started, ended = latest_arrays(earlier), latest_arrays(job)
    names = [name for name in started if "/network/" in name and started[name].ndim > 1]
    before, after = (np.hstack([x[name].ravel() for name in names]) for x in (started, ended))
    assert np.corrcoef(before, after)[0, 1] > 0.8


def as_json(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def check_serving(job, features):
    """Play two steps through the server, and beside it through `load_policy`."""
    process = job.command("serve", "--root", job.root, "--port", 0).wait_for("Serving")
    address = re.search(r"http://127\.0\.0\.1:\d+", process.output)[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(body):
        headers = {"Content-Type": "application/json"}
        data = json.dumps(as_json(body)).encode()
        with opener.open(urllib.request.Request(f"{address}/invocations", data, headers)) as answer:
            return json.load(answer)

    policy = load_policy(job.model)
    if features["algorithm"] not in ONLINE:
        rows = logged_rows(features, seed=3)[:8]
        columns = ("step", "noise", "side", *["action_mask"] * features["mask"])
        observations = [{name: row[name] for name in columns} for row in rows]
        for observation in observations if features["mask"] else ():
            observation["action_mask"] = json.loads(observation["action_mask"])
        actions = post({"observations": observations})["actions"]
        for observation, action in zip(observations, actions, strict=True):
            assert not features["mask"] or observation["action_mask"][action]
            if not features["drawn"]:
                assert action == pytest.approx(as_json(policy(observation)), abs=1e-5)
        return

    for name in policy.policies:
        env, act = combined.Sides(**task_of(features)), policy.episode()
        (observation, info), reward, states = env.reset(seed=0), None, [None]
        for _ in range(2):
            if features["critic_only"]:
                del observation["hint"]
            request, beside = {"policy": name, "observations": [observation]}, {}
            if "action_mask" in info:
                request["masks"], beside["mask"] = [info["action_mask"]], info["action_mask"]
            if features["feedback"]:
                request["rewards"], beside["reward"] = [reward], reward
            if features["LSTM"] or features["frame stack"]:
                request["states"] = states
            answer, action = post(request), act(observation, name, **beside)
            served, states = combined.numbers_of(answer["actions"][0]), answer.get("states")
            assert not features["mask"] or env.mask()[int(served[0])]
            if not features["drawn"]:
                np.testing.assert_allclose(served, combined.numbers_of(action), atol=1e-6)
            observation, reward, _, _, info = env.step(action)  # which insists on a legal one


def as_case(features):
    marks = [needs_two_cpus] * (features["run"] == "runners")
    return pytest.param(features, id=name_of(features), marks=marks)


@pytest.mark.slow
@pytest.mark.parametrize("features", [as_case(features) for features in JOBS])
def test_a_job_trains_stops_restarts_exports_and_serves(new_job, features):
    job, arguments = new_job(), []
    job.given(settings_of(features, job.folder, seed=1))
    if features["starting model"]:
        earlier, plain = new_job(), features | {"run": "one", "hook": False}
        earlier.given(settings_of(plain, earlier.folder, seed=7)).train("rl.stop.env_steps=64")
        arguments = ["--input", f"model={earlier.model}"]

    log = stop_and_restart(job, features, *arguments)

    check_metrics(job, features)
    if features["algorithm"] in ONLINE:
        check_play(job, features)
    else:
        assert np.isfinite(job.summary["evaluation"]["return_mean"])
        assert np.isfinite(job.summary["baselines"]["logged"]["return_mean"])
        assert ("masked by the log's column action_mask" in log) == features["mask"]
    check_model(job, features, log)
    if features["starting model"]:
        check_start(job, earlier)
    check_serving(job, features)
