"""The settings that every algorithm has. With each one's own, they make the settings page."""

from typing import Annotated, Any, Literal

from pydantic import Field

from rl_entry.config.facts import Section, section, setting
from rl_entry.config.value_types import (
    Auto,
    CallbackList,
    Column,
    Columns,
    Convolution,
    Count,
    Fraction,
    Importable,
    Keys,
    MetricName,
    Number,
    Numbers,
    Opponent,
    PolicyId,
    Positive,
    Text,
    Whole,
    Wrapper,
    one_of,
)

Activation = Annotated[str, one_of("tanh", "relu", "elu", "silu", "swish", "linear")]
Widths = list[Annotated[Count, Field(le=16_384)]]


class Env(Section):
    id: Text | None = setting(
        None, "A Gymnasium id, `module:Id` or `module:callable`", evaluates=True, rllib="env"
    )
    config: dict[str, Any] = setting(
        {},
        "The environment's own arguments",
        of_the_environment=True,
        evaluates=True,
        rllib="env_config",
    )
    options: dict[str, Any] = setting(
        {},
        "Passed to `reset(options=...)`, by name: a value, `{low, high}` or `{choices}` drawn for "
        "each episode, or `{from, to}` [moved over the budget](curricula.md)",
        of_the_environment=True,
        evaluates=True,
    )
    wrappers: Annotated[list[Wrapper], Field(max_length=50)] = setting(
        [],
        "Each `module:callable` or `{module:callable: {arguments}}`, applied in order",
        of_the_environment=True,
        evaluates=True,
    )
    max_episode_steps: Count | None = setting(
        None,
        "Episode limit in simulator steps; `None` keeps the environment's own",
        of_the_environment=True,
        evaluates=True,
    )
    action_repeat: Count = setting(1, "Simulator steps for each decision in training")
    action_mask: Annotated[Text, one_of("auto", "none", or_text=True)] = setting(
        "auto",
        "`auto` takes the observation's `action_mask`, else that of `info`, else the method "
        "`action_masks()`, else [what else is a mask](environment-api.md#action-masks). Or another "
        "key of the observation or of `info`, or `none`",
        evaluates=True,
    )
    frame_stack: Annotated[Count, Field(le=256)] = setting(
        1, "The policy sees this many latest observations", shapes_network=True
    )
    pictures: Annotated[str, one_of("auto", "channels_first", "channels_last", "raw")] = setting(
        "auto",
        "How a [picture](networks.md#pictures) is read: `auto`, `channels_first` or "
        "`channels_last`. `raw` takes it as any other Box",
        shapes_network=True,
    )
    float_pictures: bool = setting(
        True,
        "Under `env.pictures`, a Box of floats may be a picture too",
        shapes_network=True,
    )
    normalize_pictures: bool = setting(
        True,
        "Under `env.normalize_observations`, take each pixel's running mean from a picture, so "
        "that convolutions see what moves, and not the background",
        shapes_network=True,
    )
    unbounded_from: Positive = setting(
        1e9,
        "An action's bound of this size or more means no limit, if its range reaches zero",
        shapes_network=True,
    )
    reward_scale: Positive = setting(1.0, "Multiplies rewards for learning only")
    normalize_rewards: bool = setting(
        False,
        "For learning only, first divide rewards by the running standard deviation of the "
        "discounted return",
    )
    observation_offset: Numbers = setting(
        [0.0],
        "Subtracted from the flattened observation: one number, or one for each value",
        shapes_network=True,
    )
    observation_scale: Numbers = setting(
        [1.0], "Multiplies the observation after the offset", shapes_network=True
    )
    normalize_observations: bool = setting(
        False,
        "Then standardise by the running mean and standard deviation, clipped at 10",
        shapes_network=True,
        rllib="observation_filter",
    )
    adapt_normalizers: bool = setting(
        True,
        "The model does the work of a `NormalizeObservation` "
        "[wrapper](environment-api.md#wrappers), and `NormalizeReward` acts on learning. `false` "
        "leaves the first in the environment, and skips the second",
    )
    info_metrics: dict[MetricName, Annotated[str, one_of("last", "sum", "mean", "min", "max")]] = (
        setting(
            {},
            "For each key of `info`: its `last`, `sum`, `mean`, `min` or `max` over an episode",
            may_change_on_restart=True,
            of_the_environment=True,
            evaluates=True,
        )
    )


class Data(Section):
    path: Text | None = setting(
        None,
        "A [log](logs.md): a file or folder of CSV, Parquet or JSON Lines. `None` is the channel "
        "`data`",
        may_change_on_restart=True,
        of_the_run=True,
    )
    observation: Columns | None = setting(None, "The columns that a decision may depend on")
    action: Columns | None = setting(None, "The column of the decision, or a list of columns")
    reward: Column | None = setting(None, "The column of what the decision earned")
    probability: Column | None = setting(
        None, "The column of how likely the logging policy was to take that action"
    )
    episode: Column | None = setting(
        None, "The column that tells episodes apart. Without one, each row stands alone"
    )
    order: Column | None = setting(
        None, "The column that orders an episode's rows. Without one, the file's order holds"
    )
    terminated: Column | None = setting(
        None, "The column that marks an episode's true end, as opposed to a time limit"
    )
    group: Column | None = setting(
        None, "The column, such as a customer, whose rows stay on one side of the split"
    )

    @property
    def columns(self) -> dict[str, Any]:
        """The settings that name columns, as far as they are given."""
        return self.model_dump(exclude={"path"}, exclude_none=True)

    @property
    def is_given(self) -> bool:
        return any(value is not None for _, value in self)


class AlgorithmSection(Section):
    name: str = setting("PPO", "The algorithm", shapes_network=True)
    gamma: Fraction = setting(0.99, "Discount for each decision")
    lr: Positive = setting(
        3e-4, "Adam's learning rate, for all that is learned", rllib="actor_lr critic_lr alpha_lr"
    )
    lr_decay: Annotated[str, one_of("none", "linear")] = setting(
        "none", "`none`, or `linear` to 0 over the budget", rllib="lr_schedule"
    )
    minibatch_size: Count = setting(
        256, "Rows in one gradient step", smoke=64, rllib="sgd_minibatch_size"
    )
    grad_clip: Positive | None = setting(None, "Largest global norm of a gradient")
    num_envs_per_env_runner: Annotated[Count, Field(le=4096)] = setting(
        1,
        "Copies of the environment that each runner steps together. With `auto` runners, the "
        "copies in all",
        smoke=2,
    )
    sample_timeout_s: Annotated[Positive, Field(le=1e7)] = setting(
        600.0,
        "The longest that a rollout, an evaluation episode or other code of yours may take",
        may_change_on_restart=True,
        evaluates=True,
    )
    max_num_env_runner_restarts: Auto | Whole = setting(
        "auto",
        "Crashes of an environment that one run of the job survives; `auto` is 3, and one more for "
        "every 20 episodes",
        may_change_on_restart=True,
        rllib="restart_failed_env_runners restart_failed_sub_environments "
        "ignore_env_runner_failures",
    )


class ModelSection(Section):
    fcnet_hiddens: Annotated[Widths, Field(min_length=1, max_length=64)] = setting(
        [64, 64], "Widths of the hidden layers", rllib="hiddens"
    )
    fcnet_activation: Activation = setting(
        "tanh", "`tanh`, `relu`, `elu`, `silu` (or `swish`) or `linear`; follows every hidden layer"
    )
    conv_filters: Annotated[list[Convolution], Field(min_length=1, max_length=64)] | None = setting(
        None,
        "`[channels, kernel, stride]` for each convolution over a picture, and optionally `same` "
        "or `valid`. A kernel or stride may be `[height, width]`. The hidden layers follow them",
    )
    encoder: Importable | None = setting(
        None, "`module:Class`: your own torch module, which the hidden layers follow"
    )
    encoder_config: dict[str, Any] = setting({}, "The encoder's arguments, after the space")
    use_lstm: bool = setting(False, "Remember the episode so far, in an LSTM")
    lstm_cell_size: Annotated[Count, Field(le=4096)] = setting(64, "Width of the LSTM")
    max_seq_len: Annotated[Count, Field(le=10_000)] = setting(
        20, "Steps of an episode that a gradient flows back through", shapes_network=False
    )
    lstm_use_prev_action: bool = setting(False, "The LSTM also sees the last action")
    lstm_use_prev_reward: bool = setting(
        False,
        "The LSTM also sees the [last reward](networks.md#the-last-action-and-reward), which "
        "callers then pass",
    )
    critic_only: Keys = setting(
        [],
        "Keys of a Dict observation that [only critics see](critics.md). The export does not take "
        "them",
        shapes_network=False,
        of_the_environment=True,
    )


class Schedule(Section):
    train_every_env_steps: Count = setting(
        2048,
        "Env steps collected in one rollout",
        smoke=256,
        rllib="train_batch_size train_batch_size_per_learner rollout_fragment_length",
    )
    train_every_episodes: Annotated[Count, Field(le=100_000)] | None = setting(
        None, "PPO: a rollout is this many complete episodes instead"
    )
    iteration_env_steps: Count = setting(
        1000,
        "With replay: env steps between the points at which a job logs and can save. A slow "
        "environment gets fewer",
        may_change_on_restart=True,
        smoke=128,
    )
    target_sync_env_steps: Count | None = setting(
        None,
        "Period of the target networks, where there are any; `None` is every rollout",
        rllib="target_network_update_freq",
    )
    evaluate_every_env_steps: Count = setting(
        20_480,
        "Period of evaluation",
        may_change_on_restart=True,
        smoke=256,
        rllib="evaluation_interval",
    )
    evaluate_every_episodes: Count | None = setting(
        None, "Period of evaluation in training episodes instead", may_change_on_restart=True
    )


class Evaluation(Section):
    episodes: Whole = setting(
        10,
        "Episodes in each periodic evaluation; 0 turns it off",
        smoke=1,
        rllib="evaluation_duration evaluation_duration_unit",
    )
    max_share: Positive | None = setting(
        None,
        "Periodic evaluations are skipped to keep their steps within this share of training's. "
        "`None` is no limit, or 0.25 on a [slow simulator](evaluation.md#slow-simulators)",
    )
    final_episodes: Count = setting(
        20, "Episodes that score the exported model", smoke=2, evaluates=True, final_only=True
    )
    final_env_steps: Count | None = setting(
        None,
        "Score it on complete episodes until this many env steps are taken instead",
        evaluates=True,
        final_only=True,
    )
    action_repeat: Count | None = setting(
        None,
        "Simulator steps for each decision of the export; `None` follows `env.action_repeat`",
        evaluates=True,
    )
    env_config: dict[str, Any] = setting(
        {},
        "Merged over `env.config` for every evaluation",
        of_the_environment=True,
        evaluates=True,
    )
    options: dict[str, Any] = setting(
        {},
        "By name, in place of `env.options` for every evaluation. The others are training's, with "
        "each schedule at its end",
        of_the_environment=True,
        evaluates=True,
    )
    rewards: Annotated[str, one_of("own", "wrapped")] | Whole = setting(
        "own",
        "[What is scored](environment-api.md#what-is-scored): the environment's `own` rewards, the "
        "`wrapped` ones of the outermost wrapper, or those after this many of `env.wrappers`",
        of_the_environment=True,
        evaluates=True,
    )
    env_arguments: dict[str, Any] | None = setting(
        None,
        "Takes the place of `env.config` for every evaluation. A search sets it for its trials",
        of_the_environment=True,
    )
    wrappers: Annotated[list[Wrapper], Field(max_length=50)] | None = setting(
        None,
        "Takes the place of `env.wrappers` for every evaluation. A search sets it for its trials",
        of_the_environment=True,
    )
    baselines: dict[MetricName, Importable] = setting(
        {},
        "By name: a [rule](scores.md#baselines), as `module:function` or `module:Class`. `random` "
        "is always scored",
        of_the_environment=True,
        evaluates=True,
        final_only=True,
    )
    baseline_seconds: Positive | None = setting(
        None,
        "Time for each baseline's episodes. With `None` it plays them all",
        evaluates=True,
        final_only=True,
    )
    opponent: Opponent | None = setting(
        None,
        "Who plays the other seats of a game: `self`, `random` or `module:function`. `None` is "
        "`random` where the returns add up to a constant, and otherwise `self`",
        of_the_environment=True,
        evaluates=True,
    )


class Imitation(Section):
    rule: Importable | Annotated[str, one_of("model")] | None = setting(
        None,
        "`module:function` or `module:Class`: the policy [starts as its copy](from-a-rule.md), "
        "and it becomes a baseline. `model` is a starting model that learned from a log",
    )
    env_steps: Auto | Count = setting(
        "auto",
        "The env steps of the budget that go into copying; `auto` is a quarter, up to 20,480",
    )
    noise: Positive | None = setting(
        1.0,
        "Multiplies how much the copy explores at first. `None` leaves a Box's noise to the "
        "algorithm",
    )


class Stop(Section):
    env_steps: Count | None = setting(None, "Decisions made in training")
    episodes: Count | None = setting(None, "Training episodes finished")
    iterations: Count | None = setting(None, "Iterations finished", smoke=2)
    seconds: Positive | None = setting(None, "Time spent training, over all restarts", smoke=15.0)
    return_mean: Number | None = setting(
        None, "Mean training return, summed over agents. Needs another bound beside it"
    )


class Resources(Section):
    env_runners: Auto | Whole = setting(
        "auto",
        "Runners that share the environments. A number above 0 starts Ray for them",
        rllib="num_env_runners num_workers",
    )
    gpus: Auto | Whole = setting(
        "auto",
        "GPUs for the learner, which uses at most one",
        rllib="num_gpus num_gpus_per_learner num_learners",
    )
    simulators: Auto | Count = setting(
        "auto",
        "The most copies of the environment that are alive at once on a host, evaluation's "
        "included; `auto` is what memory allows",
        evaluates=True,
    )
    server_address: Text | None = setting(None, "Run on this existing Ray cluster")
    host_wait_seconds: Positive = setting(
        900.0, "How long a job waits for its other hosts, or for room on an existing cluster"
    )


class Agents(Section):
    count: Annotated[Count, Field(le=1000)] | None = setting(
        None, "Play this many copies of a single-agent environment as agents `0`, `1`, ..."
    )
    policies: Annotated[str, one_of("separate", "shared")] | dict[str, PolicyId] = setting(
        "separate",
        "`separate`, `shared`, or a map from agent id to policy id",
        rllib="policies policy_mapping_fn",
    )
    central_critic: bool = setting(
        False,
        "[Critics also see](critics.md#teams) the environment's `state()`, or else every agent's "
        "observation",
    )


class Checkpoint(Section):
    every_seconds: Positive | None = setting(60.0, "Save after an iteration once this has passed")
    every_iterations: Count | None = setting(None, "Save after this many iterations too")
    keep: Count = setting(3, "Newest checkpoints kept; at least 2 are")


class Export(Section):
    select: Annotated[str, one_of("best", "last")] = setting(
        "best", "`best` by periodic evaluation, or `last`"
    )
    actions: Annotated[str, one_of("auto", "fixed", "drawn")] = setting(
        "auto",
        "The export's actions: `fixed` (the most likely), `drawn` as in training, or `auto`, "
        "which is drawn only where that is [clearly better](evaluation.md#fixed-or-drawn-actions)",
    )


class Search(Section):
    trials: Annotated[Whole, Field(le=100_000)] = setting(
        0, "Trials to run; 0 is a single job", may_change_on_restart=True, smoke=2
    )
    space: dict[str, Any] = setting({}, "What to search, by alias or path")
    define: Importable | None = setting(None, "`module:function` that takes an Optuna trial")
    objective: Importable | None = setting(None, "`module:function` to run in place of training")
    metric: Text = setting("evaluation_return_mean", "What trials are ranked by")
    mode: Annotated[str, one_of("max", "min")] = setting("max", "`max` or `min`")
    max_concurrent: Auto | Count = setting(
        "auto", "Trials at once; `auto` is what fits, up to 4", may_change_on_restart=True
    )
    grace_iterations: Auto | Count = setting("auto", "Iterations before a trial can be pruned")
    reduction_factor: Annotated[Number, Field(gt=1)] = setting(
        3.0, "One trial in this many passes each of ASHA's rungs"
    )
    seconds: Positive | None = setting(
        None,
        "Time limit of all trials together, from the first one's start",
        may_change_on_restart=True,
    )


class Tracking(Section):
    mlflow_uri: Text | None = setting(
        None, "An MLflow server, a store, or the ARN of a SageMaker tracking server"
    )
    experiment: Text = setting("rl-entry", "The MLflow experiment that the run goes into")


class RllibSettings(Section):
    """Those of RLlib's other settings that act on a job of ours."""

    batch_mode: Annotated[str, one_of("truncate_episodes", "complete_episodes")] = (
        "truncate_episodes"
    )
    clip_rewards: bool | Positive | None = None
    explore: bool = True
    grad_clip_by: Annotated[str, one_of("global_norm", "norm", "value")] = "global_norm"
    log_level: Annotated[str, one_of("DEBUG", "INFO", "WARN", "ERROR")] | None = setting(
        None, "", may_change_on_restart=True
    )
    metrics_num_episodes_for_smoothing: Annotated[Count, Field(le=100_000)] = setting(
        100, "", may_change_on_restart=True
    )
    policies_to_train: Annotated[list[str], Field(min_length=1)] | None = None
    shuffle_batch_per_epoch: bool = True
    torch_skip_nan_gradients: bool = False
    use_critic: bool = True


class Settings(Section):
    seed: Annotated[Whole, Field(lt=2**63)] = setting(
        0,
        "Seeds training and evaluation. The plan records it",
        of_the_run=True,
        evaluates=True,
        rllib="seed",
    )
    repeats: Annotated[Count, Field(le=1000)] = setting(
        1,
        "Train this many seeds, counting up from `seed`, and export the best",
        may_change_on_restart=True,
        of_the_run=True,
        smoke=2,
    )
    env: Env = section(Env)
    data: Data = section(Data, evaluates=True)
    algorithm: AlgorithmSection = section(AlgorithmSection)
    model: ModelSection = section(ModelSection, shapes_network=True)
    schedule: Schedule = section(Schedule)
    evaluation: Evaluation = section(Evaluation, may_change_on_restart=True)
    imitation: Imitation = section(Imitation, of_the_run=True)
    stop: Stop = section(Stop, may_change_on_restart=True)
    resources: Resources = section(Resources, may_change_on_restart=True, of_the_run=True)
    agents: Agents = section(Agents, of_the_environment=True)
    checkpoint: Checkpoint = section(Checkpoint, may_change_on_restart=True, of_the_run=True)
    export: Export = section(Export, may_change_on_restart=True)
    constraints: dict[str, float | None] = setting(
        {},
        "`<key>.at_least` or `<key>.at_most`: a [bound](constraints.md) on the mean of one of "
        "`env.info_metrics`",
        of_the_environment=True,
        evaluates=True,
    )
    search: Search = section(Search, of_the_run=True)
    tracking: Tracking = section(
        Tracking, may_change_on_restart=True, of_the_run=True, evaluates=True
    )
    callbacks: CallbackList = setting(
        [],
        "Your [hooks](hooks.md): each `module:Class` or `{module:Class: {arguments}}`, a subclass "
        "of `rl_entry.Callback`",
        may_change_on_restart=True,
        of_the_run=True,
        evaluates=True,
    )
    rllib: dict[str, Any] = setting(
        {}, "Some of RLlib's [other settings](hyperparameters.md#rllibs-other-settings)"
    )
    fast_path: Annotated[str, one_of("auto", "true", "false")] = setting(
        "auto",
        "Use the accelerator: `auto`, `true` or `false`",
        may_change_on_restart=True,
        of_the_run=True,
    )
    smoke_test: bool = setting(False, "Shrink the job to under a minute", of_the_run=True)

    @property
    def most_simulators(self) -> int | Literal["auto"]:
        """`resources.simulators`. A job with one copy and no periodic evaluation means 1."""
        if isinstance(limit := self.resources.simulators, int):
            return limit
        has_one = self.algorithm.num_envs_per_env_runner == 1 and not self.evaluation.episodes
        return 1 if has_one and self.resources.env_runners in ("auto", 0) else "auto"

    @property
    def sees_rewards(self) -> bool:
        """Whether the scored rewards are among the policy's inputs."""
        return self.model.use_lstm and self.model.lstm_use_prev_reward

    @property
    def rllib_settings(self) -> RllibSettings:
        """Those keys of `rllib` that act, with their defaults."""
        known = {name: x for name, x in self.rllib.items() if name in RllibSettings.model_fields}
        return RllibSettings.model_construct(**known)
