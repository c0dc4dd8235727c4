"""Film one episode of a model as a GIF.

In a process of its own: renderers crash and hang in native code, print, and open windows, and
none of that may reach the job.
"""

import contextlib
import io
import math
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rl_entry.core.errors import JobFailure
from rl_entry.envs.faults import what_raised
from rl_entry.envs.task import Task, draw_seed
from rl_entry.evaluation.episodes import Player, Score
from rl_entry.policy.loading import Model

if TYPE_CHECKING:
    from PIL.Image import Image

GRACE_SECONDS = 5.0  # beyond a film's own time, for making the environment and encoding
STOPPED = "the job was asked to stop"
_HEADLESS = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "MPLBACKEND": "agg"}


class NoAnimation(JobFailure):
    pass


@dataclass(frozen=True)
class Limits:
    frames: int
    pixels: int  # along the longer side
    seconds: float
    cpu_seconds: float = math.inf


BRIEF = Limits(frames=44, pixels=320, seconds=3.0, cpu_seconds=1.1)
FULL = Limits(frames=200, pixels=640, seconds=120.0)


@dataclass(frozen=True)
class Scene:
    model: Model
    task: Task
    action_repeat: int
    seed: int
    simulator_steps: int  # known from playing it before, so that the frames can span all of it

    @classmethod
    def first_of(
        cls, score: Score, model: Model, seed: int, action_repeat: int | None = None
    ) -> Self:
        repeat = action_repeat or model.manifest.action_repeat
        steps = score.episodes[0].simulator_steps
        return cls(model, score.task, repeat, draw_seed("final", seed, 0), steps)


@dataclass(frozen=True)
class Animation:
    gif: bytes
    env_steps: int
    stride: int  # env steps from one frame to the next
    episode_return: float | None  # None where a limit cut the episode short


def record(scene: Scene, limits: Limits, is_unwanted: Callable[[], object] = bool) -> Animation:
    """Raises NoAnimation, with the cause, whatever goes wrong."""
    context = multiprocessing.get_context("fork")  # keeps what a launcher has registered
    receiver, sender = context.Pipe(duplex=False)
    seconds = limits.seconds + GRACE_SECONDS
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches, receiver:
        child = context.Process(target=_in_child, args=(scene, limits, caches, sender))
        child.start()
        sender.close()
        try:
            deadline = time.monotonic() + seconds
            while not receiver.poll(0.05):
                if is_unwanted():
                    raise NoAnimation(STOPPED)
                if time.monotonic() > deadline:
                    raise NoAnimation(f"drawing took longer than {seconds:g} s")
            result = receiver.recv()
            child.join(1.0)  # lets the environment close its simulator
        except EOFError:
            raise NoAnimation(STOPPED if is_unwanted() else "drawing crashed its process") from None
        finally:
            child.kill()
            child.join()
    if isinstance(result, Animation):
        return result
    raise NoAnimation(result)


def _in_child(scene: Scene, limits: Limits, caches: str, sender: Connection) -> None:
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)  # there is nothing to save here
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        os.environ.update(_HEADLESS, MPLCONFIGDIR=caches, XDG_CACHE_HOME=caches)
        timeout_s = limits.seconds + 2 * GRACE_SECONDS
        with Player(scene.task, scene.action_repeat, timeout_s, render=True) as player:
            sender.send(_film(player, scene, limits))
    except JobFailure as error:
        sender.send(str(error))
    except BaseException as error:
        sender.send(f"drawing raised {what_raised(error)}")
    finally:
        os._exit(0)


class _Enough(Exception):
    pass


def _film(player: Player, scene: Scene, limits: Limits) -> Animation:
    env, ledger = player.simulation.env, player.simulation.ledger
    # Copies of an environment stand side by side, in a frame that is wider and costs more.
    widening = min(scene.task.recipe.agent_count or 1, 2)
    most_frames, pixels = limits.frames // widening, limits.pixels * widening
    stride = math.ceil(scene.simulator_steps / scene.action_repeat / (most_frames - 1))
    frames: list[Image] = []
    deadline = time.monotonic() + limits.seconds

    def after_step() -> None:
        if (ledger.decisions - 1) % stride == 0 or ledger.finished:
            frames.append(_frame(env, pixels))
        is_late = time.monotonic() > deadline or time.process_time() > limits.cpu_seconds
        if not ledger.finished and (is_late or len(frames) >= most_frames):
            raise _Enough

    episode_return = None
    with contextlib.suppress(_Enough):
        episode = player.play(scene.model.actors, scene.seed, after_step=after_step)
        episode_return = sum(episode.returns.values())
    rate = getattr(getattr(env, "unwrapped", env), "metadata", {}).get("render_fps") or 30
    # Browsers slow down frames of under 20 ms, and long ones look like a slide show.
    milliseconds = min(max(round(1000 * stride * scene.action_repeat / rate), 20), 200)
    gif = io.BytesIO()
    frames[0].save(
        gif,
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=[*[milliseconds] * (len(frames) - 1), 1000],
        loop=0,
        optimize=False,
    )
    return Animation(gif.getvalue(), ledger.decisions, stride, episode_return)


def _frame(env: Any, pixels: int) -> "Image":
    from PIL import Image

    try:
        picture = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        picture = None
    if not (isinstance(picture, np.ndarray) and picture.ndim in (2, 3)):
        raise NoAnimation(
            'the environment does not draw: with render_mode="rgb_array", its render() '
            "returns no image"
        )
    if picture.dtype.kind == "f" and picture.max() <= 1:
        picture = picture * 255
    image = Image.fromarray(picture.astype(np.uint8, copy=False)).convert("RGB")
    side = max(image.size)
    if side > pixels:
        image = image.reduce(math.ceil(side / pixels))
    elif (factor := pixels // side) > 1:
        size = image.width * factor, image.height * factor
        image = image.resize(size, Image.Resampling.NEAREST)
    return image.quantize(64, Image.Quantize.FASTOCTREE)
