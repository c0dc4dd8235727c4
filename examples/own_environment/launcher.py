"""A launcher with names of its own.

rl-entry train --program examples/own_environment/launcher.py target=19 width=32
"""

from rl_entry import Launcher


class ThermostatLauncher(Launcher):
    aliases = {"target": "env.config.target", "leak": "env.config.leak"}

    def default_preset_name(self):
        return "thermostat"

    def map_hyperparameter(self, name, value):
        if name == "width":
            self.apply_hyperparameter("model.fcnet_hiddens", [value, value])
        else:
            super().map_hyperparameter(name, value)


if __name__ == "__main__":
    ThermostatLauncher.train_main()
