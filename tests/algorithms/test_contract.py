"""Every algorithm, on every kind of space that it accepts: train, stop, resume, export, serve.

test_features_in_pairs.py does the same with one agent, and with remote runners.
"""

import json
import re
import signal
import urllib.request

import numpy as np
import pytest

from rl_entry import load_policy
from rl_entry.config.algorithms import ONLINE
from rl_entry.spaces.from_gymnasium import describe
from support.jobs import TINY
from toys import ACTIONS, OBSERVATIONS

pytestmark = pytest.mark.slow

SEEN = [name for name in OBSERVATIONS if name not in ("masked", "text")]


def agents_for(algorithm):
    """An agent for each kind of observation. They share out the actions that it accepts."""
    layouts = {name: describe(OBSERVATIONS["vector"], ACTIONS[name]).action for name in ACTIONS}
    actions = [
        name
        for name, layout in layouts.items()
        if ONLINE[algorithm].accepts(layout.sizes, layout.values, is_bounded=layout.is_bounded)
    ]
    pairs = [(seen, actions[index % len(actions)]) for index, seen in enumerate(SEEN)]
    assert {action for _, action in pairs} == set(actions)
    return pairs


def as_json(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


@pytest.mark.parametrize("algorithm", ONLINE)
def test_train_stop_resume_export_and_serve(new_job, algorithm):
    pairs = agents_for(algorithm)
    keys = {
        "rl.algorithm.name": algorithm,
        "rl.env.id": "teams:Varied",
        "rl.env.config.pairs": pairs,
        "rl.resources.env_runners": 0,
        "rl.algorithm.num_envs_per_env_runner": 1,
        "rl.algorithm.minibatch_size": 8,
        "rl.model.fcnet_hiddens": [8],
        "rl.schedule.train_every_env_steps": 16,
        "rl.algorithm.lr_decay": "none",
    }
    if ONLINE[algorithm].replays:
        keys["rl.algorithm.num_steps_sampled_before_learning_starts"] = 16
        keys["rl.algorithm.updates_per_rollout"] = 1
        keys["rl.schedule.iteration_env_steps"] = 32
        keys["rl.schedule.target_sync_env_steps"] = 32
    job = new_job(TINY | keys)

    process = job.start("rl.stop.env_steps=1000000").wait_for("iteration=1;")
    process.send(signal.SIGTERM)
    process.wait()
    stopped = job.summary
    assert stopped["status"] == "interrupted", process.output
    assert "Ray is started" not in process.output

    job.train(f"rl.stop.env_steps={stopped['env_steps'] + 32}")
    assert job.summary["resumed_from_env_steps"] == stopped["env_steps"] < job.summary["env_steps"]
    assert [row["iteration"] for row in job.rows] == list(range(1, len(job.rows) + 1))
    assert job.summary["evaluation"]["return_mean"] == 5 * len(pairs)

    server = job.command("serve", "--root", job.root, "--port", 0).wait_for("Serving")
    port = re.search(r"http://[\d.]+:(\d+)", server.output)[1]
    for seen, action in pairs:
        observation = OBSERVATIONS[seen].sample()
        expected = load_policy(job.model)(observation, seen)
        assert ACTIONS[action].contains(expected), (action, expected)
        body = json.dumps(as_json({"policy": seen, "observations": [observation]})).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, headers)
        with urllib.request.urlopen(request) as response:
            np.testing.assert_equal(json.load(response)["actions"], [as_json(expected)])
