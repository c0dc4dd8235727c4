import runpy
from pathlib import Path

from rl_entry.evaluation.intervals import paired_lead
from rl_entry.preflight.environment import inspect_environment, mask_notices, recipe_for
from support.plans import resolved
from support.rollouts import played

EXAMPLE = Path(__file__).parents[2] / "examples" / "bin_packing"


def test_best_fit_leaves_one_unit_in_each_bin_of_twos():
    example = runpy.run_path(str(EXAMPLE / "bin_packing.py"))
    env, total = example["BinPacking"](sizes=[2], items=9), 0
    observation, _ = env.reset(seed=0)
    for _ in range(9):
        observation, reward, is_over, *_ = env.step(example["best_fit"](observation))
        total += reward
    assert is_over and total == -(1 + 1 + 7)
    assert observation["bins"].tolist() == [0, 1, 0, 0, 0, 0, 0, 2]


def test_the_preset_is_masked_and_best_fit_beats_random_play():
    plan = resolved({"preset": "bin-packing", "seed": "1"}, code=EXAMPLE)
    plan, task = inspect_environment(plan, recipe_for(plan, None))
    assert 'masked by observation["action_mask"]' in mask_notices(task)[0]
    best_fit = played(plan, task, plan.settings.evaluation.baselines["best_fit"], 20)
    lead = paired_lead(best_fit.returns, played(plan, task, "random", 20).returns)
    assert lead.count == 20 and lead.outcome() == "better"
