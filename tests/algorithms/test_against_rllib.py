"""RLlib's own sampler, learner and optimiser, as the oracle for those that replace them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.algorithms.tqc import TQCConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.torch_utils import clip_gradients

from rl_entry.algorithms.optimizer import FlatAdam
from rl_entry.models.networks import in_action_space
from rl_entry.rllib import compat
from support.plans import DQN, collected, running
from toys import Counter

pytestmark = pytest.mark.slow

RAW = {"rl.env.normalize_observations": False, "rl.env.normalize_rewards": False}


class StandardizeRealSteps(ConnectorV2):
    """RLlib standardises advantages over its padding too. That is the one intended difference."""

    def __call__(self, *, batch, **_):
        columns = batch["default_policy"]
        real = columns["advantages"][columns["loss_mask"]]
        columns["advantages"] = (columns["advantages"] - real.mean()) / real.std(correction=0)
        return batch


def episodes_of(batch, log_probability=None, is_continuous=False):
    """Each unbroken run of steps, as RLlib holds it."""
    is_step = batch["is_step"]
    for slot in range(is_step.shape[1]):
        edges = np.flatnonzero(np.diff(is_step[:, slot], prepend=False)).reshape(-1, 2)
        for start, end in edges:
            steps = {name: column[start:end, slot] for name, column in batch.items()}
            actions = steps["action"] if is_continuous else steps["action"][:, 0].astype(int)
            outputs = {"action_dist_inputs": list(steps["distribution"])}
            if log_probability:
                outputs["action_logp"] = list(log_probability(steps["distribution"], actions))
            yield SingleAgentEpisode(
                observations=list(batch["observation"][start : end + 1, slot]),
                actions=list(actions),
                rewards=list(steps["reward"]),
                terminated=bool(steps["terminated"][-1]),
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
@pytest.mark.parametrize("noise", [None, "free", "from the state"])
def test_a_ppo_update_moves_the_weights_as_rllibs_learner_does(noise, is_fast):
    env_id = "Pendulum-v1" if noise else "CartPole-v1"
    shared = {"gamma": 0.9, "lambda_": 0.8, "lr": 0.01, "num_epochs": 4, "minibatch_size": 60}
    shared |= {"clip_param": 0.02, "entropy_coeff": 0.05, "vf_loss_coeff": 0.5, "grad_clip": 0.5}
    shared |= {"vf_clip_param": 9, "use_kl_loss": True, "kl_target": 1e-6}
    keys = RAW | {f"rl.algorithm.{name}": value for name, value in shared.items()}
    keys |= {
        "rl.env.id": env_id,
        "rl.model.free_log_std": noise == "free",
        "rl.fast_path": is_fast,
        "rl.algorithm.separate_grad_clip": False,
        "rl.algorithm.num_envs_per_env_runner": 3,
        "rl.schedule.train_every_env_steps": 60,
        "rl.env.max_episode_steps": 13,
    }
    if noise:  # Pendulum's errors of value would all be clipped, and the critic would not learn
        shared["vf_clip_param"] = keys["rl.algorithm.vf_clip_param"] = 900
    with running(keys) as run:
        batch, ours = collected(run)["policy"], run.policies.algorithms["policy"]
    model = {"fcnet_hiddens": [64, 64], "vf_share_layers": False, "free_log_std": noise == "free"}
    config = PPOConfig().training(**shared).rl_module(model_config=model)
    learner = config.build_learner(env=gym.make(env_id))
    learner._learner_connector.append(StandardizeRealSteps())
    theirs = learner.module["default_policy"]
    before = {name: tensor.clone() for name, tensor in ours.network.state_dict().items()}
    absent, unknown = theirs.load_state_dict(before, strict=False)
    assert set(absent) <= {"pi.log_std_clip_param_const"} and not unknown

    def log_probability(logits, actions):
        distribution = theirs.get_train_action_dist_cls().from_logits(torch.tensor(logits))
        return distribution.logp(torch.tensor(actions)).numpy()

    learner.update(
        episodes=list(episodes_of(batch, log_probability, is_continuous=bool(noise))),
        num_epochs=4,
        timesteps={"num_env_steps_sampled_lifetime": 60},
    )
    ours.learn(batch, 60)
    for name, expected in theirs.named_parameters():
        assert not torch.allclose(expected, before[name], atol=1e-3)
        np.testing.assert_allclose(ours.network.state_dict()[name], expected.detach(), atol=2e-4)
    kl_coeff = learner.curr_kl_coeffs_per_module["default_policy"].item()
    assert ours.coefficients()["kl_coeff"].item() == pytest.approx(kl_coeff) == 0.3


SOFT = {"initial_alpha": 0.5, "tau": 0.25}
OFF_POLICY = {
    "DQN": (DQNConfig, {"double_q": True, "dueling": True, "td_error_loss_fn": "huber", "tau": 1}),
    "DQN, plain": (
        DQNConfig,
        {"double_q": False, "dueling": False, "td_error_loss_fn": "mse", "tau": 0.25},
    ),
    "SAC": (SACConfig, SOFT | {"twin_q": True}),
    "SAC, one critic": (SACConfig, SOFT | {"twin_q": False, "target_entropy": -0.3}),
    "TQC": (
        TQCConfig,
        SOFT | {"n_critics": 3, "n_quantiles": 5, "top_quantiles_to_drop_per_net": 1},
    ),
}


def rllibs_learner_like(ours, config_class, settings):
    """RLlib's learner as it comes, with its own optimisers, and with our weights."""
    is_dqn, settings = config_class is DQNConfig, dict(settings)
    if not is_dqn:
        settings |= dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), settings.pop("lr"))
    model = {"fcnet_hiddens": [16], "head_fcnet_hiddens": [], "fusionnet_hiddens": [16]}
    model |= {f"{part}_activation": "relu" for part in ("fcnet", "head_fcnet", "fusionnet")}
    config = config_class().training(**settings, target_network_update_freq=1)
    env = gym.make("CartPole-v1" if is_dqn else "Pendulum-v1")
    if not is_dqn:  # our networks act between -1 and 1, whatever the environment's bounds
        env.action_space = gym.spaces.Box(-1, 1, (1,))
    learner = config.rl_module(model_config=model).build_learner(env=env)
    learner.module["default_policy"].load_state_dict(ours.network.state_dict())
    return learner


def keeping_results(function, results):
    """The function, which now also leaves a copy of each dict of tensors that it returns."""

    def kept(*arguments, **keywords):
        result = function(*arguments, **keywords)
        results.append({name: tensor.detach().clone() for name, tensor in result.items()})
        return result

    return kept


@pytest.mark.parametrize("is_fast", [True, False])
@pytest.mark.parametrize("name", OFF_POLICY)
def test_off_policy_updates_are_those_of_rllibs_learner(name, is_fast):
    config_class, settings = OFF_POLICY[name]
    settings = settings | {"gamma": 0.9, "lr": 0.01, "grad_clip": 0.5, "n_step": 3}
    keys = DQN | RAW | {f"rl.algorithm.{key}": value for key, value in settings.items()}
    keys |= {
        "rl.algorithm.name": name[:3],
        "rl.fast_path": is_fast,
        "rl.model.fcnet_activation": "relu",
        "rl.algorithm.num_steps_sampled_before_learning_starts": 64,
        "rl.schedule.train_every_env_steps": 32,
        "rl.schedule.target_sync_env_steps": 32,
    }
    if config_class is not DQNConfig:
        keys |= {"rl.env.id": "Pendulum-v1", "rl.algorithm.joint_critic": False}
    with running(keys) as run:
        first, *batches = (collected(run)["policy"] for _ in range(5))
        ours = run.policies.algorithms["policy"]
    ours.learn(first, 32)  # only fills the buffer
    learner = rllibs_learner_like(ours, config_class, settings)
    theirs, losses, gradients = learner.module["default_policy"], [], []
    learner.compute_losses = keeping_results(learner.compute_losses, losses)
    learner.compute_gradients = keeping_results(learner.compute_gradients, gradients)
    parameters = dict(theirs.named_parameters())
    if "initial_alpha" in settings:
        parameters["log_alpha"] = learner.curr_log_alpha["default_policy"]
    before = {name: tensor.detach().clone() for name, tensor in parameters.items()}
    our_gradients = ours.gradients

    def compared_gradients(minibatches):
        columns = SampleBatch({name: column[0] for name, column in minibatches.items()})
        with torch.random.fork_rng([]):  # both draw the same actions
            learner.update(
                batch=MultiAgentBatch({"default_policy": columns}, len(columns)),
                timesteps={"num_env_steps_sampled_lifetime": env_steps},
            )
        (loss,) = our_gradients(minibatches)
        assert loss.item() == pytest.approx(losses[-1]["default_policy"].item(), rel=1e-4)
        found = ours.optimizer.named(ours.optimizer.gradient)
        assert len(found) == len(gradients[-1])
        for name, gradient in found.items():
            expected = gradients[-1][learner.get_param_ref(parameters[name])]
            np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-4, err_msg=name)
        yield loss

    ours.gradients = compared_gradients
    for number, batch in enumerate(batches, start=2):
        ours.learn(batch, env_steps := 32 * number)
    assert len(losses) == 4 and any("target" in name for name in parameters)
    weights = ours.network.state_dict() | ours.coefficients()
    for name, expected in parameters.items():
        assert not torch.allclose(expected, before[name], atol=1e-4), name
        np.testing.assert_allclose(
            weights[name].detach(), expected.detach(), atol=2e-5, err_msg=name
        )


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
