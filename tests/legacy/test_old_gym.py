"""In processes of their own, so that no other test meets a stand-in."""

import json
import subprocess
import sys
import sysconfig

from support.jobs import ENVIRONMENTS

PLAY = """
import json, sys
from pathlib import Path
import rl_entry.launcher  # which switches on the support for old jobs
from rl_entry.envs.context import Position
from rl_entry.envs.recipe import Recipe
from rl_entry.spaces.from_gymnasium import describe

results = []
for name, config in json.loads(sys.argv[2]):
    env = Recipe(name, config, code_folders=[Path(sys.argv[1])]).make(Position()).env
    describe(env.observation_space, env.action_space)
    starts = [str(env.reset(seed=seed)[0]) for seed in (1, 1, 2)]
    steps = [env.step(1)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(1))
    results.append({
        "ending": [len(steps), sum(step[1] for step in steps), *map(bool, steps[-1][2:4])],
        "is_seeded": starts[0] == starts[1] != starts[2],
        "draws": getattr(env.render(), "ndim", 0) == 3,
    })
print(json.dumps([results, getattr(sys.modules.get("gym"), "__file__", None)]))
"""


def python(source, *arguments):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[-1]


def played(folder, *environments):
    return json.loads(python(PLAY, folder, json.dumps(environments)))


def test_time_limits_are_told_from_terminations_and_seeds_and_pictures_work():
    endings = [
        (("old_toys:Corridor", {}), [3, 3, True, False]),
        (("old_toys:limited", {"length": 9}), [4, 8, False, True]),
        (("old_toys:limited", {"length": 4}), [4, 8, True, False]),
        (("old_toys:pole", {}), [4, 4, False, True]),
        (("old_toys:made", {}), [4, 4, False, True]),
        (("old_toys:LongCorridor-v0", {"length": 2}), [2, 2, True, False]),
    ]
    results, _ = played(ENVIRONMENTS, *(environment for environment, _ in endings))
    assert results == [{"ending": x, "is_seeded": True, "draws": True} for _, x in endings]


INSTALLED_GYM = """
class Discrete:
    def __init__(self, n):
        self.n = n
"""
ON_INSTALLED_GYM = """
from gym.spaces import Discrete

class Old:
    observation_space, action_space = Discrete(9), Discrete(2)
    def seed(self, seed): self.start = seed
    def reset(self): return self.start
    def step(self, action): return 0, 1, True, {"TimeLimit.truncated": True}

class Late(Old):
    def reset(self, seed=None): return seed, {}
    def step(self, action): return 0, 1, True, False, {}
"""


def test_an_installed_gym_is_used_and_its_spaces_are_converted(tmp_path):
    (tmp_path / "gym").mkdir()
    (tmp_path / "gym" / "__init__.py").write_text("")
    (tmp_path / "gym" / "spaces.py").write_text(INSTALLED_GYM)
    (tmp_path / "own.py").write_text(ON_INSTALLED_GYM)
    results, gym_file = played(tmp_path, ("own:Old", {}), ("own:Late", {}))
    assert gym_file == str(tmp_path / "gym" / "__init__.py")
    assert [own["ending"] for own in results] == [[1, 1, False, True], [1, 1, True, False]]
    assert all(own["is_seeded"] for own in results)


def test_neither_a_library_nor_code_that_falls_back_on_gymnasium_gets_a_stand_in(tmp_path):
    either = "try:\n    import gym\nexcept ImportError:\n    import gymnasium as gym\n"
    (tmp_path / "either.py").write_text(either)
    source = """
import sys
from pathlib import Path
import rl_entry.launcher
from rl_entry.platform.user_code import use_code_folders

use_code_folders([Path(sys.argv[1])])
import either
for name in ("gym", "rl_coach", "sagemaker_rl"):
    try:
        exec(compile(f"import {name}", f"{sys.argv[2]}/library.py", "exec"))
    except ImportError:
        pass
print(either.gym.__name__, {"gym", "rl_coach", "sagemaker_rl"} & sys.modules.keys())
"""
    assert python(source, tmp_path, sysconfig.get_path("purelib")) == "gymnasium set()"
