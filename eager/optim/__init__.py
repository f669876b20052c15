"""Optimizers, learning-rate schedules and gradient clipping."""

from eager._core.exports import publish
from eager.optim import clipping, rules, schedules, steps
from eager.optim.clipping import *
from eager.optim.functional import Functional
from eager.optim.optimizer import Optimizer
from eager.optim.rules import *
from eager.optim.schedules import *
from eager.optim.steps import *

__all__ = ["Functional", "Optimizer"]
__all__ += clipping.__all__
__all__ += rules.__all__
__all__ += schedules.__all__
__all__ += steps.__all__
__dir__ = publish(globals())
