"""The user's callbacks: what they hear, how they end training, and what their faults cost."""

import json
import re
import signal
from dataclasses import replace

import pytest

import rl_entry
from rl_entry.config.inheritance import fine_tuning, restarting
from rl_entry.config.plan import Entry, SetBy
from rl_entry.config.resolve import resolve
from support.jobs import RATES, TINY
from support.plans import DQN, notices, planned, refusal, resolved

LONG = TINY | {"rl.stop.env_steps": 128 * 4, "rl.schedule.evaluate_every_env_steps": 10**6}
ENOUGH = "listeners:Enough"


def diary_of(job):
    return {"listeners:Diary": {"file": str(job.folder / "diary"), "token": "hunter2-hunter2"}}


def callbacks(*entries):
    return f"callbacks={json.dumps(entries)}"


def heard(job, **wanted):
    lines = map(json.loads, (job.folder / "diary").read_text().splitlines())
    return [line for line in lines if wanted.items() <= line.items()]


def test_what_could_not_be_called_is_refused_before_training():
    names = ["Unrelated", "Misdeclared", "Diary", "Enuogh"]
    message = refusal({"callbacks": [f"listeners:{name}" for name in names]}, step=planned)
    assert "listeners:Unrelated: it must be a class that extends rl_entry.Callback" in message
    assert "`def on_iteration(self, event)`" in message
    assert "`def on_end(self, event)`" in message
    assert "missing a required argument: 'file'" in message
    assert "Did you mean Enough?" in message
    assert "must list module:Class" in refusal({"callbacks": "listeners"})
    assert "Did you mean on_iteration?" in notices(
        planned({"rl.callbacks": "listeners:Misspelt"}).plan
    )


@pytest.mark.parametrize(
    "key",
    [
        "rl.training.config.callbacks",
        "rl.training.config.callbacks.on_episode_end",
        "rl.rllib.callbacks",
        "rl.rllib.callbacks_class",
        "rl.rllib.callbacks_on_episode_end",
    ],
)
def test_rllibs_callbacks_are_refused_with_the_name_of_ours(key):
    message = refusal({key: "listeners:Unrelated"}, step=planned)
    assert "extend rl_entry.Callback, and name the class in rl.callbacks" in message


@pytest.mark.parametrize("set_by", list(SetBy))
def test_stored_work_never_names_a_callback(set_by):
    plan = resolved(TINY)
    stored = replace(plan, entries={**plan.entries, "callbacks": Entry([ENOUGH], set_by)})
    for request in (restarting(plan.request, stored), fine_tuning(plan.request, stored)):
        assert resolve(request).settings.callbacks == []


@pytest.mark.slow
def test_a_callback_hears_of_everything_and_its_end_holds_through_a_restart(new_job):
    job = new_job(LONG)
    given = callbacks(diary_of(job), ENOUGH)
    assert "The job completed (callback)" in job.train(given)
    summary = job.summary
    assert (summary["status"], summary["iterations"]) == ("completed", 2)
    assert summary["callbacks"] == {"ended_training": ENOUGH, "failures": []}
    assert "evaluation_return_mean" in job.rows[-1]  # the last policy had its chance
    assert [line["event"] for line in heard(job)] == [
        *("start", "iteration", "iteration", "evaluation", "checkpoint", "evaluation", "end")
    ]
    assert heard(job, event="start")[0]["settings"]["env.id"] == "CartPole-v1"
    assert heard(job, event="iteration")[0]["row"] == job.rows[0]
    assert heard(job, is_final=True)[0]["returns"] == summary["evaluation"]["returns"]
    assert heard(job, event="end", scope="job", seed=1, model=str(job.model), summary=summary)
    files = (file for file in job.root.rglob("*") if file.is_file() and not file.is_symlink())
    assert not any(b"hunter2" in file.read_bytes() for file in files)

    assert "trains no further" in job.train(given)
    assert (job.summary["stop_reason"], job.summary["iterations"]) == ("callback", 2)
    job.train(callbacks(diary_of(job)), "rl.schedule.evaluate_every_env_steps=128")
    assert (job.summary["stop_reason"], job.summary["iterations"]) == ("env_steps", 4)
    assert len(heard(job, event="start")[-1]["history"]) == 2
    assert [line["row"] for line in heard(job, event="iteration")[2:]] == job.rows[2:]


@pytest.mark.slow
def test_no_fault_of_a_callback_costs_any_work(new_job):
    job = new_job(TINY | DQN | {"rl.schedule.iteration_env_steps": 32})
    faulty = [f"listeners:{name}" for name in ("Raises", "Hangs", "Exits", "CannotBeMade")]
    output = job.train(callbacks(*faulty, diary_of(job)), "rl.algorithm.sample_timeout_s=8")
    summary = job.summary
    assert (summary["stop_reason"], summary["env_steps"]) == ("env_steps", 96)
    assert summary["evaluation"]["episodes"] == 2
    assert len(heard(job, event="iteration")) == 3
    assert output.count("notice: the callback") == len(summary["callbacks"]["failures"]) == 4
    for said in (
        r"the dashboard is down at \S+listeners.py:\d+, in on_iteration",
        r"longer than 8 s. It was waiting at \S+listeners.py:\d+, in on_iteration: `time.sleep",
        r"in its on_checkpoint, it ended its process, with status 3",
        r"constructor raised KeyError: 'no login' at \S+listeners.py:\d+",
    ):
        assert re.search(said, summary["verdict"]), summary["verdict"]


@pytest.mark.slow
def test_a_request_to_stop_does_not_wait_for_a_callback_that_hangs(job):
    process = job.start(callbacks("listeners:Hangs"), "rl.algorithm.sample_timeout_s=3000")
    process.wait_for("about to hang").send(signal.SIGTERM)
    assert "took longer than 5 s" in process.wait().output
    assert job.summary["exported"]["iteration"] == 1


@pytest.mark.slow
def test_each_seed_has_a_callback_of_its_own(new_job):
    job = new_job(LONG | {"repeats": 2, "rl.env.id": "dials:Dial"})
    curriculum = 'rl.env.options.wind={"from": 0.0, "to": 3.0}'
    output = job.train(callbacks(diary_of(job), ENOUGH, "listeners:Raises"), curriculum)
    assert "the callback listeners:Raises of seed 2 failed" in output
    assert job.summary["stop_reason"] == "callback"
    assert [(x["env_steps"], x["return_mean"]) for x in job.summary["repeats"]] == [(256, 3)] * 2
    for seed in (1, 2):
        lines = heard(job, scope="seed", seed=seed)
        assert (lines[0]["event"], lines[-1]["event"]) == ("start", "end")
        assert [x["row"]["options"]["wind"] for x in lines if "row" in x] == [0, 1]
    assert heard(job, scope="job", event="end", summary=job.summary)


@pytest.mark.slow
def test_each_trial_has_a_callback_of_its_own(new_job):
    job = new_job(LONG | {"rl.search.trials": 2, "rl.env.id": "dials:Dial"})
    output = job.train(
        callbacks(diary_of(job), ENOUGH, "listeners:Raises"),
        *(RATES, 'rl.env.options.wind={"from": 0.0, "to": 3.0}'),
        'rl.search.space.env.options.wind.to={"low": 10.0, "high": 20.0}',
    )
    assert all(f"the callback listeners:Raises of trial {each} failed" in output for each in (0, 1))
    trials = job.summary["search"]["trials"]
    assert [(x["status"], x["iterations"], x["value"]) for x in trials] == [("completed", 2, 3)] * 2
    for number in (0, 1):
        events = [line["event"] for line in heard(job, scope="trial", trial=number)]
        # The first iteration ends on ASHA's first rung, and so is evaluated too.
        assert events == ["start", *["iteration", "evaluation"] * 2, "end"]
    assert len(heard(job, scope="job", event="trial")) == 2
    assert job.summary["evaluation"]["options"] == {"wind": 3}
    manifest = json.loads((job.model / "manifest.json").read_text())
    assert manifest["environment"]["options"] == {"wind": 3}


LAUNCHER = """
from listeners import Raises
from rl_entry import Callback, Launcher

class After(Callback):
    def __init__(self, iterations):
        self.iterations = iterations

    def on_iteration(self, event):
        return event.row["iteration"] >= self.iterations

class Greets(Callback):
    def on_end(self, event):
        print("ended after", event.summary["iterations"])

class Mine(Launcher):
    callbacks = [Greets, Raises]

    def map_hyperparameter(self, name, value):
        if name == "patience":
            self.callbacks = [*self.callbacks, After(value)]
        else:
            super().map_hyperparameter(name, value)

if __name__ == "__main__":
    Mine.train_main()
"""


@pytest.mark.slow
def test_a_launchers_callbacks_join_those_of_the_job(new_job):
    job = new_job(LONG)
    program = job.write("code/launcher.py", LAUNCHER)
    output = job.train("--program", program, "patience=3", callbacks(diary_of(job)))
    assert "ended after 3" in output
    assert "the dashboard is down" in output
    assert len(heard(job, event="iteration")) == 3


@pytest.mark.slow
def test_python_passes_classes_and_objects_that_no_file_holds(tmp_path):
    class After(rl_entry.Callback):
        def __init__(self, iterations):
            self.iterations = iterations

        def on_iteration(self, event):
            return event.row["iteration"] >= self.iterations

    class Signs(rl_entry.Callback):
        def on_end(self, event):
            (tmp_path / "signed").write_text(event.summary["stop_reason"])

    result = rl_entry.train(LONG | {"callbacks": [After(1), Signs]}, tmp_path / "root")
    assert len(result.metrics) == 1
    assert (tmp_path / "signed").read_text() == "callback"
    again = rl_entry.train(LONG | {"callbacks": [After(1), Signs]}, tmp_path / "root")
    assert again.metrics == result.metrics
