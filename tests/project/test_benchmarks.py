"""The sweep leaves nothing out, and both of its sides compute the same. Nothing here is timed."""

import re
import sys

import numpy as np
import pytest
from places import ROOT

import eager

sys.path.insert(0, str(ROOT))
from benchmarks import sweep, table

# These take or give no array, or are transforms.
NO_OPERATIONS = """broadcast_shapes can_cast checkpoint cond custom_jvp custom_vjp debug_nans default_device devices
elementwise_grad finfo flatten fori_loop from_dlpack fuse get_num_threads grad gradients hessian hvp iinfo
is_grad_enabled isdtype jacfwd jacobian jacrev jit jvp load result_type save scan set_num_threads sparse_hessian
sparse_jacobian stop_gradient switch synchronize tree_map value_and_grad vjp vmap while_loop"""


@pytest.mark.parametrize("module", [eager, eager.linalg, eager.fft, eager.special], ids=lambda each: each.__name__)
def test_every_public_array_function_has_an_entry(module):
    timed = {name for entry in table.ENTRIES for name in re.findall(r"\.(\w+)\(", entry.code)}
    functions = {name for name in module.__all__ if callable(x := getattr(module, name)) and not isinstance(x, type)}
    assert functions and functions - timed <= set(NO_OPERATIONS.split())


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="the peer lacks some of the functions")
def test_every_entry_agrees_with_numpy_in_every_layout():
    with np.errstate(all="ignore"):
        checked = [sweep.prepare(entry, "8", layout) for entry in table.ENTRIES for layout in entry.layouts]
    assert len(checked) > 900
