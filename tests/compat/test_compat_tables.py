"""Every row of the faces' tables is called once. Other tests compare values; these find rows that cannot run."""

import importlib
import inspect
import runpy

import numpy as np
import pytest
from places import ROOT

import eager
from eager._core.trees import leaves
from eager.compat import mindspore as ms
from eager.compat import paddle
from eager.compat._imports import FACES, table_of
from eager.compat.mindspore import _methods, _numpy, _ops, _stateless

SQUARE = np.array([[0.9, 0.2], [0.2, 0.6]], "f")
# A call is tried with each of these for its tensors, until one suits it.
SAMPLES = [SQUARE, np.array([[1, 0], [1, 1]], "i"), SQUARE[0], np.array([1, 0], "i")]
SAMPLES += [np.resize(SQUARE, (2, 2, 2, 2)), np.resize(SQUARE, (2, 2, 2)), np.resize(SQUARE, (2,) * 5)]
ROWS, CELLS, PAIRS = np.array([1, 0], "i"), np.array([[1], [0]], "i"), ((1, 1), (1, 1))


def spread(table):
    return {name: value for names, value in table.items() for name in names.split()}


BY_NAME = spread(
    {
        "axis axes axis0 axis1 dim source start low minval offset begin_mask batch_dim lower upper seed": 0,
        "axis2 destination k n m depth steps chunks rep length high maxval seq_dim shift shifts repeats": 1,
        "stride strides kernel_size pad_dim_size num_samples upscale_factor downscale_factor block_size": 1,
        "out_channel num_segments output_size row col num num_rows num_classes num_or_sections stop end": 2,
        "indices_or_sections split_size_or_sections normalized_shape N M": 2,
        "shape size multiples repeat_times new_shape": (2, 2),
        "value fill_value alpha lr beta1 beta2 beta1_power beta2_power epsilon decay momentum learning_rate": 0.5,
        "thr threshold p maxnorm pad_num": 1.0,
        "dtype type": ms.float32,
        "input_perm perm": (1, 0),
        "paddings crops": PAIRS,
        "padding": (1, 1),
        "condition mask": SQUARE > 0.5,
        "indices index segment_ids seq_lengths lengths": ROWS,
    }
)
X, V, IMAGE = SAMPLES[0], SAMPLES[2], SAMPLES[4]


def as_face(make, x):
    return (
        type(x)(as_face(make, each) for each in x) if isinstance(x, list) else make(x) if type(x) is np.ndarray else x
    )


def succeeding(call, names, make, special):
    """The result of the first call that is accepted, and its arguments."""
    refusals = []
    for sample in SAMPLES:
        given = [special.get(name, BY_NAME.get(name, sample)) for name in names]
        try:
            return call(*as_face(make, given)), given
        except (TypeError, ValueError, IndexError) as error:
            refusals.append(error)
    raise refusals[0]


def check_kinds(found, kind):
    assert all(
        isinstance(each, (bool, int, float, str, np.dtype, type(None))) or type(each) is kind for each in leaves(found)
    )


def required(function):
    found = inspect.signature(function).parameters.values()
    return [each.name for each in found if each.default is each.empty and each.kind < each.VAR_POSITIONAL]


ONE, COMBINED = np.array(1, "f"), ("Add", "Sub", "Mul", "Div", "Max", "Min", "Update")
OPERATORS = spread(
    {
        " ".join(f"TensorScatter{each} ScatterNd{each}" for each in COMBINED) + " ScatterNd": {"indices": CELLS},
        "Stack Concat AddN ParallelConcat G.ConcatOffset": {"x": [X, X]},
        "Meshgrid": {"x": [V, V]},
        "meshgrid": {"*inputs": V},
        "einsum": {"equation": "ii", "*operands": X},
        "Einsum": {"equation": "ii", "operands": [X]},
        ".permute": {"*axes": (1, 0)},
        ".index_put IndexPut": {"indices": [ROWS]},
        ".index_add": {"source": X},
        "rot90": {"axis": (0, 1)},
        "Cross": dict.fromkeys("xy", np.ones(3, "f")),
        "clamp": {"min": 0.5},
        "clip_by_value": {"clip_value_min": 0.5},
        "Lerp": {"end": X},
        "LayerNorm": {"gamma": V, "beta": V},
        "G.LayerNormGrad": {"gamma": V, "mean": X[:, :1], "variance": X[:, :1]},
        "BatchNorm G.BatchNormGrad BiasAdd": dict.fromkeys(["scale", "bias", "mean", "variance"], V),
        "batch_norm": {"running_mean": V, "running_var": V},
        "G.MaxPoolGradWithArgmax": {"dy": X, "indices": SAMPLES[1]},
        "Conv2D": {"kernel_size": 2},
        "G.Conv2DBackpropFilter Conv2DBackpropInput": {"shape": IMAGE.shape, "dy": IMAGE[..., :1, :1]},
        "G.MirrorPadGrad": {"dy": np.ones((4, 4), "f"), "paddings": np.array(PAIRS)},
        "G.GatherDGrad": {"indices": SAMPLES[1]},
        "Slice G.SliceGrad StridedSlice G.StridedSliceGrad TensorCopySlices": (
            {"begin": (0, 0), "end": (2, 2), "strides": (1, 1), "value": X}
        ),
        "G.NLLLossGrad": {"dy": ONE, "target": ROWS, "weight": V, "total_weight": ONE},
        "G.BinaryCrossEntropyGrad G.KLDivLossGrad G.SoftMarginLossGrad G.TraceGrad": {"dy": ONE},
        "PReLU G.PReLUGrad": {"weight": V},
        "NLLLoss": {"target": ROWS, "labels": ROWS, "weight": V},
        "nll_loss SparseSoftmaxCrossEntropyWithLogits InTopK": {"target": ROWS, "y": ROWS},
        "interpolate Upsample": {"size": (3, 3)},
        "BatchToSpaceND SpaceToBatchND": {"block_shape": (1, 1)},
        "Padding": {"x": X[:, :1]},
        "PadV3": {"paddings": (1, 1)},
        "ScalarCast": {"x": ONE},
        "tensor_dot": {"axes": 1},
        "mv": {"y": V},
        "Adam AdamWeightDecay": {"m": X},
        "Assert": {"condition": True},
        "SplitV": {"size_splits": (1, -1), "split_dim": 0, "num_split": 2},
        "Range": {"limit": 3, "delta": 1},
        "group_norm": {"num_groups": 2},
    }
)
RANDOM = ("rand", "drop", "normal", "uniform", "shuffle", "bernoulli", "multinomial")


def operators():
    tables = {"": _ops.CLASSES | _ops.FUNCTIONS, "G.": _ops.GRADS, ".": _ops.METHODS}
    found = [(prefix + name, each) for prefix, table in tables.items() for name, each in table.items()]
    return dict({each.row: (name, each) for name, each in found[::-1] if hasattr(each, "row")}.values())


def check_operator(name, operator):
    row, special = operator.row, OPERATORS.get(name, {})
    inputs, attributes = (
        [each for each in names if each not in row.defaults or each in special]
        for names in (row.inputs, row.attributes)
    )
    gathered = [each for each in special if each.startswith("*")]

    def call(*given):
        if isinstance(operator, type):
            return operator(**dict(zip(attributes, given[len(inputs) :], strict=True)))(*given[: len(inputs)])
        return operator(*given) if gathered else operator(**dict(zip(inputs + attributes, given, strict=True)))

    found, given = succeeding(call, inputs + attributes + gathered, ms.Tensor, special)
    check_kinds(found, ms.Tensor)
    if not any(word in name.lower() for word in RANDOM):
        for pair in zip(leaves(ms.jit(call)(*as_face(ms.Tensor, given))), leaves(found), strict=True):
            if isinstance(pair[0], eager.Tensor):
                np.testing.assert_allclose(*[each.asnumpy() for each in pair], 1e-6, 1e-6, strict=True)


def check_all(check, table):
    assert table
    failures = {}
    for name, each in table.items():
        try:
            check(name, each)
        except Exception as error:
            failures[name] = repr(error)
    assert not failures, "\n".join(map(str, failures.items()))


def test_every_mindspore_operator_runs_and_agrees_with_graph_mode():
    check_all(check_operator, operators())


def test_every_mindspore_layer_without_parameters_runs():
    def check(name, layer):
        row = layer._row
        inputs = required(row)
        found = inspect.signature(row).parameters.values()
        settings = [each.name for each in found if each.kind is each.KEYWORD_ONLY and each.default is each.empty]
        settings += ["size"] * (name == "Upsample")

        def call(*given):
            return layer(**dict(zip(settings, given[len(inputs) :], strict=True)))(*given[: len(inputs)])

        check_kinds(succeeding(call, inputs + settings, ms.Tensor, OPERATORS.get(name, {}))[0], ms.Tensor)

    check_all(
        check, {name: each for name, each in (_stateless.LAYERS | _stateless.LOSSES).items() if name != "LossBase"}
    )


NUMPYS = set(np.__all__) - {"empty", "empty_like", "array_str", "fix", "in1d", "trapz"}
NUMPY = spread(
    {
        "gcd lcm": (ROWS + 4, ROWS + 8),
        "apply_along_axis": (lambda row: row[::-1], 0, X),
        "apply_over_axes": (lambda x, axis: x.sum(axis), X, 0),
        "broadcast_to reshape": (X, (1, 2, 2)),
        "cross": (np.arange(3), np.ones(3, "f")),
        "dsplit vsplit": (IMAGE, 2),
        "expand_dims rollaxis": (X, 1),
        "matrix_power": (X, 2),
        "full": (2, 0.5),
        "indices ones zeros": ((2, 2),),
        "interp": (V, np.arange(2), V),
        "moveaxis swapaxes clip": (X, 0, 1),
        "piecewise": (V, [V > 0.5], [1, 2]),
        "polyder": (V,),
        "take_along_axis": (X, CELLS, 1),
        "ravel_multi_index": (SAMPLES[1], (2, 2)),
        "unravel_index": (ROWS, (2, 2)),
        "select": (X > 0.5, X),
        "promote_types": (ms.float16, ms.float32),
    }
)


def test_every_function_of_mindspore_numpy_agrees_with_numpy():
    def check(name, function):
        for given in [NUMPY[name]] if name in NUMPY else [(X,), (X, X), (V,), (V, V), (ROWS, ROWS), (ROWS,), (2,)]:
            try:
                found = function(*as_face(ms.Tensor, list(given)))
            except (TypeError, ValueError) as error:
                refusal = error
                continue
            check_kinds(found, ms.Tensor)
            if name in NUMPYS:
                with np.errstate(all="ignore"):
                    expected = getattr(np, name)(*given)
                for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
                    assert ours == theirs if isinstance(ours, np.dtype) else np.allclose(ours, theirs, 1e-5, 1e-6, True)
            return
        raise refusal

    check_all(check, {name: each for name, each in _numpy.NAMES.items() if callable(each)})


PADDLE = spread(
    {
        "einsum": {"equation": "ii", "operands": X},
        "slice": {"axes": [0], "starts": [0], "ends": [1]},
        "concat cat stack": {"x": [X, X]},
        "broadcast_tensors": {"input": [X, V]},
        "permute": {"dims": (1, 0)},
        "view": {"shape_or_dtype": [4]},
        "randint randint_like": {"low": 3},
        "local_response_norm": {"size": 3},
        "interpolate": {"size": 3},
        "batch_norm": {"running_mean": V, "running_var": V},
        "group_norm": {"num_groups": 2},
        "pad": {"pad": [1, 0]},
        "scaled_dot_product_attention": {"value": IMAGE},
        "nll_loss cross_entropy": {"label": ROWS},
    }
)


@pytest.mark.parametrize(
    "module", [paddle.tensor, paddle.linalg, paddle.nn.functional], ids=["tensor", "linalg", "functional"]
)
def test_every_paddle_function_runs(module):
    def check(name, function):
        special = PADDLE.get(name, {})
        names = list(dict.fromkeys([*required(function), *special]))
        found = succeeding(function, names, paddle.to_tensor, special)[0]
        check_kinds(found, paddle.base.framework.EagerParamBase if name == "create_parameter" else paddle.Tensor)

    check_all(check, {name: getattr(module, name) for name in module.__all__ if name != "seed"})


@pytest.mark.parametrize("face", FACES)
def test_every_import_path_has_names(face):
    assert table_of(face)
    for path, names in table_of(face).items():
        module = importlib.import_module(f"eager.compat.{face}.{path}".rstrip("."))
        assert names() and all(hasattr(module, name) for name in names()), path


def test_no_method_of_mindspores_tensor_is_defined_twice():
    names = [*_methods._ON_PLAIN, *_methods._AS_GIVEN, *_ops.METHODS]
    assert {name for name in names if names.count(name) > 1} == set()


def test_the_migration_page_lists_todays_names():
    script = runpy.run_path(str(ROOT / "docs/migration_tables.py"))
    page = script["PAGE"].read_text()
    assert "BatchRead BatchWrite" in page
    assert script["refreshed"](page) == page, "run `python docs/migration_tables.py`"
