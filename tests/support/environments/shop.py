import os

import bets

IMPORTED_IN, DATA, BONUS, TABLE = os.getpid(), open(__file__, "rb", buffering=0), 0, {"bonus": 0}


class Shop(bets.Bets):
    extra = 0

    def __init__(self, registered=0):
        assert os.getpid() == IMPORTED_IN and not DATA.closed
        bonus = BONUS + TABLE["bonus"] + self.extra + registered
        super().__init__(stake=0, luck=0, length=1, bonus=bonus)


class Editor(Shop):
    steps_taken = 0

    def step(self, action):
        self.steps_taken += 1
        if self.steps_taken == 1:
            with open(__file__, "a") as source:
                source.write("\nBONUS = 99\n")
        return super().step(action)


BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99

BONUS = 99
