"""An old Ray job's `multiagent` section, and its MultiAgentEnv on the old API."""

import json
import random

import pytest
from gymnasium import spaces

from rl_entry.core.errors import BadInput
from rl_entry.old_jobs.ray_agents import DeclaredAgents, read_section

SIM = """
import numpy as np
from ray.rllib import MultiAgentEnv
from ray.rllib.agents.ppo import PPOTrainer  # never used

class Turns(MultiAgentEnv):
    '''Players take turns to name a cue, or its opposite. It declares no agents and no spaces.'''

    def __init__(self, config):
        self.agents = [object()] * config["players"]

    def see(self):
        self.cue, self.mover = np.random.randint(2), self.turn % len(self.agents)
        return {self.mover: np.eye(2)[self.cue]}

    def reset(self):
        self.turn = 0
        return self.see()

    def step(self, actions):
        rewards = {self.mover: float(actions[self.mover] == self.cue ^ self.mover % 2)}
        self.turn += 1
        return self.see(), rewards, {"__all__": self.turn == 12}, {}
"""
LAUNCHER = """
import gym
import tensorflow as tf
from ray import tune
from ray.rllib.agents.ppo.ppo_policy import PPOTFPolicy
from ray.tune.registry import register_env
from sagemaker_rl.ray_launcher import SageMakerRayLauncher
from sim import Turns

SPACES = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

class Mine(SageMakerRayLauncher):
    def register_env_creator(self):
        register_env("Turns-v0", lambda config: Turns(config))

    def get_experiment_config(self):
        config = {"train_batch_size": 512, "num_sgd_iter": 8, "lr": 0.01, "gamma": 0.5}
        config |= {"env_config": {"players": 2}, "model": {"fcnet_hiddens": [8]}}
        config["multiagent"] = {
            "policies": {
                "even": (PPOTFPolicy, *SPACES, {"gamma": 0.1}),
                "odd": (None, *SPACES, {"gamma": 0.1}),
            },
            "policy_mapping_fn": tune.function(lambda agent: ["even", "odd"][agent % 2]),
        }
        training = {"env": "Turns-v0", "run": "PPO", "config": config}
        EDIT
        return {"training": training | {"stop": {"training_iteration": 6}}}

if __name__ == "__main__":
    Mine().train_main()
"""


@pytest.fixture
def old_job(new_job):
    def make(hyperparameters=None, edit="pass"):
        job = new_job({"sagemaker_program": "launch.py", "seed": "1", **(hyperparameters or {})})
        job.write("code/sim.py", SIM)
        job.write("code/launch.py", LAUNCHER.replace("EDIT", edit))
        return job

    return make


def agents_by_policy(job):
    policies = json.loads((job.model / "manifest.json").read_text())["policies"]
    return {name: policy["agents"] for name, policy in policies.items()}


@pytest.mark.slow
def test_each_policy_learns_its_agents_task_and_is_evaluated_later(old_job):
    job = old_job({"rl.training.config.env_config.players": "3"})
    plan = job.plan()
    assert plan["settings"]["algorithm.gamma"]["value"] == 0.1
    for name in ("launch.py:3 imports tensorflow", "sim.py:4 imports ray.rllib.agents.ppo"):
        assert sum(name in notice for notice in plan["notices"]) == 1
    job.train()
    assert agents_by_policy(job) == {"even": ["0", "2"], "odd": ["1"]}
    assert job.summary["evaluation"]["return_mean"] == 12  # one shared policy could reach 8
    job.folder = job.root / "code"
    scored = job.command("evaluate", job.model, "--json").wait()
    assert scored.status == 0 and '"return_mean": 12' in scored.output, scored.output


@pytest.mark.slow
def test_only_the_policies_to_train_learn(old_job):
    job = old_job(edit='config["multiagent"]["policies_to_train"] = ["odd"]')
    job.train()
    returns = {name: row["return_mean"] for name, row in job.rows[-1]["policies"].items()}
    assert returns["odd"] > 5 and returns["even"] < 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "policies"),
    [
        ({}, {"default_policy": ["0", "1"]}),
        ({"rl.agents.policies": "separate"}, {"policy1": ["0"], "policy2": ["1"]}),
    ],
)
def test_with_no_section_the_agents_share_a_policy_as_they_did(given, policies, old_job):
    edit = 'del config["multiagent"]; training["env"] = Turns'
    job = old_job(given | {"rl.training.stop.training_iteration": "1"}, edit)
    declared = "    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)\n"
    job.write("code/sim.py", f"from gym.spaces import Box, Discrete\n{SIM}\n{declared}")
    job.train()
    assert agents_by_policy(job) == policies


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ('config["multiagent"]["policies"]["odd"][3]["gamma"] = 0.9', "differ in gamma"),
        ('training["env"] = "sim:Turns"', "gives to register_env"),
        ('del config["multiagent"]', "it has no action_space"),
    ],
)
def test_what_cannot_be_honoured_is_refused(edit, cause, old_job):
    assert cause in old_job(edit=edit).refused()


class Four:
    possible_agents = ["a", "b", "c", "d"]

    def reset(self):
        return {}

    def step(self, actions):
        infos = {"a": {"TimeLimit.truncated": True}, "b": {}}
        return {}, {"a": None, "b": 1}, {"a": True, "b": True, "__all__": False}, infos


def declared(mapping, names=("one", "two")):
    policies = dict.fromkeys(names, (None, spaces.Discrete(2), spaces.Discrete(2), {}))
    section = read_section({"policies": policies, "policy_mapping_fn": mapping})
    return DeclaredAgents(Four(), section)


def test_a_time_limit_is_no_termination():
    _, rewards, terminated, truncated, _ = declared(None, ["one"]).step({})
    assert (rewards, truncated) == ({"b": 1}, {"a": True})
    assert terminated == {"a": False, "b": True, "__all__": False}


def test_a_random_mapping_is_dealt_evenly_and_leaves_the_generator_alone():
    state = random.getstate()
    env = declared(lambda agent, episode, worker, **keywords: random.choice(["one", "two"]))
    assert env.policy_of == {"a": "one", "b": "two", "c": "one", "d": "two"}
    assert "draws at random" in env.notices[-1]
    assert random.getstate() == state


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        (None, "must be a function"),
        (lambda agent: "three", "the policy three, but"),
        (lambda agent, episode: episode.episode_id, "no episode or worker"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(mapping, cause):
    with pytest.raises(BadInput, match=cause):
        declared(mapping)


@pytest.mark.parametrize(
    ("policies", "cause"),
    [({"scripted": (Four, None, None, {})}, "class of its own"), ({"../up"}, "names a file")],
)
def test_a_policy_that_cannot_work_is_refused(policies, cause):
    with pytest.raises(BadInput, match=cause):
        read_section({"policies": policies})
