"""`policy.sample`: what it draws, and the log-probability that it gives."""

import numpy as np
import pytest
import torch
from torch import distributions

from support.plans import DQN, SAC, trained

DRAWS = 4000
BRIEF = {"rl.algorithm.num_epochs": 1, "rl.evaluation.episodes": 0}
# Far enough from uniform that a wrong option would show.
SKEWED = BRIEF | {"rl.model.orthogonal_init": False}


def acting(action):
    return {"rl.env.id": "recall:Levers", "rl.env.config.action": action}


def draws(run, policy, mask=None):
    """For one observation: actions, log-probabilities, and the outputs of the torch module."""
    seen = run.task.samples["policy"]["observation"][-1:]
    inputs = {"observation": seen, "action_mask": np.array([mask], bool)}
    outputs = torch.tensor(run.policies.algorithms["policy"].policy.run(inputs)["distribution"])
    masks = mask and [mask] * DRAWS
    return *policy.sample(seen.repeat(DRAWS, 0), mask=masks, seed=0), outputs


def rllibs(run, outputs):
    network = run.policies.algorithms["policy"].network
    return network.get_exploration_action_dist_cls().from_logits(outputs.expand(DRAWS, -1))


def assert_drawn_as_often_as_said(actions, log_probabilities):
    _, first, counts = np.unique(actions, axis=0, return_index=True, return_counts=True)
    np.testing.assert_allclose(counts / DRAWS, np.exp(log_probabilities[first]), atol=0.025)


@pytest.mark.slow
def test_choices_follow_rllibs_distribution(exported):
    run = trained(SKEWED | acting("choices"))
    actions, found, outputs = draws(run, policy := exported(run))
    np.testing.assert_allclose(found, rllibs(run, outputs).logp(torch.tensor(actions)), 1e-4)
    assert_drawn_as_often_as_said(actions, found)
    action, log_probability = policy.sample([0, 0], seed=1)
    assert action.shape == (2,) and isinstance(log_probability, float)
    assert len({policy.sample([0, 0], seed=1)[1] for _ in range(20)}) == 1
    assert len({policy.sample([0, 0])[1] for _ in range(20)}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("keys", [SKEWED, DQN | {"rl.algorithm.epsilon_final": 0.3}])
def test_only_legal_options_are_drawn(exported, keys):
    run = trained(keys | {"rl.env.id": "recall:Cue", "rl.env.config.mask": "info"})
    actions, found, outputs = draws(run, exported(run), [1, 0, 1])
    assert set(actions) == {0, 2}
    expected = outputs[0].softmax(0).numpy()
    if keys is not SKEWED:
        expected = np.where(np.arange(3) == outputs.argmax().item(), 0.85, 0.15)
    np.testing.assert_allclose(np.exp(found), expected[actions], 1e-4)
    assert_drawn_as_often_as_said(actions, found)


@pytest.mark.slow
def test_a_clipped_value_counts_with_its_density_or_with_the_tail_beyond_its_bound(exported):
    run = trained(SKEWED | acting("value") | {"rl.model.log_std_init": 0})
    actions, found, outputs = draws(run, exported(run))
    normal = distributions.Normal(15 + 5 * outputs[0, 0], 5 * outputs[0, 1].exp())
    values = torch.tensor(actions[:, 0])
    expected = normal.log_prob(values)
    for bound, tail in ((10, normal.cdf(values)), (20, 1 - normal.cdf(values))):
        expected = torch.where(values == bound, tail.log(), expected)
        assert (actions == bound).mean() == pytest.approx(
            tail[values == bound][0].item(), abs=0.025
        )
    np.testing.assert_allclose(found, expected, 1e-3)


@pytest.mark.slow
def test_a_rounded_value_counts_with_all_that_round_to_it(exported):
    run = trained(SKEWED | acting("count"))
    actions, found, _ = draws(run, exported(run))
    assert set(actions.ravel()) == {0, 1, 2, 3, 4}
    assert np.exp(np.unique(found)).sum() == pytest.approx(1)
    assert_drawn_as_often_as_said(actions, found)


@pytest.mark.slow
def test_the_parts_of_a_mixed_action_add_up(exported):
    run = trained(SKEWED | acting("mixed"))
    actions, found, outputs = draws(run, exported(run))
    parts = torch.tensor(actions["gear"]), torch.tensor(actions["push"])
    np.testing.assert_allclose(found, rllibs(run, outputs).logp(parts), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SAC", "TQC"])
def test_a_squashed_value_follows_torchs_distribution(exported, name):
    run = trained(SAC | acting("value") | {"rl.algorithm.name": name})
    actions, found, outputs = draws(run, exported(run))
    normal = distributions.Normal(outputs[0, 0].double(), outputs[0, 1].double().exp())
    transforms = [distributions.TanhTransform(), distributions.AffineTransform(15, 5)]
    expected = distributions.TransformedDistribution(normal, transforms)
    values = torch.tensor(actions[:, 0]).double()
    np.testing.assert_allclose(found, expected.log_prob(values), atol=1e-3)
    np.testing.assert_allclose(expected.cdf(values).sort()[0], np.linspace(0, 1, DRAWS), atol=0.03)
