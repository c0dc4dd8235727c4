"""Races, verdicts and comparisons under constraints, on episodes that are given."""

from types import SimpleNamespace

import numpy as np
import pytest

from rl_entry.config.constraints import Constraint
from rl_entry.envs.episode import Episode
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.evaluation.compliance import judged, outcome_under_constraints
from rl_entry.evaluation.race import Racer, leader, undecided
from rl_entry.evaluation.score import Score
from rl_entry.reporting.comparison import ComparedJob, Comparison
from rl_entry.reporting.constraint_verdict import leading_with_constraints, measured
from rl_entry.reporting.report import _contenders
from rl_entry.reporting.verdict import Verdict
from rl_entry.search.ranking import _needs_more
from rl_entry.search.records import Journal, Record, new_study, read_records
from support.plans import resolved

FILL = Constraint("fill", "at_least", 0.9)


def episodes(profit, fill, count=100):
    """Their fill rates lie 0.01 to either side of `fill`."""
    return [
        Episode({"agent": profit + n % 3}, 1, {"fill": fill + (-1) ** n / 100})
        for n in range(count)
    ]


def racer(*arguments):
    return Racer({}, results=episodes(*arguments), constraints=[FILL])


def score(profit, fill, constraints=(FILL,)):
    task = Task(Recipe("", constraints=constraints), {"agent": "policy"}, {})
    return Score(task, episodes(profit, fill)).overall()


def test_the_leader_is_inside_with_room_then_inside_then_the_closest():
    order = [racer(2, 0.92), racer(1, 0.99), racer(3, 0.901), racer(4, 0.89), racer(5, 0.5)]
    for start, expected in enumerate(order):
        assert leader(order[start:][::-1]) is expected


def test_a_race_goes_on_only_while_the_constraint_could_change_it():
    champion = racer(10, 0.95)
    assert undecided([racer(20, 0.5), champion]) == []
    assert undecided([racer(20, 0.95), champion]) == []
    assert undecided([racer(1, 0.899), champion]) == []
    assert len(undecided([racer(20, 0.899), champion])) == 2
    assert len(undecided([racer(20, 0.95, 10), champion])) == 2  # too few to show what is rare


@pytest.mark.parametrize(
    ("figures", "finding"),
    [
        ([0.94, 0.96] * 10, "met"),
        ([0.9] * 20, "met"),
        ([0.85, 0.96] * 10, "unclear"),
        ([0.99] * 4, "unclear"),
        ([], "unclear"),
        ([0.84, 0.86] * 10, "missed"),
        ([1.0] * 39 + [0.0], "unclear"),  # Student's interval would say met
    ],
)
def test_a_bound_is_met_only_if_the_whole_interval_is_inside(figures, finding):
    result = judged([FILL], [{"fill": figure} for figure in figures])["fill"]
    assert (result["finding"], result["is_met"]) == (finding, finding == "met")


def test_a_policy_just_outside_the_bound_is_seldom_said_to_meet_it():
    samples = np.random.default_rng(0).normal(0.8999, 0.05, (400, 20)).tolist()
    results = [judged([FILL], [{"fill": x} for x in sample])["fill"] for sample in samples]
    assert sum(result["is_met"] for result in results) <= 0.04 * len(results)


def test_figures_are_shown_with_the_digits_that_tell_them_from_the_limit():
    result = {"at_least": 0.98, "mean": 0.979999, "interval": None, "episodes": 9}
    assert measured("fill", result) == "0.979999 every time"


@pytest.mark.parametrize(
    ("by_return", "model", "baseline", "outcome"),
    [
        ("worse", "met", "missed", "better"),
        ("better", "missed", "met", "worse"),
        ("better", "missed", "unclear", "unclear"),
        ("worse", "unclear", "missed", "unclear"),
        ("worse", "met", "unclear", "worse"),
    ],
)
def test_baselines_are_judged_by_the_bound_first(by_return, model, baseline, outcome):
    assert outcome_under_constraints(by_return, model, baseline) == outcome


def verdict(fill, rows=(), baselines=None, **ending):
    model = score(1, fill)
    summary = {
        "evaluation": model,
        "constraints": model["constraints"],
        "baselines": baselines or {},
        **ending,
    }
    return leading_with_constraints(Verdict("good", "Better", [], [], True), summary, rows)


def test_the_verdict_leads_with_the_bound():
    assert verdict(0.95).headline == (
        "Meets fill at least 0.9 (0.95, 95% interval 0.948 to 0.952). Better"
    )
    assert verdict(0.901).headline.startswith("Not shown to meet fill at least 0.9 (0.901, ")
    assert verdict(0.8).headline == "Misses fill at least 0.9 (0.8, 95% interval 0.798 to 0.802)"
    assert [verdict(fill).tone for fill in (0.95, 0.901, 0.8)] == ["good", "unclear", "bad"]


def test_a_bound_is_called_out_of_reach_only_on_evidence():
    def rows(multiplier, fill):
        return [{"multipliers": {"fill.at_least": multiplier}, "info": {"fill": fill}}] * 10

    assert "fill at least 0.9 cannot be met" in str(verdict(0.8, rows(100, 0.81)))
    assert "the closest that any policy came is 0.81" in str(verdict(0.8, rows(100, 0.81)))
    assert "before the bound on fill had its full weight" in str(verdict(0.8, rows(2, 0.81)))
    assert "before the bound on fill had" in str(verdict(0.8, [{"info": {"fill": 0.8}}]))
    assert "Training's episodes met the bound" in str(verdict(0.8, rows(100, 0.95)))
    assert "within reach of rule" in str(verdict(0.8, rows(100, 0.81), {"rule": score(0, 0.95)}))
    for ending in ({"status": "interrupted"}, {"stop_reason": "callback"}):
        text = str(verdict(0.8, rows(100, 0.81), **ending))
        assert "stopped too early to tell" in text and "cannot be met" not in text


def test_the_verdict_and_the_report_say_where_the_bound_outranks_the_return():
    def texts(fill, baselines_fill, model_is):
        rule = score(9, baselines_fill) | {"error": None, "model_is": model_is}
        rule |= {"model_lead": -8, "model_lead_interval": None}
        model = score(1, fill)
        summary = {"evaluation": model, "constraints": model["constraints"]}
        _, row = _contenders(summary | {"baselines": {"rule": rule}})
        return str(verdict(fill, baselines={"rule": rule})), row.note

    for text in texts(0.95, 0.5, "better"):
        assert "the model, which meets the constraints, is better whatever their returns" in text
    for text in texts(0.5, 0.95, "worse"):
        assert "the model, which misses the constraints, is worse whatever their returns" in text
    assert "whatever" not in "".join(texts(0.95, 0.95, "worse"))


def test_a_trial_outside_the_bound_is_set_against_the_leader_on_the_episodes_that_both_played():
    settings = resolved({"rl.search.trials": 4, "rl.evaluation.episodes": 10}).settings

    def trial(played):
        player = Racer({}, results=played, constraints=[FILL])
        record = Record(0, {}, "completed", np.mean(player.samples), samples=player.samples)
        record.note_violation([FILL], player.infos)
        return record, player

    def plays_on(played):
        record, player = trial(played)
        return _needs_more(record, first, settings, player)

    first, _ = trial(episodes(1, 0.5, 10) + episodes(1, 0.6, 10))  # its later episodes were lucky
    assert plays_on(episodes(1, 0.5, 10))
    assert plays_on(episodes(1, 0.52, 10))
    assert not plays_on(episodes(1, 0.48, 10))


def test_compare_judges_every_job_by_the_bound_of_any(tmp_path):
    def compared(**scores):
        jobs = [ComparedJob(name, {}, [], 0, figures) for name, figures in scores.items()]
        comparison = Comparison(jobs)
        comparison.write_page(tmp_path / "page.html")
        return comparison.to_json(tmp_path)

    result = compared(greedy=score(20, 0.8, ()), bounded=score(10, 0.95))
    assert result["best"] == "bounded"
    assert result["verdict"].startswith("Under fill at least 0.9, bounded scores highest")
    assert [job["constraints"]["fill"]["is_met"] for job in result["jobs"]] == [False, True]
    assert result["jobs"][0]["against_best"] == "worse"
    assert compared(far=score(20, 0.5), near=score(10, 0.8))["verdict"].startswith(
        "None is shown to meet fill at least 0.9; near comes closest"
    )


@pytest.mark.parametrize("mode", ["max", "min"])
def test_optuna_and_asha_rank_by_the_bound_after_a_restart_too(mode, tmp_path, monkeypatch):
    from rl_entry.search.reports import SHORTFALL, VALUE
    from rl_entry.search.tuning import Scheduler

    monkeypatch.setattr("rl_entry.search.records.scratch_folder", lambda: tmp_path)
    sign, steps = (1 if mode == "max" else -1), 10**6
    records = [
        Record(n, {}, "completed", sign * value, shortfall=shortfall, curve={steps: sign * value})
        for n, (value, shortfall) in enumerate([(9, 0.2), (8, 0.1), (1, 0.0)])
    ]
    for record in records:
        record.shortfall_curve = {str(steps): record.shortfall}
    records = read_records(Journal(mode).with_trials(records))
    assert new_study(mode, records).best_trial.number == 2

    def decision(value, shortfall):
        settings = resolved({"rl.search.trials": 4, "rl.search.mode": mode}).settings
        scheduler, trial = Scheduler(settings, 8, records), SimpleNamespace(trial_id="new")
        scheduler.on_trial_add(None, trial)
        result = {"env_steps": steps, VALUE: sign * value, SHORTFALL: shortfall}
        return scheduler.on_trial_result(None, trial, result)

    assert [decision(2, 0.0), decision(99, 0.15)] == ["CONTINUE", "STOP"]
