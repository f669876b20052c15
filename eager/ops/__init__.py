"""Operations beyond NumPy's: in-place assignment, and the functions that networks are made of."""

from eager._core.exports import publish
from eager.ops import (
    activations,
    assignment,
    attention,
    convolution,
    directions,
    layers,
    losses,
    normalization,
    pooling,
    recurrent,
    resizing,
)
from eager.ops.activations import *
from eager.ops.assignment import *
from eager.ops.attention import *
from eager.ops.convolution import *
from eager.ops.directions import *
from eager.ops.layers import *
from eager.ops.losses import *
from eager.ops.normalization import *
from eager.ops.pooling import *
from eager.ops.recurrent import *
from eager.ops.resizing import *

__all__: list[str] = []
__all__ += activations.__all__
__all__ += assignment.__all__
__all__ += attention.__all__
__all__ += convolution.__all__
__all__ += directions.__all__
__all__ += layers.__all__
__all__ += losses.__all__
__all__ += normalization.__all__
__all__ += pooling.__all__
__all__ += recurrent.__all__
__all__ += resizing.__all__
__dir__ = publish(globals())
