"""Networks, in MindSpore's style."""

from eager._core.exports import publish
from eager._core.parameter import ParameterTuple as ParameterTuple
from eager.nn import activations, cell, containers, exchange, initializers, layers, losses
from eager.nn.activations import *
from eager.nn.cell import *
from eager.nn.containers import *
from eager.nn.exchange import *
from eager.nn.initializers import *
from eager.nn.layers import *
from eager.nn.losses import *

__all__: list[str] = []
__all__ += activations.__all__
__all__ += cell.__all__
__all__ += containers.__all__
__all__ += exchange.__all__
__all__ += initializers.__all__
__all__ += layers.__all__
__all__ += losses.__all__
__all__ += ["ParameterTuple"]
__dir__ = publish(globals())
