"""What the record of the final episodes shows: in the verdict, the diagnoses and the report."""

from dataclasses import replace

import numpy as np
import pytest

from rl_entry.core.events import Callbacks
from rl_entry.core.files import write_json
from rl_entry.evaluation.action_values import action_values
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import score_model
from rl_entry.evaluation.recording import TRACED_DECISIONS, _ActionSampler, count_paths
from rl_entry.platform.folders import Root
from rl_entry.reporting import console
from rl_entry.reporting.behaviour import behaviour_of
from rl_entry.reporting.diagnoses import diagnoses
from rl_entry.reporting.summary import conclude, summary_of
from rl_entry.reporting.verdict import verdict_of
from rl_entry.spaces.actions import ActionLayout, ActionLeaf
from rl_entry.training.selection import graphs_of
from support.pages import Page
from support.plans import DQN, SAC, TQC, planned, running, trained

pytestmark = pytest.mark.slow

SHOP = {
    "rl.env.id": "shop:Shop",
    "rl.env.max_episode_steps": 9999,
    "rl.stop.env_steps": 128,
    "rl.evaluation.episodes": 0,
    "rl.evaluation.final_episodes": 6,
}


@pytest.fixture(scope="module")
def state():
    """An all but untrained model, which orders about 50."""
    return trained(SHOP | {"training_learning_rate": 1e-9}).state


def scored(state, keys):
    job = planned(SHOP | keys)
    setup = EvaluationSetup.of(job.task, job.plan.settings, "final")
    return score_model(graphs_of(state.selected()), setup, job.plan.settings)


def rules(*names):
    return {f"rl.evaluation.baselines.{name}": f"shop:{name}" for name in names}


def test_replays_of_one_path_are_one_sample(state):
    summary = scored(state, {"rl.env.config.noise": 0, **rules("steady")}).to_json()
    model, verdict = summary["evaluation"], verdict_of(summary)
    assert (model["paths"], model["return_stderr"], model["return_interval"]) == (1, None, None)
    assert summary["baselines"]["steady"]["model_lead_interval"] is None
    assert verdict.headline == "Better than steady and random play (on one path only)"
    assert (verdict.tone, verdict.is_model_good) == ("unclear", True)
    assert "one sample" in str(verdict)


def test_equal_returns_on_different_paths_are_no_replays(state):
    keys = {"rl.env.id": "CartPole-v1", "rl.env.max_episode_steps": 3}
    model = scored(trained(SHOP | keys).state, keys).model
    assert model.returns == [3] * 6
    assert count_paths(model.episodes) == 6


def test_a_diagnosis_tells_how_a_losing_player_acts(state):
    final = scored(state, rules("steady", "all_or_nothing", "varied"))

    def told(rule, is_good=False):
        as_model = replace(final, model=final.baseline_scores[rule])
        found = diagnoses(state, as_model, is_good=is_good)
        return [text for text in found if "in training" not in text]

    (text,) = told("steady")
    assert "takes one action everywhere: 95." in text
    (text,) = told("all_or_nothing")
    assert "sit at their bounds: action, in 100% of decisions" in text
    assert told("varied") == told("steady", is_good=True) == []


def test_a_diagnosis_tells_of_a_harder_evaluation_and_of_a_short_discount(state):
    usual = " ".join(diagnoses(state, scored(state, {}), is_good=False))
    assert "in training" not in usual and "discount" not in usual
    final = scored(state, {"rl.env.config.days": 2100, "rl.evaluation.final_episodes": 5})
    found = " ".join(diagnoses(state, final, is_good=False))
    assert "far better in training than in evaluation" in found
    assert "Episodes last 2,100 decisions" in found and "rl.algorithm.gamma=0.9995." in found
    assert len(final.model.episodes[0].trace["action"]) == TRACED_DECISIONS
    assert not behaviour_of(final).is_trace_whole


def test_no_job_is_told_both_to_raise_its_discount_and_to_lower_it(state):
    unexplained = replace(state, history=[state.history[-1] | {"explained_variance": 0.0}] * 8)
    unexplained.stored = lambda path: path.startswith("env.normalize_") or state.stored(path)
    usual = " ".join(diagnoses(unexplained, scored(state, {}), is_good=False))
    assert "a lower rl.algorithm.gamma" in usual
    final = scored(state, {"rl.env.config.days": 2100, "rl.evaluation.final_episodes": 1})
    found = " ".join(diagnoses(unexplained, final, is_good=False))
    assert "rl.algorithm.gamma=0.9995." in found and "explains nothing" in found
    assert "a lower rl.algorithm.gamma" not in found


def test_a_gap_to_training_is_put_down_only_to_what_is_known_to_differ(state):
    def told(keys, drawing=None, **trained_with):
        rows = [row | trained_with for row in state.history]
        chosen = replace(state.selected(), drawing=drawing)
        changed = replace(state, history=rows)
        changed.selected = lambda: chosen
        return next(text for text in diagnoses(changed, scored(state, keys), is_good=False))

    high = dict.fromkeys(("return_mean", "return_min", "return_max"), 1e9)
    assert "frame_stack" in told({}, **high)
    assert "frame_stack" not in told({}, drawing=state.drawing, **high)
    bound = {"rl.env.info_metrics.day": "min", "rl.constraints.day.at_most": 3}
    text = told(bound, info={"day": 3}, options={"gain": 1}, **high)
    assert "further inside the constraints: day is 1 against 3 in training" in text
    assert "frame_stack" not in text and "curriculum" not in text
    assert "curriculum" in told(bound, info={"day": 1}, options={"gain": 1}, **high)


def test_the_report_and_the_terminal_set_the_model_beside_the_best_baseline(
    state, tmp_path, monkeypatch, capsys
):
    figures = {"rl.env.info_metrics.day": "min", "rl.env.info_metrics.early": "max"}
    final, root = scored(state, rules("steady", "varied") | figures), Root(tmp_path)
    assert final.model.overall()["info"] == {"day": 1, "early": -1}
    rule = final.baseline_scores["varied"]
    trace = rule.episodes[0].trace
    assert np.allclose(trace["action"], [(day, 20 + 12 * day) for day in range(5)])
    assert trace["return"][-1] == (5, rule.returns[0])
    (value,) = action_values(rule.episodes, "policy", rule.task.spaces["policy"].action)
    assert value.shares(np.array([0, 50, 100])) == pytest.approx([0.6, 0.4])

    root.data.mkdir(parents=True)
    write_json(root.data / "plan.json", planned(SHOP).published_plan())
    monkeypatch.setattr(console, "is_watched", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    summary = summary_of("env_steps", state, final)
    conclude(root, summary, Callbacks([console.Console(root)]), final, state)
    page = Page(root.data / "report.html")
    assert "varied, the best baseline" in page.text
    traced = ["return so far", "info.day", "info.early", "action", "observation"]
    assert page.charts[1:7] == [
        "action by value",
        *(f"{name} by simulator steps" for name in traced),
    ]
    lines = [line for line in capsys.readouterr().out.splitlines() if str(tmp_path) not in line]
    assert f"Verdict: {summary['verdict_parts']['headline']}" in lines
    (row,) = (line.split() for line in lines if line.startswith("  steady"))
    assert (row[2], row[-1]) == ("6", "better")
    assert ["info.early", "-1", "-", "-1", "-1"] in map(str.split, lines)
    assert max(map(len, lines)) <= 80


def test_a_logs_returns_do_not_take_the_place_of_a_baseline_that_has_played(state):
    final = scored(state, rules("varied"))
    final.baselines["logged"] = {"episodes": 200, "model_is": "worse", "model_lead": -1e9}
    behaviour = behaviour_of(final)
    assert behaviour.baseline == "varied"
    assert [series.label for series in behaviour.traces[0].series] == ["varied", "exported model"]


def test_a_long_episodes_actions_keep_their_shares_though_they_alternate():
    sampler = _ActionSampler(ActionLayout((ActionLeaf("discrete", (), (2,), (0,)),)), 0)
    for step in range(50_000):
        sampler.add(step % 2)
    sample = sampler.sample()
    assert len(sample.rows) < 10_000
    assert len(sample.rows) * sample.weight == pytest.approx(50_000, rel=0.05)
    assert sample.rows.mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("keys", "fast_path"), [(DQN, "true"), (SAC, "true"), (SAC, "false"), (TQC, "true")]
)
def test_the_learners_figures_come_apart_and_change_nothing(keys, fast_path):
    keys = keys | {"rl.fast_path": fast_path, "rl.evaluation.episodes": 0}
    keys |= {"rl.schedule.train_every_env_steps": 500, "rl.stop.env_steps": 2000}

    def train(*, is_measured):
        with running(keys) as run:
            if not is_measured:
                run.policies.algorithms["policy"].measure = dict
            while not run.stop_reason:
                run.advance()
        return run.state

    measured, plain = train(is_measured=True), train(is_measured=False)
    assert sum("q_mean" in row for row in measured.history) > 1
    for name, array in plain.latest["policy"].items():
        assert np.array_equal(measured.latest["policy"][name], array)
    row = measured.history[-1]
    assert row["q_max"] > row["q_mean"] and row["td_error"] > 0
    if "log_alpha" in measured.latest["policy"]:
        alpha = np.exp(measured.latest["policy"]["log_alpha"]).item()
        assert row["temperature"] == pytest.approx(alpha)
        assert row["critic_loss"] > 0 and row["actor_loss"] != row["loss"]
