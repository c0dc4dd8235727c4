import pytest

from rl_entry.reporting.comparison import ComparedJob, Comparison


@pytest.mark.parametrize(("episode_seed", "outcome"), [(0, "worse"), (1, "unclear")])
def test_seeds_that_agree_prove_nothing_if_the_episodes_differ(episode_seed, outcome):
    def job(name, level, seed):
        returns = [level + luck for luck in (-40, -20, 0, 20, 40)]
        return ComparedJob(name, {}, [], 1, returns, seed, {}, [level - 0.1, level, level + 0.1])

    result = Comparison([job("a", 100, 0), job("b", 95, episode_seed)]).to_json()
    assert (result["over"], result["best"]) == ("seeds", "a")
    assert result["jobs"][1]["against_best"] == outcome
