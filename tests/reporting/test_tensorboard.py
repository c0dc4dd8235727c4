import json
import shutil
import struct
from collections import defaultdict

import pytest
from tensorboardX.proto.event_pb2 import Event

pytestmark = pytest.mark.slow


def scalars(job):
    """By tag: the steps and values in every event file."""
    found = defaultdict(list)
    for file in sorted((job.root / "output" / "tensorboard").glob("events.out.tfevents.*")):
        rest = file.read_bytes()
        while rest:  # a record is its length, a checksum, the event and another checksum
            (length,) = struct.unpack("<Q", rest[:8])
            event, rest = Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
            for value in event.summary.value:
                found[value.tag].append((event.step, value.simple_value))
    return found


def test_events_are_on_disk_when_the_job_is_killed(job):
    job.start("rl.stop.env_steps=1e9").wait_for("iteration=2;").kill()
    assert [step for step, _ in scalars(job)["return/training"][:2]] == [128, 256]


def test_a_restart_from_an_older_checkpoint_repeats_no_step(job):
    keys = ("rl.agents.count=2", "rl.checkpoint.every_iterations=1", "rl.stop.env_steps=384")
    job.train(*keys)
    shutil.rmtree(max(job.checkpoints.iterdir()))
    assert "tensorboard --logdir" in job.train(*keys)
    assert job.summary["resumed_from_env_steps"] == job.rows[-2]["env_steps"]
    found = scalars(job)
    assert [step for step, _ in found["learner/vf_loss"]] == [row["env_steps"] for row in job.rows]
    last = job.rows[-1]
    own_return = pytest.approx(last["policies"]["policy2"]["return_mean"])
    assert found["return/training/policy2"][-1] == (last["env_steps"], own_return)
    assert found["return/evaluation"][-1] == (last["env_steps"], last["evaluation_return_mean"])
    assert {"learner/policy_loss", "episode/length", "speed/env_steps_per_second"} <= found.keys()


def test_a_folder_that_cannot_be_written_costs_only_the_events(job):
    job.write("output/tensorboard", "a file is in the way")
    assert job.train().count("without TensorBoard events") == 1


def test_a_search_shows_its_trials_in_tensorboard_and_in_its_report(new_job):
    job = new_job(
        {
            "rl.search.objective": "canvas:parabola",
            "rl.search.space": json.dumps({"x": {"choices": [0.1, 0.3, 0.5, 1.0]}}),
            "rl.search.metric": "loss",
            "rl.search.mode": "min",
            "rl.search.trials": "8",
            "rl.search.max_concurrent": "1",
            "seed": "1",
        }
    )
    job.train()
    search, found = job.summary["search"], scalars(job)
    values = [trial["value"] for trial in search["trials"] if trial["value"] is not None]
    assert [value for _, value in found["search/trial_value"]] == pytest.approx(values)
    assert found["search/best_value"][-1] == (8, pytest.approx(min(values)))
    page = (job.data / "report.html").read_text()
    assert f"Trial {search['best']['number']} is the best" in page
    assert page.count("<circle") == len(values) < 8
    assert "&lt;i&gt;too far&lt;/i&gt;" in page
    assert "Which parameters mattered" in page
