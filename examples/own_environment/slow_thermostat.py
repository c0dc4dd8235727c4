"""The thermostat as a slow simulator: each step waits 10 ms, as for an answer from a server."""

import time

from thermostat import Thermostat


class SlowThermostat(Thermostat):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)
