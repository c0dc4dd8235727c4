import io
from dataclasses import replace

import numpy as np
import psutil
import pytest
from PIL import Image

from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.evaluation import animation
from rl_entry.evaluation.animation import Limits, NoAnimation, Scene, record
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.platform import fork_server
from rl_entry.policy.loading import load_model
from support.jobs import ENVIRONMENTS

pytestmark = pytest.mark.slow

LIMITS = Limits(frames=20, pixels=250, seconds=60)


@pytest.fixture
def scene_of(trained):
    model = load_model(trained("canvas").model)

    def make(length=10, **config):
        name, config = model.manifest.environment.id, {"length": length, **config}
        recipe = Recipe(name, config, code_folders=[ENVIRONMENTS])
        task = Task(recipe, model.policy_of, {"policy": model.actor(None).spaces})
        setup = EvaluationSetup(task, "final", 0, action_repeat=1, timeout_s=60)
        return Scene(model.graphs, setup, length)

    return make


@pytest.mark.parametrize("length", [1, 19, 20, 1000])
def test_few_small_frames_span_the_whole_episode(scene_of, length):
    film = record(scene_of(length, cap=1), LIMITS)
    assert (film.env_steps, film.episode_return) == (length, length)
    with Image.open(io.BytesIO(film.gif)) as image:
        assert min(length, 10) <= image.n_frames <= 20
        assert image.size == (250, 100)
        image.seek(image.n_frames - 1)
        assert np.array(image.convert("L"))[0].argmin() > 240  # the dot has crossed


def test_a_film_that_runs_out_of_time_keeps_its_start(scene_of):
    film = record(scene_of(1000), replace(LIMITS, seconds=0))
    assert (film.env_steps, film.episode_return) == (1, None)


@pytest.mark.parametrize(
    ("drawing", "cause"),
    [
        ("raises", "no brush at .*canvas.py"),
        ("crashes", "crashed"),
        ("nothing", "does not draw"),
        ("blank", "of one colour"),
    ],
)
def test_a_faulty_renderer_is_named(scene_of, drawing, cause):
    with pytest.raises(NoAnimation, match=cause):
        record(scene_of(drawing=drawing), LIMITS)


def test_a_renderer_that_hangs_is_ended(scene_of, monkeypatch):
    fork_server.start()
    before = psutil.Process().children(recursive=True)
    with pytest.raises(NoAnimation, match="asked to stop"):
        record(scene_of(drawing="hangs"), LIMITS, is_unwanted=lambda: True)
    monkeypatch.setattr(animation, "GRACE_SECONDS", 0.5)
    with pytest.raises(NoAnimation, match="took longer than"):
        record(scene_of(drawing="hangs"), replace(LIMITS, seconds=0))
    assert psutil.Process().children(recursive=True) == before
