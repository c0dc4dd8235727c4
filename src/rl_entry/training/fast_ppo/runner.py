"""Sample a Gymnasium environment straight into arrays, with no episode objects or connectors."""

from typing import Any

import numpy as np

from rl_entry.envs.layout import Array
from rl_entry.envs.task import SOLE_POLICY
from rl_entry.training.fast_ppo.distributions import distribution_for
from rl_entry.training.fast_ppo.network import Network
from rl_entry.training.fast_ppo.rollouts import Rollout
from rl_entry.training.runners import SingleAgentRunner


class FastRunner(SingleAgentRunner):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        activation = self.station.settings.model.fcnet_activation
        self._network = Network(self.parameters[SOLE_POLICY], activation)

    def experience(self, steps: int, *, is_new: bool) -> Rollout:
        station, simulations = self.station, self.station.simulations
        layout = station.task.spaces[SOLE_POLICY].action
        distribution, count = distribution_for(layout), len(simulations)
        if is_new:
            self._seen = station.features(SOLE_POLICY, [each.reset() for each in simulations])
        length = steps // count
        observations = np.empty((count, length, self._seen.shape[1]), np.float32)
        actions = np.empty((count, length, layout.width), np.float32)
        rewards: list[float] = []
        endings: dict[int, tuple[Array, bool]] = {}  # by row: the last observation, and if terminal

        for t, noise in enumerate(distribution.noise(layout, length, count)):
            observations[:, t] = self._seen
            chosen = distribution(*self._network.policy(self._seen.T), layout).sample(noise).T
            actions[:, t] = chosen
            raw = []
            for index, action in enumerate(layout.one_by_one(layout.for_environment(chosen))):
                simulation: Any = simulations[index]
                seen, reward, terminated, truncated = simulation.step(action)
                if terminated or truncated:
                    last = station.features(SOLE_POLICY, [seen])[0]
                    endings[index * length + t] = last, terminated
                    seen = simulation.reset()  # at once, so that no step is spent on it
                raw.append(seen)
                rewards.append(reward)
            self._seen = station.features(SOLE_POLICY, raw)

        for index in range(count):
            endings.setdefault((index + 1) * length - 1, (self._seen[index], False))
        by_env = station.learning_rewards(np.reshape(rewards, (length, count)).T)
        return _with_bootstrap_rows(
            observations.reshape(steps, -1), actions.reshape(steps, -1), by_env.ravel(), endings
        )


def _with_bootstrap_rows(
    observations: Array, actions: Array, rewards: Array, endings: dict[int, tuple[Array, bool]]
) -> Rollout:
    last_rows = np.array(sorted(endings))
    last_seen, is_terminal = zip(*(endings[row] for row in last_rows), strict=True)
    terminated, truncated = np.zeros((2, len(rewards)), bool)
    terminated[last_rows], truncated[last_rows] = is_terminal, np.logical_not(is_terminal)
    places = last_rows + 1
    return Rollout(
        observations=np.insert(observations, places, last_seen, axis=0),
        actions=np.insert(actions, places, actions[last_rows], axis=0),
        rewards=np.insert(rewards, places, 0).astype(np.float32),
        terminated=np.insert(terminated, places, False),
        truncated=np.insert(truncated, places, False),
        is_step=np.insert(np.ones(len(rewards), bool), places, False),
        distribution_inputs=np.empty((len(rewards) + len(places), 0), np.float32),
    )
