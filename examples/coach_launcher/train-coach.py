"""A launcher as it was written for Coach. Only the import has changed.

rl-entry train --program examples/coach_launcher/train-coach.py training_freq_env_steps=8192
"""

from rl_entry.legacy import SageMakerCoachPresetLauncher

ALGORITHM = "rl.agent_params.algorithm."
NETWORK = "rl.agent_params.network_wrappers.main."
PLAYING_STEPS = ALGORITHM + "num_consecutive_playing_steps:EnvironmentSteps"
TARGET_COPY = ALGORITHM + "num_steps_between_copying_online_weights_to_target:EnvironmentSteps"
EVALUATION_PERIOD = "rl.steps_between_evaluation_periods:EnvironmentSteps"

SHORT_NAMES = {
    "improve_steps": "rl.improve_steps:EnvironmentSteps",
    "evaluation_freq_env_steps": EVALUATION_PERIOD,
    "evaluation_episodes": "rl.evaluation_steps:EnvironmentEpisodes",
    "discount": ALGORITHM + "discount",
    "gae_lambda": ALGORITHM + "gae_lambda",
    "training_freq_env_steps": PLAYING_STEPS,
    "training_learning_rate": NETWORK + "learning_rate",
    "training_batch_size": NETWORK + "batch_size",
    "training_epochs": ALGORITHM + "optimization_epochs",
}


class MyLauncher(SageMakerCoachPresetLauncher):
    def default_preset_name(self):
        return "preset-mountaincarcontinuous-clippedppo"

    def map_hyperparameter(self, name, value):
        if name in SHORT_NAMES:
            self.apply_hyperparameter(SHORT_NAMES[name], value)
        else:
            super().map_hyperparameter(name, value)

    def get_config_args(self, parser):
        args = super().get_config_args(parser)
        values = self.hyperparameters.hp_dict
        values[TARGET_COPY] = values[EVALUATION_PERIOD] = int(values[PLAYING_STEPS])
        return args


if __name__ == "__main__":
    MyLauncher.train_main()
