"""Optimizers, learning-rate schedules and gradient clipping."""

from eager.optim import clipping, rules, schedules
from eager.optim.clipping import *
from eager.optim.optimizer import Optimizer
from eager.optim.rules import *
from eager.optim.schedules import *

__all__ = ["Optimizer"]
__all__ += clipping.__all__
__all__ += rules.__all__
__all__ += schedules.__all__

for _name in __all__:
    globals()[_name].__module__ = __name__  # so that pickles name nothing private


def __dir__() -> list[str]:
    return __all__
