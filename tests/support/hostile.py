"""Calls everything public with hostile arguments, and prints the faults as JSON. See test_hostile.py.

    python tests/support/hostile.py SEED CALLS [REGEX]

The calls run in forked children, and each is noted in shared memory first, so a crash or a hang names its call. They
write files into the working directory.

The calls depend only on the seed. A clock never interrupts one, and never decides alone that there is a fault: it ends
the child, and the next child starts that target again, either without the call or with much more time for it.
"""

import contextlib
import contextvars
import functools
import gc
import importlib
import inspect
import json
import mmap
import os
import pkgutil
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import hostile_arguments
import hostile_scenes
import numpy as np
import safetensors.numpy
from hostile_arguments import ARRAY_LIKES, ARRAYS, HOSTILE, ORDINARY, SHAPES, SIZES, guesses_for, numbers

import eager
import eager.numpy
from eager.numpy._dispatch import implementation
from eager.numpy._registry import IMPLEMENTATIONS

MODULES = "ops linalg fft special stats random nn optim testing distributed extend".split()
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
SECONDS = 10 if SANITIZED else 2  # of processor time for one call, so that a busy machine is not taken for a hang
PATIENCE = 15  # times as long, for a call that has run out of time once
HUGE = re.compile(r"(2|10)\*\*|Int\(|e308|inf")
GROWS = 99  # the exit status of a child whose call was filling the memory
SPARE_BYTES = 2**30
BUGS = (SystemError, AssertionError, NameError)
MIRRORED = ("xnp", "scipy_case")  # calls that hand their arguments on to NumPy or SciPy

# Calls that are not compared with NumPy.
UNCOMPARED = re.compile(
    r"""
    # The answer is arbitrary, or is documented to differ.
    empty | partition | random | unique_values | einsum_path | __reduce | \.strides | \.base | trim_zeros\)\([(\[]
    | linalg\.(eig(h|vals)?|svd|qr)\b | (floor_?div|divmod).*inf
    # NumPy's own integers overflow, which can even corrupt its memory.
    | np\.u?int\d+\( | (ddof=|correction=|polyfit|bincount|polynomial|norm.*ord=).*2\*\* | (diag|trace).*-2\*\*31
    # NumPy computes with arguments that its manual rules out, such as unsorted knots or a mask of numbers.
    | interp | polydiv | mean= | rcond= | where=(?!R\([^)]*\)\ >)
    # The argument does not mean one thing, or means another to NumPy.
    | Fickle | Vandal | Int\( | lying | two_faced | meddling | ArrayLike | Misshapen | blank | escaped | sharded
    | polynomial.*(nan|inf|Parameter|Sub|bytearray) | np\.matrix | np\.ma\. | arg(max|min).*view\(bool\)
    # NumPy's shape for such an operand is an accident.
    | flat.*True | array_split\)\(\[ | corrcoef\)\(R\(0 | nan_to_num.*\[1\] | polyint\)\(\d | tensorsolve\)\(R\(1\)
    # SciPy overflows, overwrites its operand, or gives uninitialised memory for an empty one.
    | ^scipy_case.*(e308 | np\.inf | "[iu]1" | 2\*\*63 | overwrite_ | R\([^)]*\b0\b | xp\.zeros | \[\])
    # It takes a number for a matrix or the reverse, or the problem has many solutions.
    | (sqrtm|lu_factor).*(R\(1?\)|sum\() | 'cond' | curve_fit | least_squares
    """,
    re.VERBOSE,
)
# Calls that are not made, since they would rightly not return.
ENDLESS = re.compile(
    rf"""
    check_grads.*order=(?![-012][,)])  # each order of derivative doubles the work
    | blank\(xnp | xnp\.random.*(meddling|endless|blank|{HUGE.pattern}) | zipf  # NumPy's own code crashes or spins
    | while_loop\((?!\(lambda\ x:[^,]*,\ \(lambda\ \*a:\ a\[-1\])  # but for the usual condition and body
    | (fori_loop|xp\.scan).*({HUGE.pattern}) | (flat_vjp|polynomial).*2\*\*40
    """,
    re.VERBOSE,
)


def targets():
    """The source text of everything public. An attribute of Tensor starts with a dot."""
    found = [f"xp.{name}" for name in eager.__all__ if callable(getattr(eager, name))]
    found = [name for name in found if evaluate(name) is not getattr(np, name[3:], None)]  # the scalar types
    for module in MODULES:
        found += [f"xp.{module}.{name}" for name in importlib.import_module(f"eager.{module}").__all__]
    inherited = {name for name in dir(object) if getattr(eager.Tensor, name) == getattr(object, name)}
    found += [f".{name}" for name in dir(eager.Tensor) if name not in inherited and re.match("__|[a-zA-Z]", name)]
    for function in (np.sum, np.linalg.inv, np.fft.fft):
        implementation(function)
    for module in ("np", "np.linalg", "np.fft"):
        members = vars(eval(module)).items()
        found += [f"via({module}.{name})" for name, f in sorted(members) if callable(f) and f in IMPLEMENTATIONS]
    found += [*numpy_targets(), *hostile_scenes.SCENES, *(f"scipy:{name}" for name in hostile_scenes.SCIPY_CASES)]
    return [name for name in found if not re.fullmatch(r"\.__(doc|init_subclass|subclasshook|\w+_priority)__", name)]


def numpy_targets():
    """What ``eager.numpy`` has beyond the functions that NumPy's protocol reaches. ``xnp`` is it, or NumPy."""
    found = ["xnp.r_.__getitem__", "xnp.c_.__getitem__", "xnp.add.__call__", "xnp.matmul.__call__"]
    found += [f"xnp.add.{name}" for name in ("reduce", "accumulate", "reduceat", "outer", "at")]
    for module in ("", ".fft", ".random", ".polynomial.polynomial", ".polynomial.chebyshev"):
        ours, theirs = (importlib.import_module(f"{each}{module}") for each in ("eager.numpy", "numpy"))
        for name in sorted(theirs.__all__):
            f = getattr(theirs, name)
            is_reached = not callable(f) or isinstance(f, np.ufunc) or f in IMPLEMENTATIONS
            if not is_reached and getattr(ours, name) is not f:
                found.append(f"xnp{module}.{name}")
    return found


def under_grad(f):
    def loss(one):
        found = f(one)
        return sum((x.real.sum() for x in found if x.dtype.kind in "fc"), one), found

    return eager.grad(loss, has_aux=True)(eager.ones(()))[1]


def under_vmap(f):
    return [x[1] for x in eager.vmap(f)(eager.ones(2))]


def under_jit(f):
    jitted = eager.jit(f)
    jitted(eager.ones(()))
    return jitted(eager.ones(()))


def under_backward(f):
    one = eager.Parameter(1.0)
    with eager.enable_grad():
        found = f(one)
        sum((x.real.sum() for x in found if x.dtype.kind in "fc"), one * 1).backward()
    return found


def under_loop(f):
    """With ``fast_math``, the loop becomes machine code at once."""
    looped = eager.jit(lambda ones: eager.scan(lambda _, one: (one, f(one)), ones[0], ones)[1], fast_math=True)
    return [x[1] for x in looped(eager.ones(2))]


TRANSFORMS = {
    "grad": under_grad,
    "jvp": lambda f: eager.jvp(f, (eager.ones(()),), (eager.ones(()),))[0],
    "vmap": under_vmap,
    "jit": under_jit,
    "fuse": lambda f: eager.fuse(f)(eager.ones(())),
    "backward": under_backward,
    "loop": under_loop,
}
WEIGHTS = [1, 1, 1, 1, 1, 1, 0.25]  # compiling takes as long as a hundred other calls


@functools.cache
def compiled(text):
    return compile(text, "<call>", "eval")


NAMES = vars(hostile_scenes) | vars(hostile_arguments)


def dispatched(function):
    """One of NumPy's functions, as it runs when there is a tensor among its arguments."""

    @functools.wraps(function)
    def call(*args, **kwargs):
        return eager.ones(0).__array_function__(function, (eager.Tensor,), args, kwargs)

    return call


def evaluate(text, xp=eager, one=None):
    """``one`` is a transform's argument, which the tensors of the call then depend on."""

    def make(data, dtype=None):
        x = xp.array(data, dtype)
        if one is not None:
            x = x * one.astype(x.dtype) if x.dtype.kind in "fc" else eager.where(one > 0, x, x)
        ARRAYS.append(x)
        return x

    ARRAYS.clear()
    NAMES.update(xp=xp, Array=eager.Tensor if xp is eager else np.ndarray, T=make)
    hostile_scenes.xp = xp
    NAMES.update(xnp=eager.numpy if xp is eager else np)
    NAMES.update(via=dispatched if xp is eager else lambda function: function)
    NAMES.update(R=lambda *shape, dtype=float: make(numbers(*shape, dtype=dtype)))
    return eval(compiled(text), NAMES)


def arrays_in(result, depth=3):
    if type(result) in (list, tuple) or hasattr(result, "_fields"):
        return [x for item in result[:8] for x in arrays_in(item, depth - 1)] if depth else []
    return [result] if isinstance(result, eager.Tensor | np.ndarray | np.number | np.bool | int | float) else []


def parameters(function):
    """The names of those to pass by position, and of those to pass by keyword."""
    try:
        found = inspect.signature(function).parameters.values()
    except (ValueError, TypeError):
        return None, []
    required = [p for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    rest = [p for p in found if p not in required and p.kind != p.VAR_KEYWORD]
    by_keyword = [p.name for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    positions = [p.name for p in required] + [f"*{p.name}" for p in rest if p.name not in by_keyword]
    return positions, by_keyword


class Campaign:
    """The calls of one target."""

    def __init__(self, seed, target, begin, report):
        """``begin`` notes the label of a call, and says whether to make it."""
        self.rng, self.guesses = random.Random(f"{seed} {target}"), guesses_for(target)
        self.begin, self.report = begin, report
        self.calls = self.worked = self.compared = 0

    def attempt(self, text, transform=None):
        """The call's result in a tuple, or None if it raised."""
        label = text if transform is None else f"{text} under {transform}"
        if ENDLESS.search(text) or not self.begin(label):
            return None
        self.calls += 1
        np.random.seed(0)
        try:
            if transform is None:
                result = evaluate(text)
                found = arrays_in(result)
                repr(result)
            else:
                result = found = TRANSFORMS[transform](
                    lambda one: [eager.asarray(x) for x in arrays_in(evaluate(text, one=one))]
                )
            found = [x.numpy() if isinstance(x, eager.Tensor) else np.asarray(x) for x in found]
        except Exception as error:
            is_verdict = isinstance(error, AssertionError) and text.startswith("xp.testing")
            if isinstance(error, BUGS) and not is_verdict and not self.is_theirs(text, type(error)):
                place = traceback.extract_tb(error.__traceback__)[-1]
                self.report(f"{label}: {error!r:.200} at {Path(place.filename).name}:{place.lineno}")
            return None
        self.worked += 1
        if found and not UNCOMPARED.search(text):
            self.compare(text, label, found)
        return (result,)

    def is_theirs(self, text, kind):
        """Whether NumPy or SciPy trips over the call by itself."""
        if not text.startswith(MIRRORED):
            return False
        if not self.begin(f"NumPy: {text}"):
            return True
        try:
            evaluate(text, np)
        except Exception as error:
            return isinstance(error, BUGS) or kind is SystemError  # SciPy's C calls back with an error pending
        return False

    def compare(self, text, label, found):
        if not self.begin(f"NumPy: {text}"):
            return
        try:
            expected = [np.asarray(x) for x in arrays_in(evaluate(text, np))]
        except Exception:
            return
        for x, y in zip(found, expected, strict=True) if len(found) == len(expected) else ():
            if x.dtype.kind in "biufc" and y.dtype.kind in "biufc":
                self.compared += 1
                if x.shape != y.shape or not (x.size == 0 or agree(x, y, text)):
                    self.report(f"{label}: gave {summary(x)} where NumPy gives {summary(y)}")

    def guess(self, name):
        return self.rng.choice(self.guesses[name] if name in self.guesses and self.rng.random() < 0.85 else ORDINARY)

    def ordinary(self, positions, keywords):
        """Arguments by position or keyword that may well work."""
        rng, arguments = self.rng, {}
        for name in ["x"] * rng.randrange(3) if positions is None else positions:
            for _ in range(rng.randrange(3) if name[0] == "*" else 1):
                arguments[len(arguments)] = name.lstrip("*")
        arguments |= {name: name for name in keywords if rng.random() < 0.5 / len(keywords)}
        return {key: (name, self.guess(name)) for key, name in arguments.items()}

    def spoiled(self, arguments, keywords):
        rng, arguments = self.rng, dict(arguments)
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            key = rng.choice([*arguments, *arguments, *keywords] or [0])
            name, before = arguments.get(key) or (key, self.guess(key))
            is_number = re.fullmatch(r"[-\d(), ]+", before) and rng.random() < 0.6
            hostile = rng.choice(rng.choice([SIZES, SIZES, SHAPES] if is_number else HOSTILE))
            # Operands that must match get past that check only if they are spoiled alike.
            alike = [other for other, (_, text) in arguments.items() if text == before and rng.random() < 0.3]
            arguments |= dict.fromkeys([key, *alike], (name, hostile))
        return arguments

    def run(self, target, calls, follow=True):
        """Finds calls that work and spoils them. Then turns on what they returned: a function, layer or generator."""
        is_method = target[0] == "."
        self.begin(target)
        if target.startswith("scipy:"):
            return self.run_case(target.removeprefix("scipy:"), int(calls / 40 + self.rng.random()))
        function = getattr(eager.Tensor, target[1:]) if is_method else evaluate(target)
        if not callable(function) and not hasattr(function, "__get__"):
            return self.run_members(target, function, calls * 4)
        positions, keywords = parameters(function) if callable(function) else (["self"], [])
        if is_method and positions is None:
            positions = ["self", "*x"]

        def source(arguments):
            texts = [text if isinstance(key, int) else f"{key}={text}" for key, (_, text) in ordered(arguments)]
            if not is_method:
                return f"{target}({', '.join(texts)})"
            if not callable(function):
                return f"Array{target}.__get__({texts[0]})"
            return f"Array{target}({', '.join(texts)})"

        working, products = [], []
        for tries in range(max(calls, 100 if follow else 8)):
            arguments = self.ordinary(positions, keywords)
            if outcome := self.attempt(source(arguments)):
                working.append(arguments)
                if is_product(outcome[0]):
                    products.append((source(arguments), outcome[0]))
            if working and tries >= calls // 8:
                break
        for _ in range(calls):
            base = self.rng.choice(working) if working else self.ordinary(positions, keywords)
            text = source(self.spoiled(base, keywords))
            transform = self.rng.choices(list(TRANSFORMS), WEIGHTS)[0] if self.rng.random() < 0.3 else None
            outcome, operand = self.attempt(text, transform), self.guess("x")
            if follow and outcome and is_product(outcome[0]):
                self.attempt(f"{text}({operand})")
        if follow and inspect.isclass(function) and function.__module__.startswith("eager"):
            self.run_members(f"blank({target})", function, calls // 2)
        for text, product in products[:1] if follow else []:
            self.run_members(text, product, calls * 2)
        return None

    def run_case(self, name, calls):
        """Spoils an array of one of SciPy's cases, or an option. Only under a transform does the call reach a rule."""
        rng, options = self.rng, hostile_scenes.options_of(name)
        for _ in range(calls):
            if options and rng.random() < 0.5:
                changes = f"{{}}, {{{rng.choice(options)!r}: {rng.choice(rng.choice([SIZES, *HOSTILE]))}}}"
            else:
                place = rng.randrange(len(hostile_scenes.SCIPY_CASES[name].args))
                changes = f"{{{place}: {rng.choice(ARRAY_LIKES)}}}, {{}}"
            self.attempt(f"scipy_case(T, {name!r}, {changes})", rng.choice(["grad", "jvp", "vmap", "jit", "backward"]))

    def run_members(self, text, instance, calls):
        names = [name for name in dir(instance) if name[0] != "_" or name in SPECIAL_METHODS]
        for name in [] if isinstance(instance, eager.Tensor | int | float | str) else names:
            outcome = self.attempt(f"{text}.{name}")
            if outcome and callable(outcome[0]) and not inspect.isclass(outcome[0]):
                self.run(f"{text}.{name}", max(calls // len(names), 2), follow=False)


SPECIAL_METHODS = ("__call__", "__getitem__", "__setitem__", "__setstate__")


def is_product(result):
    is_ours = str(type(result).__module__).startswith("eager") and not isinstance(result, eager.Tensor | tuple)
    return is_ours or inspect.isfunction(result)


def ordered(arguments):
    return sorted(arguments.items(), key=lambda item: item[0] if isinstance(item[0], int) else 99)


def agree(x, y, text):
    if x.dtype.kind in "biu" and y.dtype.kind in "biu":
        return np.array_equal(x, y)
    tolerance = 2e-2 if "f2" in text or np.float16 in (x.dtype, y.dtype) else 1e-4
    x, y = x.astype(complex), y.astype(complex)
    finite = np.isfinite(x) & np.isfinite(y)
    # Another order of summation changes whether an overflow gives inf or NaN, and sometimes whether there is one.
    if text.startswith("scipy_case"):  # whose tails may overflow where ours do not
        x = np.where(np.isinf(y), y, x)
    if "e308" not in text and not np.array_equal(np.isfinite(x), np.isfinite(y)):
        return False
    return np.allclose(x[finite], y[finite], rtol=tolerance, atol=tolerance * abs(y[finite]).max(initial=1e-4))


def summary(x):
    return f"{x.dtype}{list(x.shape)} {x.ravel()[:4].tolist()}"


def memory():
    """The bytes that this process has mapped, and those that are resident."""
    return [int(pages) * mmap.PAGESIZE for pages in Path("/proc/self/statm").read_text().split()[:2]]


def limit_memory():
    if not SANITIZED:  # which needs terabytes of addresses, and has limits of its own
        resource.setrlimit(resource.RLIMIT_AS, (memory()[0] + SPARE_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))


def start_clocks(call, seconds):
    sizes = []

    def leave_if_growing(*_):
        # A list of the 2**40 rows of an empty array would end in MemoryError, but much later.
        sizes.append(memory()[1])
        if sizes[-1] - sizes[0] > 2**24:
            os._exit(GROWS)

    signal.signal(signal.SIGVTALRM, leave_if_growing)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05 if HUGE.search(call) else 0, 0.05)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(int(60 + 10 * seconds))  # for a deadlock, which takes no processor time


def still_works():
    x = eager.arange(3.0)
    return repr(eager.grad(lambda x: (x * x).sum())(x)) == "Tensor([0., 2., 4.])"


def work(names, first, seed, calls, board, log, allowances):
    """``allowances`` has the seconds for each call that is not to have the usual time. One with 0 is left out."""

    def report(fault):
        print(json.dumps({"fault": fault}), file=log, flush=True)

    checkpoint = safetensors.numpy.save({"w": np.ones(3)})
    for number in range(first, len(names)):

        def begin(call, number=number):
            board.seek(0)
            board.write(f"{number} {call}\n".encode())
            start_clocks(call, allowances.get(call) or SECONDS)
            return allowances.get(call) != 0

        # No target depends on those before it, so it does not matter where a child starts.
        begin(names[number])
        limit_memory()
        eager.random.seed(0)
        if eager.get_num_threads() != 1:
            eager.set_num_threads(1)
        Path("file").write_bytes(checkpoint)
        campaign = Campaign(seed, names[number], begin, report)
        contextvars.copy_context().run(campaign.run, names[number], calls)  # which takes any mode with it
        if not still_works():
            report(f"{names[number]} left the library broken")
        counts = {name: getattr(campaign, name) for name in ("calls", "worked", "compared")}
        print(json.dumps({"target": names[number], **counts}), file=log, flush=True)


def in_child(function, *args):
    """The exit status of a forked process that makes this call."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        function(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def in_numpy(call):
    limit_memory()
    start_clocks(call, SECONDS / 4)
    with contextlib.suppress(Exception):
        repr(evaluate(call.partition(" under ")[0], np))


def import_everything():
    """A first import takes time and memory, which are not the call's. The faces and the devices have no targets."""
    for name in hostile_scenes.SCIPY_CASES:
        hostile_scenes.function_of(name, eager.scipy)
    for package in ("capture", "graph", "planning", "codegen", "backends.llvm", "formats", "transforms"):
        module = importlib.import_module(f"eager.{package}")
        for each in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
            importlib.import_module(each.name)
    under_loop(lambda one: [one])
    gc.freeze()


def main(seed, calls, pattern=""):
    warnings.simplefilter("ignore")
    eager.set_num_threads(1)
    names = [name for name in targets() if re.search(pattern, name)]
    import_everything()
    board, first, allowances = mmap.mmap(-1, 2**16), 0, {}
    with tempfile.TemporaryFile("a+", dir=".") as log:
        while status := in_child(work, names, first, seed, int(calls), board, log, allowances):
            number, _, call = board[: board.find(b"\n", 0)].decode().partition(" ")
            first, is_late = int(number), -status in (signal.SIGPROF, signal.SIGALRM)
            is_call, was_late = call != names[first], call in allowances
            # Some calls ask for years of work, such as 2**62 differences, or crash SciPy. Then NumPy's does not return.
            may_be_theirs = is_late or call.startswith(MIRRORED)
            is_excused = status == GROWS or call.startswith("NumPy: ")
            if is_call and (is_excused or (may_be_theirs and not was_late and in_child(in_numpy, call))):
                allowances[call] = 0
            elif is_late and not was_late:
                allowances[call] = SECONDS * PATIENCE
            else:
                how = "hung" if is_late else f"ended the process with status {status}"
                print(json.dumps({"fault": f"{call}: {how}"}), file=log, flush=True)
                first += 1
        log.seek(0)
        print(*dict.fromkeys(log), sep="", end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
