from dataclasses import replace
from pathlib import Path

import pytest

from rl_entry.reporting.comparison import ComparedJob, Comparison

LUCK = (-40, -20, 0, 20, 40)


def job(name, *levels, episode_seed=0, **facts):
    """A job with a seed for each level, of which the first is exported. None is one that failed."""
    seeds = [
        {"seed": seed, "error": "it crashed"}
        if level is None
        else {
            "seed": seed,
            "error": None,
            "returns": [level + luck for luck in LUCK],
            "info": {"profit": level},
        }
        for seed, level in enumerate(levels)
    ]
    baselines = {"rule": {"episodes": 5, "returns": [90 + luck for luck in LUCK]}}
    repeats = seeds if levels[1:] else []
    return ComparedJob(name, {}, [], 1, seeds[0] | facts, episode_seed, repeats, baselines)


def compared(*jobs):
    return Comparison(jobs).to_json(Path("page.html"))


@pytest.mark.parametrize(("episode_seed", "outcome"), [(0, "worse"), (1, "unclear")])
def test_seeds_that_agree_prove_nothing_if_the_episodes_differ(episode_seed, outcome):
    result = compared(
        job("a", 99.9, 100, 100.1), job("b", 94.9, 95, 95.1, episode_seed=episode_seed)
    )
    assert (result["over"], result["best"]) == ("seeds", "a")
    assert result["jobs"][1]["against_best"] == outcome


def test_every_figure_of_a_job_with_repeats_is_over_its_seeds(tmp_path):
    jobs = job("lucky", 120, 80, 70, None), job("single", 100)
    result = compared(*jobs)
    lucky, single = result["jobs"]
    assert (result["best"], lucky["against_best"]) == ("single", "unclear")
    assert (lucky["over"], single["over"]) == ("seeds", "episodes")
    assert lucky["return_mean"] == lucky["info"]["profit"] == 90
    assert lucky["return_interval"] == lucky["info_interval"]["profit"]
    assert (lucky["seeds_failed"], lucky["seeds_below"]) == (1, {"rule": 2})
    Comparison(jobs).write_page(page := tmp_path / "page.html")
    for text in (result["verdict"], Comparison(jobs).text(), page.read_text()):
        assert "In lucky, 1 of 4 seeds failed and 2 fell below rule." in text


def test_replays_of_one_path_are_one_sample():
    result = compared(*(job(f"{x}", x, returns=[x] * 20, paths=1) for x in (1.0, 2.0)))
    assert result["verdict"].startswith("2.0 scores highest, on one path only.")
    behind = result["jobs"][0]
    assert behind["return_stderr"] is behind["return_interval"] is behind["lead_interval"] is None


@pytest.mark.parametrize("episode_seed", [0, 1])
def test_more_rows_of_a_table_make_no_job_better(episode_seed):
    rows = list(map(float, range(30)))
    result = compared(
        job("few", 0, returns=rows[:10]), job("many", 0, returns=rows, episode_seed=episode_seed)
    )
    assert [each["lead"] for each in result["jobs"]] == [None, 0]
    assert "cannot be told" in result["verdict"] and "the first 10 episodes" in result["verdict"]


def test_a_searchs_winner_is_known_by_the_environment_that_it_was_scored_on():
    plain = {"env.config.bonus": 0, "env.config.size.x": 3}
    winner = plain | {"env.config.bonus": 9}
    winner["evaluation.env_arguments"] = {"bonus": 0, "size": {"x": 3}}
    jobs = [replace(job(str(x), 1), settings=x) for x in (plain, winner)]
    assert Comparison(jobs).scenario_differences == []
