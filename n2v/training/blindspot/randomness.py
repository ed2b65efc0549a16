"""The separate streams of random numbers in a run, so that no part's draws depend on another's."""

from enum import IntEnum


class Stream(IntEnum):
    """Goes into a generator's seed. The numbers never change: a resumed run must draw what its first part would."""

    WEIGHTS = 0
    HELD_OUT = 1
    TRAINING = 2
    VALIDATION = 3
    STAND_INS = 4
    SIMULATION = 5
