"""Callbacks, good and bad."""

import json
import os
import time
from pathlib import Path

import numpy as np

from rl_entry import Callback


class Diary(Callback):
    """Writes each event as a line of JSON."""

    def __init__(self, file, token=None):
        self.file = Path(file)

    def note(self, name, event):
        with self.file.open("a") as diary:
            return diary.write(json.dumps({"event": name, **vars(event)}) + "\n")

    def on_start(self, event):
        self.note("start", event)

    def on_iteration(self, event):
        return self.note("iteration", event)  # a number, which is not True

    def on_evaluation(self, event):
        self.note("evaluation", event)

    def on_checkpoint(self, event):
        self.note("checkpoint", event)

    def on_trial(self, event):
        self.note("trial", event)

    def on_end(self, event):
        self.note("end", event)


class Enough(Callback):
    def __init__(self, iterations=2):
        self.iterations = iterations

    def on_iteration(self, event):
        return np.int64(event.row["iteration"]) >= self.iterations


class Raises(Callback):
    def on_iteration(self, event):
        raise ConnectionError("the dashboard is down")


class Hangs(Callback):
    def on_iteration(self, event):
        print("about to hang", flush=True)
        time.sleep(3600)


class Exits(Callback):
    def on_checkpoint(self, event):
        os._exit(3)


class CannotBeMade(Callback):
    def __init__(self):
        raise KeyError("no login")


class Misspelt(Callback):
    def on_iteraton(self, event): ...


class Misdeclared(Callback):
    def on_iteration(self): ...

    async def on_end(self, event): ...


class Unrelated:
    def on_episode_end(self, **_): ...
