"""Branches and loops: recording their bodies, and what each transform makes of a node that holds Blocks."""

from eager._core.tape import Tape
from eager.ir.interpreter import RULES
from eager.transforms.batching import Batching
from eager.transforms.control import mapping, pullbacks, tangents
from eager.transforms.forward import Forward

RULES.update({Batching: mapping.follow, Forward: tangents.follow, Tape: pullbacks.follow})
