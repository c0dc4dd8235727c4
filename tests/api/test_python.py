"""`rl_entry.train`, `plan`, `evaluate` and `compare`, in this process and in a Jupyter kernel."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel

import rl_entry
from bets import Bets
from support.jobs import ENVIRONMENTS, TINY
from support.plans import SIMULATOR_PRESETS

pytestmark = pytest.mark.slow

SHORT = {key: value for key, value in TINY.items() if key != "rl.env.id"}
CELL = f"""
import gymnasium as gym, numpy as np, rl_entry
SHORT, PRIZE = {SHORT}, 3

class Signs(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.shown, {{}}

    def step(self, action):
        return self.shown, float(PRIZE * (action == (self.shown[0] > 0))), True, False, {{}}

def knowing(observation):
    return int(observation[0] > 0)
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def state_of_this_process():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return handlers, Path.cwd(), dict(os.environ), list(sys.path), np.random.get_state()[2]


def test_the_functions_return_what_the_commands_print(job, capsys):
    keys = SHORT | {"rl.env.id": Bets, "rl.env.config.stake": np.float32(2), "discount": 0.5}
    keys["rl.evaluation.baselines"] = {"zero": lambda seen: 0, "one": lambda seen: 1}
    before = state_of_this_process()
    result = rl_entry.train(keys, job.root)
    assert state_of_this_process() == before
    assert "| iter |" in capsys.readouterr().out
    assert (result.summary, result.metrics, result.model) == (job.summary, job.rows, job.model)
    assert result.report.is_file() and result.policy([1]) in (0, 1)
    baselines = result.summary["baselines"]
    assert baselines["zero"]["returns"] != baselines["one"]["returns"]

    def printed(*arguments):
        output = job.command(*arguments, "--json").wait().output
        return json.loads(output[output.index("{\n") :])

    again = rl_entry.evaluate(result, {"seed": 1}, episodes=2)
    assert (again["returns"], again["baselines"]) == (
        job.summary["evaluation"]["returns"],
        baselines,
    )
    plain = {"rl.env.id": "CartPole-v1", "seed": 1}
    ours, commands = rl_entry.plan(plain), printed("plan", "rl.env.id=CartPole-v1", "seed=1")
    assert ours.pop("forecast").keys() == commands.pop("forecast").keys() and ours == commands

    tuned = rl_entry.train({"rl.stop.env_steps": 128}, inputs={"model": result.model})
    assert (
        tuned.root.parent == Path.cwd() / "runs"
        and tuned.summary["baselines"].keys() == baselines.keys()
    )
    page = job.folder / "comparison.html"
    assert rl_entry.compare(result, tuned, page=page) == printed("compare", job.root, tuned.root)
    assert state_of_this_process() == before


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            partial(rl_entry.train, {"discont": 1, "seed": -1}),
            r"2 problems:\n.*Did you mean discount",
        ),
        (partial(rl_entry.train, {"rl.env.id": Bets()}), "Give its class"),
        (partial(rl_entry.train, inputs={"model": "nowhere"}), "nowhere does not exist"),
        (partial(rl_entry.plan, "discount=1"), "must be a dict"),
        (partial(rl_entry.plan, {"rl.env.id": "nothing:Here"}), "No module named 'nothing'(?! at)"),
        (partial(rl_entry.evaluate, "nowhere"), "nowhere"),
        (partial(rl_entry.compare, "one"), "at least two"),
    ],
)
def test_bad_input_is_a_value_error(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_job_that_fails_is_a_runtime_error():
    keys = {"rl.env.id": "toys:Faulty", "rl.env.config": {"fault": "raise", "after": 110}}
    keys |= {"rl.algorithm.num_envs_per_env_runner": 1}
    with pytest.raises(RuntimeError, match="valve is stuck"):
        rl_entry.train(SHORT | keys)


def test_a_script_needs_no_guard_even_if_it_is_its_own_module(tmp_path):
    source = CELL + "print(rl_entry.train(SHORT | {'rl.env.id': 'script:Signs'}).summary['status'])"
    (tmp_path / "script.py").write_text(source)
    output = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout
    assert output.count("The job completed") == 1 and output.endswith("\ncompleted\n")


def test_a_global_that_was_set_here_holds_until_its_file_is_edited(tmp_path):
    simulator = "import bets\nBONUS = {}\ndef shop(): return bets.Bets(0, 0, BONUS, length=1)\n"
    (tmp_path / "shop.py").write_text(simulator.format(1))
    os.utime(tmp_path / "shop.py", (0, 0))
    source = f"""
import pathlib, sys, rl_entry
sys.path.append({str(ENVIRONMENTS)!r})
import shop
shop.BONUS = 20
result = rl_entry.train({SHORT} | {{"rl.env.id": shop.shop}})
pathlib.Path("shop.py").write_text({simulator.format(300)!r})
print(result.summary["evaluation"]["returns"], rl_entry.evaluate(result, episodes=1)["returns"])
"""
    ended = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert ended.stdout.endswith("[20.0, 20.0] [300.0]\n"), ended.stderr
    assert "the job takes BONUS from its file" in ended.stdout


@pytest.mark.parametrize("preset", SIMULATOR_PRESETS)
def test_every_preset_trains(preset):
    keys = {"preset": preset, "smoke_test": True}
    environment = {"dqn": "CartPole-v1", "sac": "Pendulum-v1", "tqc": "Pendulum-v1"}
    if preset in ("ppo", "ppo-lstm", "ppo-team", *environment):
        keys["rl.env.id"] = environment.get(preset, "CartPole-v1")
    summary = rl_entry.train(keys).summary
    assert summary["status"] == "completed" and summary["evaluation"]["episodes"] == 2


class Notebook:
    def __init__(self, client):
        self._client = client

    def run(self, source, on_text=lambda text: None):
        """Returns the cell's printed text, what it displays, and the name of its error."""
        text, shown, error = [], {}, []

        def hear(message):
            content = message["content"]
            shown.update(content.get("data", {}))
            error.extend([content["ename"]] if "ename" in content else [])
            if "text" in content:
                text.append(content["text"])
                on_text(content["text"])

        self._client.execute_interactive(source, output_hook=hear, timeout=300)
        return "".join(text), shown, error


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    manager, client = start_new_kernel(kernel_name="python3", cwd=tmp_path)
    yield manager, Notebook(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_notebook_trains_what_its_cells_define_again_and_again(kernel, tmp_path):
    manager, notebook = kernel
    notebook.run(CELL)
    keys = "SHORT | {'rl.env.id': Signs, 'rl.evaluation.baselines.knowing': knowing}"
    text, shown, error = notebook.run(f"first = rl_entry.train({keys}, 'first'); first")
    assert not error and "| iter |" in text and "metrics:" not in text
    summary = json.loads((tmp_path / "first/output/data/summary.json").read_text())
    assert summary["baselines"]["knowing"]["return_mean"] == 3
    assert (
        summary["verdict_parts"]["headline"] in shown["text/html"]
        and "<polyline" in shown["text/html"]
    )

    score = "rl_entry.evaluate('first/model')['baselines']['knowing']['return_mean']"
    assert notebook.run(f"PRIZE = 5; {score}")[1]["text/plain"] == "5.0"

    notebook.run("gym.register('Signs-v0', Signs); SHORT['rl.stop.env_steps'] = 1e9")
    interrupts = []

    def interrupt(text):
        if "| iter |" in text and not interrupts:
            interrupts.append(manager.interrupt_kernel())

    cell = "rl_entry.train(SHORT | {'rl.env.id': 'Signs-v0'}, 'second')"
    assert notebook.run(cell, interrupt)[2] == ["KeyboardInterrupt"]
    summary = json.loads((tmp_path / "second/output/data/summary.json").read_text())
    assert summary["status"] == "interrupted" and summary["env_steps"] >= 128
    notebook.run(f"SHORT['rl.stop.env_steps'] = {summary['env_steps'] + 128}")
    resumed = notebook.run(f"second = {cell}; second.summary['resumed_from_env_steps']")
    assert resumed[1]["text/plain"] == str(summary["env_steps"])
    compared = notebook.run(
        "len(rl_entry.compare(first, second, episodes=3)['jobs'][1]['returns'])"
    )
    assert compared[1]["text/plain"] == "3"


def test_two_classes_of_one_factory_are_told_apart():
    def paying(bonus):
        class Paying(Bets):
            def __init__(self):
                super().__init__(stake=0, luck=0, length=1, bonus=bonus)

        return Paying

    result = rl_entry.train(SHORT | {"rl.env.id": paying(5)})
    rl_entry.plan({"rl.env.id": paying(50)})
    assert rl_entry.evaluate(result, episodes=2)["return_mean"] == 5


@pytest.mark.parametrize(
    "call",
    [
        lambda: rl_entry.train({}, inputs="path"),
        lambda: rl_entry.evaluate(None),
        lambda: rl_entry.compare(["a", "b"]),
        lambda: rl_entry.compare("a", "b", episodes=0),
    ],
)
def test_an_argument_of_the_wrong_kind_is_bad_input(call):
    with pytest.raises(ValueError, match="must be a"):
        call()
