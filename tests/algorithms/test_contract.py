"""Every algorithm, on every kind of space that it accepts: train, stop, resume, export, serve."""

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


def cases():
    """A team has an agent for each kind of observation, and they share out the actions."""
    for algorithm, spec in ONLINE.items():
        layouts = {
            name: describe(OBSERVATIONS["vector"], space).action for name, space in ACTIONS.items()
        }
        actions = [
            name
            for name, own in layouts.items()
            if spec.accepts(own.sizes, own.values, is_bounded=own.is_bounded)
        ]
        every = [(seen, actions[index % len(actions)]) for index, seen in enumerate(SEEN)]
        assert {action for _, action in every} == set(actions)
        for agents, pairs in (("one agent", every[-1:]), ("a team", every)):
            for runners in (0, 2):
                place = "remote" if runners else "local"
                chosen = pairs[-2:] if runners else pairs  # a runner runs the same sampler
                yield pytest.param(algorithm, chosen, runners, id=f"{algorithm}, {agents}, {place}")


def as_json(value):
    return json.loads(json.dumps(value, default=lambda own: own.tolist()))


@pytest.mark.parametrize(("algorithm", "pairs", "runners"), list(cases()))
def test_train_stop_resume_export_and_serve(new_job, algorithm, pairs, runners):
    keys = {
        "rl.algorithm.name": algorithm,
        "rl.resources.env_runners": runners,
        "rl.algorithm.num_envs_per_env_runner": 1,
        "rl.algorithm.minibatch_size": 8,
        "rl.model.fcnet_hiddens": [8],
        "rl.schedule.train_every_env_steps": 16,
        "rl.algorithm.lr_decay": "none",
    }
    if ONLINE[algorithm].replays:
        keys["rl.algorithm.num_steps_sampled_before_learning_starts"] = 16
        keys["rl.algorithm.updates_per_rollout"] = 1
        keys["rl.schedule.train_every_env_steps"] = 1000  # an iteration has that many anyway
        keys["rl.schedule.target_sync_env_steps"] = 1000
    if len(pairs) > 1:
        keys |= {"rl.env.id": "teams:Varied", "rl.env.config.pairs": pairs}
    else:
        config = dict(zip(("observation", "action"), pairs[0], strict=True))
        keys |= {"rl.env.id": "toys:Spaces", "rl.env.config": config}
    job = new_job(TINY | keys)

    process = job.start("rl.stop.env_steps=1000000").wait_for("iteration=1;")
    process.send(signal.SIGTERM)
    process.wait()
    stopped = job.summary
    assert stopped["status"] == "interrupted", process.output
    assert ("Ray is started" in process.output) == bool(runners)

    # The runners are a machine's matter, so a job may go on without them.
    job.train(f"rl.stop.env_steps={stopped['env_steps'] + 32}", "rl.resources.env_runners=0")
    assert job.summary["resumed_from_env_steps"] == stopped["env_steps"] < job.summary["env_steps"]
    assert [row["iteration"] for row in job.rows] == list(range(1, len(job.rows) + 1))
    assert job.summary["evaluation"]["return_mean"] == 5 * len(pairs)

    server = job.command("serve", "--root", job.root, "--port", 0).wait_for("Serving")
    port = re.search(r"http://[\d.]+:(\d+)", server.output)[1]
    for seen, action in pairs:
        name, observation = seen if len(pairs) > 1 else "policy", OBSERVATIONS[seen].sample()
        expected = load_policy(job.model)(observation, name)
        assert ACTIONS[action].contains(expected), (action, expected)
        body = json.dumps(as_json({"policy": name, "observations": [observation]})).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, headers)
        with urllib.request.urlopen(request) as response:
            np.testing.assert_equal(json.load(response)["actions"], [as_json(expected)])
