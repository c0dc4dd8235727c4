import gymnasium as gym
import numpy as np
import pytest

from rl_entry.envs.recipe import Recipe
from rl_entry.reporting.diagnoses import diagnoses
from rl_entry.reporting.formatting import span
from rl_entry.reporting.over_seeds import figures_over_seeds
from rl_entry.reporting.trend import TrainingCurve, clear_gain
from rl_entry.reporting.verdict import verdict_of
from support.plans import trained

RISING = [
    {"episodes": n, "return_mean": mean, "return_min": mean - 20, "return_max": mean + 20}
    for n, mean in [(20, 20), (200, 400)]
]


def verdict(outcomes, scores=(480,), episodes=20, rows=RISING, **changes):
    baselines = {
        name: {
            "model_is": outcome,
            "episodes": episodes if outcome else 0,
            "return_mean": 1,
            "model_lead": 1,
            "model_lead_interval": [0, 2],
            "error": "too slow",
        }
        for name, outcome in outcomes.items()
    }
    summary = {
        "iterations": len(rows),
        "evaluation": {"episodes": episodes},
        "policies": {f"policy{i}": {"return_mean": score} for i, score in enumerate(scores)},
        "baselines": baselines,
    }
    recipe = Recipe("CartPole-v1", spec=gym.spec("CartPole-v1"), **changes)
    return verdict_of(summary, recipe, TrainingCurve(rows))


BEATS = {"random": "better"}


@pytest.mark.parametrize(
    ("outcomes", "facts", "tone", "headline"),
    [
        (BEATS, {}, "good", "Better than random play, and solved"),
        (BEATS, {"scores": [500, 470]}, "unclear", "Better than random play, but not solved"),
        (BEATS, {"max_episode_steps": 900}, "plain", "Better than random play"),
        (BEATS, {"config": {"easy": True}}, "plain", "Better than random play"),
        (BEATS, {"wrappers": ["a:b"]}, "plain", "Better than random play"),
        (BEATS, {"episodes": 6}, "plain", "Better than random play"),
        (BEATS | {"rule": "worse"}, {}, "bad", "Worse than rule"),
        (BEATS | {"a": "unclear", "b": "worse"}, {}, "bad", "Worse than b"),
        (BEATS | {"rule": "unclear"}, {}, "unclear", "Cannot be told from rule"),
        (BEATS | {"rule": "better"}, {"episodes": 6}, "good", "Better than rule and random play"),
        (BEATS | {"a": None}, {}, "unclear", "Better than random play, but not compared with a"),
        ({"random": "unclear"}, {}, "bad", "Cannot be told from random play"),
        ({"random": "unclear"}, {"episodes": 2}, "unclear", "Cannot be told from random play"),
        ({"random": None}, {}, "unclear", "Not compared with a baseline"),
        ({}, {"scores": [None], "episodes": 0}, "unclear", "Not scored"),
        ({}, {"scores": [], "episodes": 0, "rows": []}, "unclear", "No result yet"),
    ],
)
def test_a_rising_curve_never_outranks_the_baselines(outcomes, facts, tone, headline):
    found = verdict(outcomes, **facts)
    assert (found.tone, found.headline) == (tone, headline)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (RISING, "rose from 20 to 400"),
        ([RISING[0], RISING[0] | {"episodes": 200, "return_mean": 24}], "chance could explain"),
        ([RISING[1] | {"episodes": 20}, RISING[0] | {"episodes": 200}], "fell from 400 to 20"),
        (RISING[1:], "too short"),
    ],
)
def test_the_trend_claims_only_what_the_numbers_show(rows, words):
    assert words in verdict(BEATS, rows=rows).notes[-1]


def curve_of(returns, window, per_row):
    rows = []
    for count in range(per_row, len(returns) + 1, per_row):
        recent = returns[max(count - window, 0) : count]
        figures = {
            "return_mean": recent.mean(),
            "return_min": min(recent),
            "return_max": max(recent),
        }
        rows.append({"episodes": count, **figures})
    return TrainingCurve(rows, window)


NOISES = {
    "normal": lambda random, count: random.normal(size=count),
    "wins": lambda random, count: 2.0 * (random.random(count) < 0.5),
    "skewed": lambda random, count: random.exponential(size=count),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("window", "per_row"), [(1, 5), (3, 1), (10, 20), (100, 20), (9999, 20)])
def test_noise_is_no_trend_and_learning_is_one_in_any_smoothing_window(noise, window, per_row):
    random, episodes, runs = np.random.default_rng(window), 30 * per_row, 300

    def gains(slope):
        for _ in range(runs):
            returns = NOISES[noise](random, episodes) + np.linspace(0, slope, episodes)
            yield clear_gain(*curve_of(returns, window, per_row).change())

    assert sum(map(bool, gains(0))) <= 0.05 * runs
    assert sum(gain > 0 for gain in gains(8)) >= 0.9 * runs


@pytest.mark.parametrize(
    ("levels", "tone", "headline", "sentence"),
    [
        (
            [9, 10, 11],
            "good",
            "",
            "lead over random play is 10 (95% interval 7.52 to 12.48), and 0 of 3",
        ),
        (
            [9, -1, -2],
            "unclear",
            " (2 of 3 seeds fell below a baseline)",
            "2 of 3 seeds fell below rule",
        ),
        ([30, 1, 2], "unclear", " (unclear over 3 seeds)", "0 of 3 seeds fell below a baseline"),
        ([9, 10, None], "unclear", " (1 of 3 seeds failed)", "leave out 1 of 3 seeds"),
    ],
)
def test_the_best_seed_does_not_speak_for_the_others(levels, tone, headline, sentence):
    luck = np.arange(-5.0, 6.0)
    seeds = [
        {"seed": seed, "error": "it crashed"}
        if level is None
        else {"seed": seed, "error": None, "returns": list(level + luck), "info": {"cost": seed}}
        for seed, level in enumerate(levels)
    ]
    rule = {"episodes": 11, "returns": list(luck), "return_mean": 0, "model_is": "better"}
    rule |= {"model_lead": levels[0], "model_lead_interval": None}
    summary = {
        "evaluation": {"episodes": 11},
        "baselines": {"random": rule, "rule": rule},
        "repeats": seeds,
    }
    scored = sum(level is not None for level in levels)
    overall = {"seeds": scored, "best_seed": 0, "return_mean": 1, "return_interval": None}
    summary["over_repeats"] = overall | figures_over_seeds(summary)
    found = verdict_of(summary)
    assert (found.tone, found.headline) == (tone, f"Better than rule and random play{headline}")
    assert sentence in str(found)
    assert summary["over_repeats"]["info"] == {"cost": (scored - 1) / 2}


def test_seeds_are_compared_with_all_of_a_logs_episodes_and_not_with_its_first():
    improving = [0.0] * 20 + [100.0] * 180  # as when the logging policy was still being tuned
    logged = {"episodes": 200, "returns": improving, "is_from_log": True}
    seeds = [{"seed": seed, "error": None, "returns": [50.0 + seed] * 20} for seed in range(3)]
    against = figures_over_seeds({"repeats": seeds, "baselines": {"logged": logged}})["baselines"]
    assert against["logged"]["lead"] == pytest.approx(51 - 90)
    assert (against["logged"]["seeds_are"], against["logged"]["seeds_below"]) == (
        "worse",
        [0, 1, 2],
    )


def test_the_ends_of_a_narrow_interval_can_be_told_apart():
    assert span([99.3411, 99.3419]) == "99.341 to 99.342"


QUICK = {"improve_steps": 1536, "rl.evaluation.episodes": 0, "rl.algorithm.lr_decay": "none"}
BETS = QUICK | {"rl.env.id": "bets:Bets", "rl.env.config.luck": 0, "discount": 0}
NOISE = {"rl.env.config.luck": 100, "training_learning_rate": 1e-5}
SETTLES = {"training_learning_rate": 0.01, "improve_steps": 3072}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "sign", "remedy", "is_there"),
    [
        (BETS | {"training_learning_rate": 1e-4}, "still rising", "rl.stop.env_steps=3072", True),
        (BETS | SETTLES, "still rising", "", False),
        (BETS | SETTLES, "noise collapsed early", "rl.algorithm.entropy_coeff=", True),
        (BETS | NOISE, "noise collapsed early", "", False),
        (BETS | NOISE, "explains nothing", "rl.algorithm.gamma", True),
        (QUICK | {"rl.env.id": "toys:Counter"}, "explains nothing", "", False),
    ],
)
def test_a_diagnosis_appears_in_a_run_with_that_fault_and_not_without(keys, sign, remedy, is_there):
    state = trained(keys).state
    found = [text for text in diagnoses(state, is_good=False) if sign in text]
    assert len(found) == is_there
    assert all(remedy in text for text in found)
    assert all("rising" in text for text in diagnoses(state, is_good=True))


@pytest.mark.slow
def test_a_diagnosis_is_in_the_log_the_summary_and_the_report(job):
    log = job.train(*(f"{key}={value}" for key, value in (BETS | NOISE).items()))
    (text,) = (text for text in job.summary["diagnoses"] if "explains nothing" in text)
    assert f"Diagnosis: {text}" in log
    assert text in (job.data / "report.html").read_text()
