"""RLlib's own sampler, learner and optimiser, as the oracle for those that replace them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.torch_utils import clip_gradients

from rl_entry.algorithms.optimizer import FlatAdam
from rl_entry.models.networks import in_action_space
from rl_entry.rllib import compat
from support.plans import collected, running
from toys import Counter

pytestmark = pytest.mark.slow

RAW = {"rl.env.normalize_observations": False, "rl.env.normalize_rewards": False}


class StandardizeRealSteps(ConnectorV2):
    """RLlib standardises advantages over its padding too. That is the one intended difference."""

    def __call__(self, *, batch, **_):
        own = batch["default_policy"]
        real = own["advantages"][own["loss_mask"]]
        own["advantages"] = (own["advantages"] - real.mean()) / real.std(correction=0)
        return batch


def episodes_of(batch, log_probability=None):
    """Each unbroken run of steps, as RLlib holds it."""
    is_step = batch["is_step"]
    for slot in range(is_step.shape[1]):
        edges = np.flatnonzero(np.diff(is_step[:, slot], prepend=False)).reshape(-1, 2)
        for start, end in edges:
            own = {name: column[start:end, slot] for name, column in batch.items()}
            outputs = {"action_dist_inputs": list(own["distribution"])}
            if log_probability:
                outputs["action_logp"] = list(log_probability(own["distribution"], own["action"]))
            yield SingleAgentEpisode(
                observations=list(batch["observation"][start : end + 1, slot]),
                actions=list(own["action"][:, 0].astype(int)),
                rewards=list(own["reward"]),
                terminated=bool(own["terminated"][-1]),
                extra_model_outputs=outputs,
                len_lookback_buffer=0,
            ).to_numpy()


@pytest.mark.parametrize(("length", "limit"), [(3, 50), (50, 3)], ids=["terminated", "truncated"])
def test_both_samplers_lay_out_endings_resets_and_rollouts_alike(length, limit):
    def told(episodes):
        return [
            (np.ravel(e.get_observations()).tolist(), list(e.get_rewards()), e.is_terminated)
            for e in episodes
        ]

    keys = {
        "rl.env.id": "toys:Counter",
        "rl.env.config.length": length,
        "rl.env.max_episode_steps": limit,
        "rl.algorithm.num_envs_per_env_runner": 1,
        "rl.schedule.train_every_env_steps": 4,
        "rl.algorithm.minibatch_size": 4,
    }
    with running(keys) as run:
        ours = [told(episodes_of(collected(run)["policy"])) for _ in range(3)]
    compat.stay_on_loopback()
    gym.register(
        name := f"Counter{length}-v0", Counter, max_episode_steps=limit, kwargs={"length": length}
    )
    runner = SingleAgentEnvRunner(config=PPOConfig().environment(name))
    assert ours == [told(runner.sample(num_timesteps=4)) for _ in ours]
    assert ours[0] == [([0, 1, 2, 3], [1, 1, 1], length == 3), ([0, 1], [1], False)]


@pytest.mark.parametrize("is_fast", [True, False])
def test_an_update_moves_the_weights_as_rllibs_learner_does(is_fast):
    shared = {"gamma": 0.9, "lambda_": 0.8, "lr": 0.01, "num_epochs": 4, "minibatch_size": 60}
    shared |= {"clip_param": 0.02, "entropy_coeff": 0.05, "vf_loss_coeff": 0.5, "grad_clip": 0.5}
    shared |= {"vf_clip_param": 9, "use_kl_loss": True, "kl_target": 1e-6}
    keys = RAW | {f"rl.algorithm.{name}": value for name, value in shared.items()}
    keys |= {
        "rl.fast_path": is_fast,
        "rl.algorithm.separate_grad_clip": False,
        "rl.algorithm.num_envs_per_env_runner": 3,
        "rl.schedule.train_every_env_steps": 60,
        "rl.env.max_episode_steps": 13,
    }
    with running(keys) as run:
        batch, ours = collected(run)["policy"], run.policies.algorithms["policy"]
    model = {"fcnet_hiddens": [64, 64], "vf_share_layers": False}
    config = PPOConfig().training(**shared).rl_module(model_config=model)
    learner = config.build_learner(env=gym.make("CartPole-v1"))
    learner._learner_connector.append(StandardizeRealSteps())
    theirs = learner.module["default_policy"]
    theirs.load_state_dict(before := {n: x.clone() for n, x in ours.network.state_dict().items()})

    def log_probability(logits, actions):
        distribution = theirs.get_train_action_dist_cls().from_logits(torch.tensor(logits))
        return distribution.logp(torch.tensor(actions[:, 0])).numpy()

    learner.update(
        episodes=list(episodes_of(batch, log_probability)),
        num_epochs=4,
        timesteps={"num_env_steps_sampled_lifetime": 60},
    )
    ours.learn(batch, 60)
    for name, expected in theirs.named_parameters():
        assert not torch.allclose(expected, before[name], atol=1e-3)
        np.testing.assert_allclose(ours.network.state_dict()[name], expected.detach(), atol=2e-4)
    kl_coeff = learner.curr_kl_coeffs_per_module["default_policy"].item()
    assert ours.coefficients()["kl_coeff"].item() == pytest.approx(kl_coeff) == 0.3


@pytest.mark.parametrize("action", ["bounded", "multidiscrete", "mixed"])
def test_the_sampler_draws_from_rllibs_distribution(action):
    keys = {"rl.env.id": "toys:Spaces", "rl.env.config.action": action}
    with running(keys | {"rl.schedule.train_every_env_steps": 4000}) as run:
        algorithm = run.policies.algorithms["policy"]
        bias = algorithm.network.pi.net.mlp[-1].bias
        bias.data += torch.linspace(-1, 2, len(bias))
        rows = collected(run)["policy"].rows()
    logits, actions = (torch.tensor(rows[n][rows["is_step"]]) for n in ("distribution", "action"))
    distribution = algorithm.network.get_exploration_action_dist_cls().from_logits(logits)
    ours = distribution.logp(in_action_space(actions, algorithm.spaces.action))
    theirs = distribution.logp(distribution.sample())
    assert -ours.mean().item() == pytest.approx(distribution.entropy().mean().item(), abs=0.06)
    assert ours.std().item() == pytest.approx(theirs.std().item(), abs=0.1)


@pytest.mark.parametrize("clip_by", ["global_norm", "norm", "value"])
def test_the_flat_adam_steps_as_torchs_does_after_rllibs_clipping(clip_by):
    torch.manual_seed(0)
    theirs = {"a": torch.randn(3, 2), "b": torch.randn(4)}
    ours = {name: x.clone() for name, x in theirs.items()}
    adam = torch.optim.Adam(theirs.values(), lr=0.1, eps=1e-7)
    flat = FlatAdam([ours], 1e-7, 1.0, clip_by, skips_nan=False)
    for size in (0.1, 5, 0.2, 1):
        gradients = flat.named(torch.randn(10) * size)
        flat.gradient.copy_(torch.cat([x.ravel() for x in gradients.values()]))
        flat.step(0.1)
        clip_gradients(gradients, grad_clip=1.0, grad_clip_by=clip_by)
        for name, parameter in theirs.items():
            parameter.grad = gradients[name]
        adam.step()
    torch.testing.assert_close(ours, theirs)
