import os
import signal

import pytest

pytestmark = pytest.mark.slow

LAUNCHER = """
{imports}
import gym
from ray.tune.registry import register_env
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

def create(config):
    from old_toys import Corridor
    return gym.wrappers.TimeLimit(Corridor(config["length"]), 99)

class Mine(SageMakerRayLauncher):
    def register_env_creator(self):
        register_env("CartPole-v1", create)

    def get_experiment_config(self):
        config = {{
            "use_pytorch": False, "use_gae": False, "lambda": 0.5, "lr": 0.01, "kl_coeff": 0.7,
            "train_batch_size": 100, "sgd_minibatch_size": 50, "num_sgd_iter": 3,
            "batch_mode": "complete_episodes", "num_gpus": self.num_gpus,
            "env_config": {{"length": 5, "cpus": self.num_cpus}},
            "model": {{"fcnet_hiddens": [8], "custom_model": "action_mask"}},
        }}
        return {{"training": {{"env": "CartPole-v1", "run": "{run}", "config": config | {more}}}}}

Mine().train_main()
"""


@pytest.fixture
def ray_job(new_job):
    def make(hyperparameters=None, imports="", run="PPO", more=None):
        job = new_job({"sagemaker_program": "train-it.py", "seed": "1", **(hyperparameters or {})})
        job.write("code/train-it.py", LAUNCHER.format(imports=imports, run=run, more=more or {}))
        return job

    return make


def test_integer_keys_reach_the_environment_as_integers(ray_job):
    job = ray_job(more={"env_config": {"length": {1: 5, "1": 0}}})
    launcher = job.root / "code/train-it.py"
    launcher.write_text(launcher.read_text().replace('config["length"]', 'config["length"][1]'))

    assert job.plan()["settings"]["env.config.length"]["value"] == {"1 (int)": 5, "1": 0}


def test_hyperparameters_are_merged_over_the_experiment(ray_job):
    given = {"rl.training.config.lr": "0.0001", "rl.training.config.env_config.length": "7"}
    plan = ray_job(given | {"rl.training.stop.training_iteration": "2", "own_key": "1"}).plan()
    values = {path: entry["value"] for path, entry in plan["settings"].items()}
    assert values["algorithm.lr"] == 0.0001 and values["algorithm.lambda_"] == 1
    assert values["algorithm.use_kl_loss"] and values["algorithm.kl_coeff"] == 0.7
    assert values["env.config.length"] == 7 and values["env.config.cpus"] >= 1
    assert (values["stop.iterations"], values["stop.env_steps"]) == (2, None)
    notices = "\n".join(plan["notices"])
    assert all(name in notices for name in ("own_key", "use_pytorch", "lambda", "custom_model"))
    assert "no budget" not in notices


def test_a_runner_on_ray_and_a_later_evaluation_find_what_was_registered(ray_job):
    given = {"rl.training.config.env_config.length": "7", "rl.training.config.num_workers": "1"}
    job = ray_job(given | {"rl.training.stop.training_iteration": "8"})
    job.train()
    assert all(row["env_steps"] == 7 * row["episodes"] for row in job.rows)
    assert job.summary["evaluation"]["return_mean"] == 7
    job.folder = job.root / "code"
    scored = job.command("evaluate", job.model, "--json").wait()
    assert scored.status == 0 and '"return_mean": 7' in scored.output, scored.output


def test_with_no_stop_rule_it_runs_until_it_is_stopped(ray_job):
    job = ray_job()
    process = job.start().wait_for("training_iteration: 3")
    os.kill(process.pid, signal.SIGTERM)
    assert "runs until it is stopped" in process.wait().output
    assert (job.model / "policy.onnx").is_file()


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({"imports": "from net import Masked"}, ["`from net import Masked` at train-it.py:2"]),
        (
            {"run": "APEX", "more": {"model": {"custom_model": "mine"}, "noisy": True}},
            ["use DQN", "rl.model.encoder", "noisy"],
        ),
        ({"more": {"gama": 0.5}}, ["gama", "gamma"]),
    ],
)
def test_an_error_states_the_edit(ray_job, changes, causes):
    job = ray_job(**changes)
    job.write("code/net.py", "import tensorflow")
    message = job.refused()
    assert all(cause in message for cause in causes), message
