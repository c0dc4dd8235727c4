"""Whatever a launcher does before its job, workers get its settings and none of its resources."""

import json
import subprocess
import sys

import pytest

from support.jobs import RATES, TINY

pytestmark = pytest.mark.slow

SIMULATOR = """
import os, bets
IMPORTED_IN, DATA, BONUS, TABLE = os.getpid(), open(__file__, "rb", buffering=0), 0, {"bonus": 0}

class Shop(bets.Bets):
    extra = 0

    def __init__(self, registered=0):
        assert IMPORTED_IN == os.getpid() and not DATA.closed
        bonus = BONUS + TABLE["bonus"] + self.extra + registered
        super().__init__(stake=0, luck=0, length=1, bonus=bonus)
"""
GUARDED = """
import os, gymnasium, shop
from rl_entry import Launcher

shop.BONUS = 1

if __name__ == "__main__":
    print("preparing", flush=True)
    shop.TABLE["bonus"], shop.Shop.extra = 20, 300
    gymnasium.register("Shop-v0", lambda: shop.Shop(registered=4000))
    Launcher.train_main()
    print("afterwards")
"""
ALL_IN_ONE = """
import os, bets, gymnasium
from rl_entry import Launcher

IMPORTED_IN, DATA, LEVELS = os.getpid(), open(__file__, "rb"), {"bonus": 0}

class Shop(bets.Bets):
    def __init__(self):
        assert IMPORTED_IN == os.getpid() and not DATA.closed
        super().__init__(stake=0, luck=0, length=1, bonus=LEVELS["bonus"])

def rule(observation):
    return 0

class Mine(Launcher):
    def map_hyperparameter(self, name, value):
        if name == "bonus":
            LEVELS[name] = value
        else:
            super().map_hyperparameter(name, value)

gymnasium.register("Shop-v0", Shop)
Mine.train_main()
print("afterwards")
"""


def train(job, how, source, *keys):
    """Returns the log."""
    launcher = job.write("code/launch-it.py", source)
    job.write("code/shop.py", SIMULATOR)
    if how == "program":
        return job.train("--program", launcher, *keys)
    command = [sys.executable, launcher, "--root", job.root, *keys]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=job.folder)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.parametrize(
    ("how", "keys"),
    [("program", ["repeats=2"]), ("script", []), ("script", ["rl.search.trials=1", RATES])],
    ids=["seeds", "one", "search"],
)
def test_what_a_launcher_changes_and_registers_holds_in_every_worker(job, how, keys):
    log = train(job, how, GUARDED, "rl.env.id=Shop-v0", *keys)
    assert job.rows[-1]["return_mean"] == job.summary["evaluation"]["return_mean"] == 4321
    assert log.count("preparing") == log.count("afterwards") == 1


@pytest.mark.parametrize("how", ["program", "script"])
def test_a_launcher_with_no_guard_may_define_the_environment_and_a_rule(job, how):
    keys = ("rl.env.id=Shop-v0", "bonus=7", "rl.evaluation.baselines.rule=__main__:rule")
    log = train(job, how, ALL_IN_ONE, *keys)
    assert job.rows[-1]["return_mean"] == job.summary["baselines"]["rule"]["return_mean"] == 7
    assert log.count("The job completed") == log.count("afterwards") == 1


def test_a_script_that_has_computed_with_torch_is_never_forked(job):
    source = """
import os, torch
from rl_entry import Launcher
torch.rand(2000, 2000).log()
os.register_at_fork(before=lambda: print("forked"))
Launcher.train_main()
"""
    keys = ("rl.model.fcnet_hiddens=[768,768]", "rl.algorithm.num_epochs=1")
    assert "forked" not in train(job, "script", source, *keys)
    assert job.summary["env_steps"] == 256


def test_a_script_reports_bad_input_as_the_command_does(job):
    launcher = job.write("code/launch.py", "import rl_entry\nrl_entry.Launcher.train_main()")
    command = [sys.executable, launcher, "--root", job.root, "--input", "model=nowhere"]
    assert subprocess.run(command, capture_output=True).returncode == 2
    assert "nowhere does not exist" in job.failure


def test_a_file_that_is_edited_during_the_job_does_not_change_its_score(new_job):
    job = new_job(TINY | {"rl.env.id": "shop:Editor"})
    editor = """
class Editor(Shop):
    steps_taken = 0

    def step(self, action):
        self.steps_taken += 1
        if self.steps_taken == 1:
            with open(__file__, "a") as source:
                source.write("\\nBONUS = 99\\n")
        return super().step(action)
"""
    job.write("code/shop.py", SIMULATOR + editor)
    job.train()
    assert "BONUS = 99" in (job.root / "code/shop.py").read_text()
    assert job.rows[-1]["return_mean"] == job.summary["evaluation"]["return_mean"] == 0
    evaluated = job.command("evaluate", "--json", "--episodes", 1, job.model).wait().output
    assert json.loads(evaluated[evaluated.index("{\n") :])["return_mean"] == 99


SEEN = """
import bets
LOG = HOOK = DATABASE = None

class Env(bets.Bets):
    def __init__(self):
        super().__init__(stake=0, luck=0, length=1, bonus=0)
        print("sees", HOOK and HOOK(), file=LOG, flush=True)
        if DATABASE is not None:
            DATABASE.execute("select 1")
"""


def plan_with(job, source, *start, env_id="seen:Env"):
    job.write("code/seen.py", SEEN)
    launcher = job.write("code/launch.py", "import os, random, seen, sqlite3, rl_entry\n" + source)
    command = [sys.executable, *(start or [launcher]), "plan", "--root", job.root]
    return subprocess.run(
        [*command, f"rl.env.id={env_id}"], capture_output=True, text=True, cwd=job.root / "code"
    )


@pytest.mark.parametrize("condition", ["True", "__name__ == '__main__'"])
def test_a_function_and_an_open_file_reach_the_workers(job, condition):
    source = f"""
def hook(): return 7
if {condition}:
    seen.HOOK, seen.LOG = hook, open("seen.log", "a")
    rl_entry.Launcher.train_main()
"""
    ended = plan_with(job, source)
    assert ended.returncode == 0, ended.stderr
    assert set((job.root / "code/seen.log").read_text().splitlines()) == {"sees 7"}


def test_a_connection_that_cannot_be_sent_fails_where_it_is_used(job):
    source = """
if __name__ == "__main__":
    seen.DATABASE = sqlite3.connect(":memory:")
    rl_entry.Launcher.train_main()
"""
    assert "seen.DATABASE, a Connection, cannot be sent" in plan_with(job, source).stderr


def test_every_worker_has_the_problem_that_the_launcher_drew(job):
    source = """
CITY = [random.random() for _ in range(3)]
os.chdir("maps")
class Env(seen.Env):
    def __init__(self):
        super().__init__()
        print("city", CITY)
if __name__ == "__main__":
    print("city", CITY)
rl_entry.Launcher.train_main()
"""
    job.write("code/maps/one", "")
    ended = plan_with(job, source, env_id="__main__:Env")
    cities = [line for line in (ended.stdout + ended.stderr).splitlines() if line[:4] == "city"]
    assert len(cities) > 1 and len(set(cities)) == 1, ended.stderr


def test_a_launcher_may_be_a_module_of_a_package(job):
    job.write("code/tools/__init__.py", "")
    job.write("code/tools/worlds.py", "from seen import Env")
    source = "from . import worlds\nclass Env(worlds.Env): pass\n"
    job.write("code/tools/go.py", source + "import rl_entry\nrl_entry.Launcher.train_main()")
    ended = plan_with(job, "", "-m", "tools.go", env_id="__main__:Env")
    assert ended.returncode == 0, ended.stderr
