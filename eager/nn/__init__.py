"""Networks, in MindSpore's style."""

from eager._core.exports import publish
from eager._core.parameter import ParameterTuple as ParameterTuple
from eager.nn import (
    activations,
    attention,
    cell,
    containers,
    convolutions,
    exchange,
    initializers,
    layers,
    losses,
    normalization,
    recurrent,
)
from eager.nn.activations import *
from eager.nn.attention import *
from eager.nn.cell import *
from eager.nn.containers import *
from eager.nn.convolutions import *
from eager.nn.exchange import *
from eager.nn.initializers import *
from eager.nn.layers import *
from eager.nn.losses import *
from eager.nn.normalization import *
from eager.nn.recurrent import *

__all__: list[str] = []
__all__ += activations.__all__
__all__ += attention.__all__
__all__ += cell.__all__
__all__ += containers.__all__
__all__ += convolutions.__all__
__all__ += exchange.__all__
__all__ += initializers.__all__
__all__ += layers.__all__
__all__ += losses.__all__
__all__ += normalization.__all__
__all__ += recurrent.__all__
__all__ += ["ParameterTuple"]
__dir__ = publish(globals())
