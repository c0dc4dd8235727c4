"""Every setting: its type, range, default and meaning. docs/settings.md is made from this."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from rl_entry.config.value_types import (
    Auto,
    Count,
    Fraction,
    Importable,
    NonNegative,
    Number,
    Numbers,
    Positive,
    PositiveOrInfinite,
    Text,
    Whole,
    one_of,
)

PolicyId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
Activation = Annotated[str, one_of("tanh", "relu", "elu", "silu", "swish", "linear")]
LogStd = Annotated[Number, Field(ge=-20, le=5)]
Widths = list[Annotated[Count, Field(le=16_384)]]


def setting(default: Any, meaning: str) -> Any:
    return Field(default=default, description=meaning)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Env(Section):
    id: Text | None = setting(None, "A Gymnasium id, `module:Id` or `module:callable`")
    config: dict[str, Any] = setting({}, "The environment's own arguments")
    max_episode_steps: Count | None = setting(
        None, "Episode limit in simulator steps; `None` keeps the environment's own"
    )
    action_repeat: Count = setting(1, "Simulator steps for each decision in training")
    reward_scale: Positive = setting(1.0, "Multiplies rewards for learning only")
    observation_offset: Numbers = setting(
        [0.0], "Subtracted from the flattened observation: one number, or one for each value"
    )
    observation_scale: Numbers = setting([1.0], "Multiplies the observation after the offset")
    normalize_observations: bool = setting(
        False, "Then standardise by the running mean and deviation, clipped at 10"
    )


class Algorithm(Section):
    name: Annotated[str, one_of("PPO", "DQN", "SAC")] = setting("PPO", "`PPO`, `DQN` or `SAC`")
    gamma: Fraction = setting(0.99, "Discount for each decision")
    lr: Positive = setting(3e-4, "Adam's learning rate; in SAC, of all its optimisers")
    lr_decay: Annotated[str, one_of("none", "linear")] = setting(
        "none", "`none`, or `linear` to 0 over the budget"
    )
    minibatch_size: Count = setting(256, "Rows in one gradient step")
    grad_clip: Positive | None = setting(None, "Largest global norm of a gradient")
    num_envs_per_env_runner: Annotated[Count, Field(le=4096)] = setting(
        1, "Copies of the environment that each runner steps together"
    )
    sample_timeout_s: Annotated[Positive, Field(le=1e7)] = setting(
        600.0, "The job fails if one rollout's steps, or one evaluation episode, take longer"
    )
    max_num_env_runner_restarts: Whole = setting(
        3, "Crashes of a runner or an environment that one run of the job survives"
    )


class PPO(Algorithm):
    lambda_: Fraction = setting(0.95, "GAE's trade between bias and variance")
    num_epochs: Count = setting(10, "Passes over each rollout's steps")
    clip_param: Positive = setting(0.2, "How far the probability ratio may move from 1")
    entropy_coeff: NonNegative = setting(0.0, "Weight of the entropy bonus")
    vf_loss_coeff: NonNegative = setting(0.5, "Weight of the value loss")
    vf_clip_param: PositiveOrInfinite | None = setting(
        None, "Cap on a row's squared value error; `None` for no cap"
    )
    use_kl_loss: bool = setting(False, "Add an adaptive KL penalty")
    kl_coeff: NonNegative = setting(0.2, "First weight of the KL penalty")
    kl_target: Positive = setting(0.01, "The KL divergence that the weight adapts towards")


class ReplayBuffer(Section):
    capacity: Count = setting(100_000, "Transitions kept for each policy, sampled uniformly")


class OffPolicy(Algorithm):
    replay_buffer_config: ReplayBuffer = Field(default_factory=ReplayBuffer)
    num_steps_sampled_before_learning_starts: Whole = setting(
        1000, "Env steps collected before the first update"
    )
    updates_per_stage: Count = setting(1, "Gradient steps after each rollout")
    n_step: Count = setting(1, "Rewards summed before bootstrapping; fewer at a rollout's end")
    tau: Annotated[Fraction, Field(gt=0)] = setting(
        1.0, "How far each sync moves the target networks; 1 copies"
    )


class DQN(OffPolicy):
    double_q: bool = setting(True, "Choose the next action with the online network")
    dueling: bool = setting(True, "Separate heads for value and advantage")
    td_error_loss_fn: Annotated[str, one_of("huber", "mse")] = setting("huber", "`huber` or `mse`")
    epsilon_initial: Fraction = setting(1.0, "Share of random actions at the start")
    epsilon_final: Fraction = setting(0.05, "Share of random actions after the decay")
    epsilon_fraction: Annotated[Fraction, Field(gt=0)] = setting(
        0.2, "Part of the budget that the decay takes"
    )


class SAC(OffPolicy):
    twin_q: bool = setting(True, "Use the lower of two critics")
    initial_alpha: Positive = setting(1.0, "First weight of the entropy term")
    target_entropy: Auto | Number = setting(
        "auto", "The entropy that the weight adapts towards; `auto` is minus the action's size"
    )


class Model(Section):
    fcnet_hiddens: Annotated[Widths, Field(min_length=1, max_length=64)] = setting(
        [64, 64], "Widths of the hidden layers"
    )
    fcnet_activation: Activation = setting(
        "tanh", "`tanh`, `relu`, `elu`, `silu` (or `swish`) or `linear`; follows every hidden layer"
    )
    conv_filters: (
        Annotated[
            list[Annotated[list[Count], Field(min_length=3, max_length=3)]], Field(min_length=1)
        ]
        | None
    ) = setting(
        None,
        "`[channels, kernel, stride]` for each convolution over a `[height, width, channels]` "
        "or `[height, width]` Box. The hidden layers follow them",
    )


class PPOModel(Model):
    vf_share_layers: bool = setting(False, "Policy and value share their hidden layers")
    free_log_std: bool = setting(True, "Box actions: the noise does not depend on the observation")
    log_std_init: LogStd = setting(0.0, "Box actions: log of the noise's first deviation")
    log_std_final: LogStd | None = setting(
        None, "Box actions: move the log deviation here over the budget instead of learning it"
    )


class Schedule(Section):
    train_every_env_steps: Count = setting(2048, "Env steps collected in one rollout")
    target_sync_env_steps: Count | None = setting(
        None, "DQN and SAC: period of the target networks; `None` is every rollout, as in PPO"
    )
    evaluate_every_env_steps: Count = setting(20_480, "Period of evaluation")


class Evaluation(Section):
    episodes: Whole = setting(10, "Episodes in each periodic evaluation; 0 turns it off")
    final_episodes: Count = setting(20, "Episodes that score the exported model")
    action_repeat: Count | None = setting(
        None, "Simulator steps for each decision of the export; `None` follows `env.action_repeat`"
    )


class Stop(Section):
    env_steps: Count | None = setting(None, "Decisions made in training")
    episodes: Count | None = setting(None, "Training episodes finished")
    iterations: Count | None = setting(None, "Iterations finished")
    seconds: Positive | None = setting(None, "Time spent training, summed over restarts")
    return_mean: Number | None = setting(
        None, "Mean training return, summed over agents. Needs another bound beside it"
    )


class Resources(Section):
    env_runners: Auto | Whole = setting(
        "auto", "Processes that step environments; 0 steps them in the learner's process"
    )
    gpus: Auto | Whole = setting("auto", "GPUs for the learner, which uses at most one")
    server_address: Text | None = setting(None, "Run on this existing Ray cluster")
    host_wait_seconds: Positive = setting(
        900.0, "How long a job waits for its other hosts, or for room on an existing cluster"
    )


class Agents(Section):
    count: Annotated[Count, Field(le=1000)] | None = setting(
        None, "Play this many copies of a single-agent environment as agents `0`, `1`, ..."
    )
    policies: Annotated[str, one_of("separate", "shared")] | dict[str, PolicyId] = setting(
        "separate", "`separate`, `shared`, or a map from agent id to policy id"
    )


class Checkpoint(Section):
    every_seconds: Positive | None = setting(60.0, "Save after an iteration once this has passed")
    every_iterations: Count | None = setting(None, "Save after this many iterations too")
    keep: Count = setting(3, "Newest checkpoints kept; at least 2 are")


class Export(Section):
    select: Annotated[str, one_of("best", "last")] = setting(
        "best", "`best` by periodic evaluation, or `last`"
    )


class Search(Section):
    trials: Annotated[Whole, Field(le=100_000)] = setting(0, "Trials to run; 0 is a single job")
    space: dict[str, Any] = setting({}, "What to search, by alias or path")
    define: Importable | None = setting(None, "`module:function` that takes an Optuna trial")
    objective: Importable | None = setting(None, "`module:function` to run in place of training")
    metric: Text = setting("evaluation_return_mean", "What trials are ranked by")
    mode: Annotated[str, one_of("max", "min")] = setting("max", "`max` or `min`")
    max_concurrent: Auto | Count = setting("auto", "Trials at once; `auto` is what fits, up to 4")
    grace_iterations: Auto | Count = setting("auto", "Iterations before a trial can be cut")
    reduction_factor: Annotated[Number, Field(gt=1)] = setting(
        3.0, "One trial in this many passes each of ASHA's rungs"
    )
    seconds: Positive | None = setting(None, "Time limit of the whole search")


class Settings(Section):
    seed: Annotated[Whole, Field(lt=2**63)] = setting(0, "Drawn and recorded if it is not given")
    env: Env = Field(default_factory=Env)
    algorithm: Algorithm = Field(default_factory=Algorithm)
    model: Model = Field(default_factory=Model)
    schedule: Schedule = Field(default_factory=Schedule)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    stop: Stop = Field(default_factory=Stop)
    resources: Resources = Field(default_factory=Resources)
    agents: Agents = Field(default_factory=Agents)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    export: Export = Field(default_factory=Export)
    search: Search = Field(default_factory=Search)
    rllib: dict[str, Any] = setting({}, "Any other setting of RLlib's `AlgorithmConfig`")
    fast_path: Annotated[str, one_of("auto", "true", "false")] = setting(
        "auto", "PPO's tuned path: `auto`, `true` or `false`"
    )
    smoke_test: bool = setting(False, "Shrink the job to under a minute")


class PPOSettings(Settings):
    algorithm: PPO = Field(default_factory=PPO)
    model: PPOModel = Field(default_factory=PPOModel)


class DQNSettings(Settings):
    algorithm: DQN = Field(default_factory=DQN)


class SACSettings(Settings):
    algorithm: SAC = Field(default_factory=SAC)


SCHEMAS: dict[str, type[Settings]] = {"PPO": PPOSettings, "DQN": DQNSettings, "SAC": SACSettings}

# Where the default that is declared above only suits PPO.
OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "PPO": {},
    "DQN": {"schedule.train_every_env_steps": 4, "schedule.target_sync_env_steps": 500},
    "SAC": {"schedule.train_every_env_steps": 1, "algorithm.tau": 0.005},
}
