"""The operations that the sweep times: every public array function, and the operators, indexing and writes.

An entry is an expression, or a statement that writes ``w``. It runs with ``xp`` as ``eager`` and as NumPy, on the names
that ``operands`` makes. A test checks that no public function lacks one.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

import eager
from eager.primitives import elementwise

SIZES = {"8": (2, 4), "10,000": (100, 100), "4M": (2000, 2000)}
SQUARES = {"8": (3, 3), "10,000": (100, 100), "4M": (2500, 40, 40)}


@dataclass(frozen=True)
class Entry:
    code: str
    peer: str = ""  # the same in NumPy and SciPy, where they spell it otherwise
    factorizes: bool = False

    @property
    def writes(self) -> bool:
        return self.code.startswith("w") and "= " in self.code

    @property
    def names(self) -> tuple[str, ...]:
        return compile(self.code, "", "exec").co_names

    @property
    def layouts(self) -> dict[str, list[str]]:
        """For each layout, the operand that has it: the first is transposed, and the last is one row, stretched."""
        grids = [name for name in self.names if name in list("abwijpqzs")]
        others = {"transposed": grids[:1], "broadcast": [name for name in grids if name not in "ws"][-1:]}
        return {"contiguous": [], **{layout: chosen for layout, chosen in others.items() if chosen}}


def _each(text: str, **options: Any) -> list[Entry]:
    return [Entry(code.strip(), **options) for line in text.strip().splitlines() for code in line.split(";")]


def _elementwise(name: str) -> Entry:
    arity = getattr(eager, name).primitive.arity
    arguments = "i, j" if name.startswith("bitwise") else "p, q" if name.startswith("logical") else "a, b"
    return Entry(f"xp.{name}({'1 + a' if name == 'acosh' else arguments if arity == 2 else arguments[0]})")


_AXES = ("", "axis=0", "axis=1")
ENTRIES = [
    *map(_elementwise, elementwise.__all__),
    *(Entry(f"a {sign} b") for sign in "+ - * / // % ** < <= == != > >=".split()),
    *(Entry(f"i {sign} j") for sign in "+ * // % ** & | ^ << >>".split()),
    *(Entry(f"w {sign}= b") for sign in "+ - * / // %".split()),
    *(Entry(f"a.{name}({axis})") for name in "sum prod mean var std max min argmax argmin".split() for axis in _AXES),
    *(Entry(f"p.{name}({axis})") for name in ("any", "all", "sum") for axis in _AXES),
    *(Entry(f"xp.{name}(a, {axis})") for name in ("count_nonzero", "sum", "max", "mean") for axis in _AXES),
    *(
        Entry(f"xp.{name}(a, {axis})")
        for name in "cumulative_sum cumulative_prod sort argsort diff flip".split()
        for axis in _AXES[1:]
    ),
    *_each("""
        -a; abs(a); a * 2.5; 1 - a; a ** 2; a ** 0.5; a ** 3; divmod(a, b); a.cumsum(); a.cumprod()
        xp.where(p, a, b); xp.where(p, a, 0); xp.clip(a, 0.3, 0.6); xp.round(a); xp.round(a, 1)
        xp.real(z); xp.imag(z); xp.abs(z); z * z; xp.astype(a, xp.float32); a.astype(xp.int32); a.copy()
        a.T; a.mT; a.reshape(-1); a.reshape(n, m); a.ravel(); a.flatten(); a.transpose(1, 0); a.swapaxes(0, 1)
        xp.reshape(a, (n, m)); xp.permute_dims(a, (1, 0)); xp.matrix_transpose(a); xp.swapaxes(a, 0, 1)
        xp.moveaxis(a, 0, 1); xp.expand_dims(a, axis=1); xp.squeeze(a[None], axis=0); xp.unstack(a)
        xp.broadcast_to(a, (2, m, n)); xp.broadcast_arrays(a, v); xp.meshgrid(v, u)
        xp.concat([a, b], axis=0); xp.concat([a, a], axis=1); xp.stack([a, a]); xp.stack([a, a], axis=-1)
        xp.tile(a, (1, 2)); xp.repeat(a, 2, axis=0); xp.repeat(a, 2, axis=1); xp.roll(a, 1, axis=0); xp.roll(a, 1)
        xp.tril(a); xp.triu(a); xp.take(a, rows, axis=0); xp.take(a, cols, axis=1); xp.take_along_axis(a, k, axis=1)
        xp.nonzero(p); xp.searchsorted(ladder, a); xp.isin(i, cols)
        xp.unique_values(i); xp.unique_counts(i); xp.unique_inverse(i); xp.unique_all(i)
        a @ a.T; a @ v; u @ a; xp.matmul(a.T, a); xp.tensordot(a, a, axes=2); xp.vecdot(a, a)
        a[1, 2]; a[1]; a[:, 1:]; a[::-1, None, ::2]; a[rows]; a[:, cols]; a[k % m, k]; a[p]; a[rows > 0]
        w[1, 2] = 1.0; w[1] = v; w[...] = b; w[:, ::2] = 1.0; w[rows] = a; w[:, cols] = a; w[p] = 0.5; w[p] = a[p]
        xp.array(a); xp.asarray(a); xp.zeros((m, n)); xp.ones((m, n)); xp.empty((m, n)); xp.full((m, n), 2.5)
        xp.zeros_like(a); xp.ones_like(a); xp.empty_like(a); xp.full_like(a, 2.5)
        xp.eye(m, n); xp.arange(m * n); xp.linspace(0, 1, m * n)
        i ** 2; xp.clip(i, 2, 4); a.any(); t[:, :, None] * t[:, None]; xp.vecdot(t, t); t[:, [2, 0, 1]]
        t[:, None] @ t[:, :, None]; xp.sort(t, axis=1); t.sum(axis=1); t.sum(axis=0)
        xp.linalg.cross(t, t[::-1]); xp.linalg.diagonal(a); xp.linalg.trace(a); xp.linalg.outer(u, v)
        xp.linalg.norm(a); xp.linalg.vector_norm(a, axis=1); xp.linalg.matrix_norm(a); xp.linalg.matrix_power(s, 3)
        xp.fft.fftshift(a); xp.fft.ifftshift(a); xp.fft.fftfreq(m * n); xp.fft.rfftfreq(m * n)
    """),
    *(Entry(f"xp.fft.{name}(z)") for name in "fft ifft irfft hfft fft2 ifft2 irfft2 fftn ifftn irfftn".split()),
    *(Entry(f"xp.fft.{name}(a)") for name in "rfft ihfft rfft2 rfftn".split()),
    *(
        Entry(f"xp.linalg.{name}(s)", factorizes=True)
        for name in "cholesky det slogdet inv pinv qr svd svdvals eigh eigvalsh eig eigvals matrix_rank".split()
    ),
    Entry("xp.linalg.solve(s, s)", factorizes=True),
    Entry("xp.linalg.lstsq(s.reshape(-1, s.shape[-1]), s[..., 0].reshape(-1))[0]", factorizes=True),
    Entry("xp.linalg.solve_triangular(s, s)", "scipy.linalg.solve_triangular(s, s)", True),
    Entry("xp.linalg.cho_solve((s, False), s)", "scipy.linalg.cho_solve((s, False), s)", True),
    Entry("xp.linalg.expm(s)", "scipy.linalg.expm(s)", True),
    *(
        Entry(f"xp.special.{call}", f"scipy.special.{call}")
        for call in [
            *(
                f"{name}(a)"
                for name in "digamma entr erf erfc erfcx erfinv expit gamma gammaln log_expit log_ndtr".split()
            ),
            *(f"{name}(a)" for name in "logit logsumexp ndtr ndtri psi".split()),
            *(f"{name}(a, b)" for name in "betaln xlog1py xlogy".split()),
            "polygamma(1, a)",
        ]
    ),
]


@lru_cache(1)
def _arrays(size: str) -> dict[str, Any]:
    rng, (m, n) = np.random.default_rng(0), SIZES[size]
    a, b = rng.uniform(0.1, 0.9, (2, m, n))
    i, j = rng.integers(1, 6, (2, m, n))
    s = rng.standard_normal(SQUARES[size])
    grids = {"a": a, "b": b, "w": a.copy(), "i": i, "j": j, "p": a > 0.5, "q": b > 0.5, "z": a + 1j * b}
    others = {"s": s @ s.mT / s.shape[-1] + np.eye(s.shape[-1]), "t": rng.random((m * n // 3, 3))}
    vectors = {"u": a[:, 0].copy(), "v": b[0].copy(), "ladder": np.sort(b[0])}
    indices = {"rows": rng.permutation(m), "cols": rng.permutation(n), "k": rng.integers(0, n, (m, n))}
    return grids | others | vectors | indices


def operands(xp: Any, entry: Entry, size: str, layout: str) -> dict[str, Any]:
    """The arrays that an entry names."""
    found = {name: x for name, x in _arrays(size).items() if name in entry.names}
    made = {name: xp.array(x) for name, x in found.items()}
    for name in entry.layouts[layout]:
        x = found[name]
        made[name] = xp.array(x.mT.copy()).mT if layout == "transposed" else xp.broadcast_to(xp.array(x[0]), x.shape)
    return made
