"""Film one episode of a model as a GIF.

In a worker of its own: renderers crash and hang in native code, print, and open windows, and
none of that may reach the job.
"""

import contextlib
import ctypes
import io
import math
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rl_entry.core.errors import EnvironmentCrash, JobFailure
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.simulation import Simulation
from rl_entry.evaluation.episodes import EvaluationSetup, Player
from rl_entry.evaluation.score import Score
from rl_entry.platform.worker import PENDING, Worker

if TYPE_CHECKING:
    from PIL.Image import Image

MAKING_SECONDS = 60.0  # for importing and making the environment
GRACE_SECONDS = 15.0  # beyond a film's own time, for the first frame and for encoding
STOPPED = "the job was asked to stop"
# Under SDL's `dummy` driver, highway-env and others skip their drawing.
_HEADLESS = {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy", "MPLBACKEND": "agg"}
_SOFTWARE_OPENGL = "libOSMesa.so.8"


class NoAnimation(JobFailure):
    pass


@dataclass(frozen=True)
class Limits:
    frames: int
    pixels: int  # along the longer side
    seconds: float
    cpu_seconds: float = math.inf  # both count from the first frame, which sets the renderer up


FOR_THE_REPORT = Limits(frames=44, pixels=320, seconds=3.0, cpu_seconds=1.1)
FULL = Limits(frames=200, pixels=640, seconds=120.0)


@dataclass(frozen=True)
class Scene:
    """The first episode of a final score."""

    graphs: Mapping[str, bytes]
    setup: EvaluationSetup
    simulator_steps: int  # known from playing it before, so that the frames can span all of it

    @classmethod
    def first_of(
        cls, score: Score, graphs: Mapping[str, bytes], setup: EvaluationSetup
    ) -> Self | None:
        return cls(graphs, setup, score.episodes[0].simulator_steps) if score.episodes else None


@dataclass(frozen=True)
class Animation:
    gif: bytes
    env_steps: int
    stride: int  # env steps from one frame to the next
    episode_return: float | None  # None where a limit cut the episode short


def record(scene: Scene, limits: Limits, is_unwanted: Callable[[], object] = bool) -> Animation:
    """Film the scene. Raises NoAnimation, with the cause, whatever goes wrong."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches,
        Worker(partial(_Camera, scene, caches)) as worker,
    ):

        def answer() -> Any:
            while (result := worker.poll()) is PENDING:
                if is_unwanted():
                    raise NoAnimation(STOPPED)
            return result

        try:
            worker.send("set_up", limit=MAKING_SECONDS, doing="making the environment")
            answer()
            worker.send("film", limits, limit=limits.seconds + GRACE_SECONDS, doing="drawing")
            film: Animation = answer()
        except EnvironmentCrash as crash:
            raise NoAnimation(f"drawing crashed: {crash}") from None
        except JobFailure as failure:
            raise NoAnimation(str(failure)) from None
    return film


class _Enough(Exception):
    pass


class _Camera(Player):
    def __init__(self, scene: Scene, caches: str) -> None:
        super().__init__(scene.setup, render=True)
        self._scene = scene
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        os.environ.update(_HEADLESS, MPLCONFIGDIR=caches, XDG_CACHE_HOME=caches)
        if "MUJOCO_GL" not in os.environ:
            with contextlib.suppress(OSError):  # MuJoCo then tries a display and EGL by itself
                ctypes.CDLL(_SOFTWARE_OPENGL)
                os.environ["MUJOCO_GL"] = "osmesa"

    def set_up(self) -> None:
        self._open()

    def film(self, limits: Limits) -> Animation:
        try:
            return _film(self, self._scene, limits)
        except JobFailure:
            raise
        except Exception as error:
            raise NoAnimation(f"drawing raised {what_raised(error)}") from None


def _film(player: Player, scene: Scene, limits: Limits) -> Animation:
    # Copies of an environment stand side by side, in a frame that is wider and costs more.
    widening, repeat = min(scene.setup.task.recipe.agent_count or 1, 2), scene.setup.action_repeat
    most_frames, pixels = limits.frames // widening, limits.pixels * widening
    stride = math.ceil(scene.simulator_steps / repeat / (most_frames - 1))
    frames: list[Image] = []
    deadline, cpu_deadline, decisions, rate = math.inf, math.inf, 0, 30

    def after_step(simulation: Simulation) -> None:
        nonlocal deadline, cpu_deadline, decisions, rate
        if decisions % stride == 0 or not simulation.is_running:
            frames.append(_frame(simulation, pixels))
            env = getattr(simulation.env, "unwrapped", simulation.env)
            rate = (getattr(env, "metadata", None) or {}).get("render_fps") or rate
        if not decisions:
            deadline = time.monotonic() + limits.seconds
            cpu_deadline = time.process_time() + limits.cpu_seconds
        decisions += 1
        is_late = time.monotonic() > deadline or time.process_time() > cpu_deadline
        if simulation.is_running and (is_late or len(frames) >= most_frames):
            raise _Enough

    episode_return = None
    with contextlib.suppress(_Enough):
        episode_return = player.play(player.choosers(scene.graphs), 0, after_step).total
    if _is_blank(frames):
        raise NoAnimation("the environment draws nothing: all of its frames are of one colour")
    # Browsers slow down frames of under 20 ms, and long ones look like a slide show.
    milliseconds = min(max(round(1000 * stride * repeat / rate), 20), 200)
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
    return Animation(gif.getvalue(), decisions, stride, episode_return)


def _is_blank(frames: Sequence["Image"]) -> bool:
    colours = (frame.convert("RGB").getcolors() or () for frame in frames)
    return len({colour for counted in colours for _, colour in counted}) == 1


def _frame(simulation: Simulation, pixels: int) -> "Image":
    from PIL import Image

    try:
        picture = simulation.render()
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
