"""RLlib's env runners, taking one Order a rollout and answering with a Harvest or a fault."""

import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.schedules.scheduler import Scheduler

from rl_entry.core.errors import JobFailure
from rl_entry.envs.faults import EnvironmentFault, time_limit
from rl_entry.envs.task import SOLE_POLICY, Task, naming
from rl_entry.rllib.cluster import restore_home
from rl_entry.rllib.learner import stop_switching_modes
from rl_entry.training.processes import prepare_process, seed_process
from rl_entry.training.station import Harvest, Order, Station


def module_id(task: Task, policy: str) -> str:
    return policy if task.is_multi_agent else DEFAULT_MODULE_ID


def agent_chunks(episodes: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each agent's stretch of each of RLlib's episodes, with its policy."""
    for episode in episodes:
        if not hasattr(episode, "agent_episodes"):
            yield SOLE_POLICY, episode
        else:
            chunks = (episode.agent_episodes[agent] for agent in episode.agent_ids)
            yield from ((chunk.module_id, chunk) for chunk in chunks if len(chunk))


class Collecting:
    """The part that all our runners share."""

    config: Any
    env: Any
    module: Any
    worker_index: int

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        settings, task = config.env_config["settings"], config.env_config["task"]
        if kwargs["worker_index"]:
            restore_home()
            prepare_process(settings.rllib.get("log_level"))
        super().__init__(config=config, **kwargs)  # type: ignore[call-arg]
        self.station = Station(settings, task, self.worker_index)
        self.parameters = {
            policy: dict(self.policy_module(policy).named_parameters()) for policy in task.spaces
        }
        for policy in task.spaces:
            stop_switching_modes(self.policy_module(policy))

    def policy_module(self, policy: str) -> Any:
        return self.module[policy] if self.station.task.is_multi_agent else self.module

    def collect(self, order: Order) -> Harvest | JobFailure:
        """A fault comes back as a value, because RLlib would log and drop an exception."""
        station = self.station
        steps = order.steps_per_env * station.settings.algorithm.num_envs_per_env_runner
        limit = time_limit(
            station.settings.algorithm.sample_timeout_s,
            f"collecting a rollout of {steps} steps (rl.algorithm.sample_timeout_s)",
            lambda: station.decisions / steps,
        )
        try:
            with naming(station.task.recipe), limit:
                if is_new := not station.simulations:
                    seed_process(*order.entropy, self.worker_index)
                    station.open(order.entropy)
                self._follow(order)
                return station.harvest(self.experience(steps, is_new=is_new))
        except JobFailure as failure:
            station.close()
            return failure
        except Exception:
            return JobFailure(f"a runner failed: {traceback.format_exc()}")

    def experience(self, steps: int, *, is_new: bool) -> Any:
        if is_new:
            self._steps_ahead = 0
            for adapter, simulation in zip(
                self.env.unwrapped.envs, self.station.simulations, strict=True
            ):
                adapter.unwrapped.station, adapter.unwrapped.simulation = self.station, simulation
        # RLlib may pass its count by a few steps. Asking for that many fewer keeps the total true.
        due, episodes = max(steps - self._steps_ahead, 1), []
        is_whole = self.config.batch_mode == "complete_episodes"
        try:
            while self.station.decisions < due:
                episodes += self.sample(  # type: ignore[attr-defined]
                    num_timesteps=None if is_whole else due, force_reset=is_new
                )
        except RuntimeError as error:
            raise (
                error.__cause__ if isinstance(error.__cause__, EnvironmentFault) else error
            ) from None
        self._steps_ahead += 0 if is_whole else self.station.decisions - steps
        self.get_metrics()  # type: ignore[attr-defined]  # only this makes RLlib drop old episodes
        return episodes

    def stop(self) -> None:
        self.station.close()

    @torch.no_grad()
    def _follow(self, order: Order) -> None:
        self.station.begin(order)
        for policy, parameters in self.parameters.items():
            for name, parameter in parameters.items():
                parameter.numpy(force=True)[...] = order.weights[policy][name]
            if order.epsilon is not None:
                self.policy_module(policy).epsilon_schedule = Scheduler(order.epsilon)


class SingleAgentRunner(Collecting, SingleAgentEnvRunner):
    pass


class MultiAgentRunner(Collecting, MultiAgentEnvRunner):
    pass
