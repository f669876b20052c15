"""``mindspore.dataset``. A data set makes rows of ndarrays on demand, in the thread that reads it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, count, islice, repeat, tee
from pathlib import Path
from typing import Any

import numpy as np

from eager.compat._bridge import on_host
from eager.compat._checks import category_of, choice, integer
from eager.compat._data import Array, batch_count, batched, mnist
from eager.compat._tables import ANY, also, by_name, only
from eager.compat.mindspore._tensor import Tensor

Row = tuple[Array, ...]
_WORKERS = {"num_parallel_workers": ANY, "python_multiprocessing": ANY, "max_rowsize": ANY}


class config:
    """The seed of shuffling and of the random transforms."""

    seed, generator = 0, np.random.default_rng()

    @classmethod
    def set_seed(cls, seed: int) -> None:
        cls.seed, cls.generator = seed, np.random.default_rng(integer("set_seed: seed", seed, 0))

    @classmethod
    def get_seed(cls) -> int:
        return cls.seed


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def _row(what: str, item: Any, columns: list[str], convert: Any = on_host) -> Row:
    found = tuple(map(convert, _listed(item)))
    if len(found) != len(columns):
        raise ValueError(f"{what} gives {len(found)} items for the columns {columns}")
    return found


def _as_array(x: Any) -> Array:
    return x if type(x) is np.ndarray else on_host(x)


def composed(operations: Any, *arrays: Any) -> Any:
    for operation in operations:
        found = operation(*arrays)
        arrays = tuple(map(_as_array, found)) if isinstance(found, tuple) else (_as_array(found),)
    return arrays


class _Epochs:
    """An iterator that begins again after it has ended, until its epochs are used up."""

    def __init__(self, items: Callable[[], Iterator[Any]], epochs: int) -> None:
        self._items, self._left, self._running = items, epochs, iter(())
        self._is_between = True

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._is_between:
            if not self._left:
                raise RuntimeError("this iterator has used up its num_epochs; create another")
            self._running, self._left, self._is_between = self._items(), self._left - 1, False
        if (item := next(self._running, None)) is None:
            self._is_between = True
            raise StopIteration
        return item


@dataclass(eq=False, repr=False)
class Dataset:
    """Named columns. Each method that changes the rows gives a new data set."""

    _columns: list[str]
    _rows: Callable[[], Iterable[Row]]
    _size: Callable[[], int] | None = None  # None if only counting tells
    _batch_size: int = 1
    _repeats: int = 1
    _is_shuffled: bool = False

    def __post_init__(self) -> None:
        if len(set(self._columns)) < len(self._columns):
            raise ValueError(f"the columns of a data set must have different names, unlike {self._columns}")

    def _with(self, **changes: Any) -> "Dataset":
        return replace(Dataset(*[getattr(self, name) for name in Dataset.__annotations__]), **changes)

    def _places(self, names: Any) -> list[int]:
        if unknown := [name for name in _listed(names) if name not in self._columns]:
            raise ValueError(f"there is no column {unknown[0]!r}; the columns are {self._columns}")
        return [self._columns.index(name) for name in _listed(names)]

    @also(cache=None, callbacks=None, offload=None, column_order=None, **_WORKERS)
    def map(self, operations: Any, input_columns: Any = None, output_columns: Any = None) -> "Dataset":
        """Apply functions in turn to some columns, or to the first. If their number changes, new ones come first."""
        places, functions = self._places(input_columns or self._columns[0]), _listed(operations)
        outputs = _listed(output_columns or [self._columns[i] for i in places])
        if not all(map(callable, functions)):
            raise TypeError(f"map: operations must be a function or a list of them, not {operations!r}")

        def joined(old: Any, new: Any) -> Any:
            if len(new) != len(places):
                return (*new, *[x for i, x in enumerate(old) if i not in places])
            return tuple([new[places.index(i)] if i in places else x for i, x in enumerate(old)])

        def mapped(row: Row) -> Any:
            return joined(row, _row("map", composed(functions, *[row[i] for i in places]), outputs, _as_array))

        return self._with(_columns=list(joined(self._columns, outputs)), _rows=lambda: map(mapped, self._rows()))

    @also(per_batch_map=None, **_WORKERS)
    def batch(self, batch_size: int, drop_remainder: bool = False) -> "Dataset":
        size = integer("batch: batch_size", batch_size, 1)

        def rows() -> Iterator[Row]:
            return (tuple(map(np.stack, zip(*x, strict=True))) for x in batched(self._rows(), size, drop_remainder))

        return self._with(_rows=rows, _size=lambda: batch_count(len(self), size, drop_remainder), _batch_size=size)

    def shuffle(self, buffer_size: int) -> "Dataset":
        """Each row is drawn from a buffer of the next so many."""
        size = integer("shuffle: buffer_size", buffer_size, 2)

        def rows() -> Iterator[Row]:
            rest = iter(self._rows())
            buffer = list(islice(rest, size))
            for row in rest:
                yield buffer[i := config.generator.integers(size)]
                buffer[i] = row
            yield from map(buffer.__getitem__, config.generator.permutation(len(buffer)))

        return self._with(_rows=rows, _is_shuffled=True)

    def repeat(self, count: int | None = None) -> "Dataset":
        """So many passes, or with None or -1 passes without end."""
        times = () if count in (None, -1) else (integer("repeat: count", count, 1),)

        def rows() -> Iterator[Row]:
            return chain.from_iterable(make() for make in repeat(self._rows, *times))

        return self._with(_rows=rows, _size=lambda: len(self) * max(times, default=1), _repeats=max(times, default=-1))

    def take(self, count: int = -1) -> "Dataset":
        limit = None if count == -1 else integer("take: count", count, 1)
        return self._with(_rows=lambda: islice(self._rows(), limit), _size=None)

    def skip(self, count: int) -> "Dataset":
        integer("skip: count", count, 0)
        return self._with(_rows=lambda: islice(self._rows(), count, None), _size=lambda: max(len(self) - count, 0))

    @also(**_WORKERS)
    def filter(self, predicate: Callable[..., Any], input_columns: Any = None) -> "Dataset":
        places = self._places(input_columns or self._columns)
        return self._with(_rows=lambda: (x for x in self._rows() if predicate(*[x[i] for i in places])), _size=None)

    def project(self, columns: Any) -> "Dataset":
        places = self._places(columns)
        return self._with(_columns=_listed(columns), _rows=lambda: (tuple(x[i] for i in places) for x in self._rows()))

    def rename(self, input_columns: Any, output_columns: Any) -> "Dataset":
        new = dict(zip(self._places(input_columns), _listed(output_columns), strict=True))
        return self._with(_columns=[new.get(i, name) for i, name in enumerate(self._columns)])

    def split(self, sizes: list[Any], randomize: bool = True) -> tuple["Dataset", ...]:
        """Parts that share no row, of so many rows each or of these fractions."""
        total = len(self)
        lengths = list(sizes) if all(isinstance(n, int) for n in sizes) else [round(total * n) for n in sizes]
        lengths[0] += 0 if lengths == list(sizes) or abs(sum(sizes) - 1) > 1e-5 else total - sum(lengths)
        if sum(lengths) != total or min(lengths) < 1:
            raise ValueError(f"split: cannot cut {total} rows into {sizes}")
        order = config.generator.permutation(total) if randomize else np.arange(total)
        return self._parts(np.split(order, np.cumsum(lengths)[:-1]), randomize)

    def _parts(self, parts: list[Array], randomize: bool) -> tuple["Dataset", ...]:
        if self._is_shuffled:
            raise RuntimeError("split: the rows come in another order each time; split before shuffling")

        def rows(chosen: set[int]) -> Iterator[Row]:
            return (row for i, row in enumerate(self._rows()) if i in chosen)

        return tuple(self._with(_rows=partial(rows, set(x.tolist())), _size=x.__len__) for x in parts)

    @also(do_copy=ANY)
    def create_tuple_iterator(self, columns: Any = None, num_epochs: int = -1, output_numpy: bool = False) -> Any:
        """Each row as a list of Tensors, or of ndarrays. Text stays in ndarrays."""

        def given(x: Array) -> Any:
            return x if output_numpy or category_of(x.dtype) == "O" else Tensor(x)

        source = self if columns is None else self.project(columns)
        return _Epochs(lambda: (list(map(given, row)) for row in source._rows()), num_epochs)

    @also(do_copy=ANY)
    def create_dict_iterator(self, num_epochs: int = -1, output_numpy: bool = False) -> Any:
        rows = partial(self.create_tuple_iterator, None, 1, output_numpy)
        return _Epochs(lambda: (dict(zip(self._columns, row, strict=True)) for row in rows()), num_epochs)

    def __iter__(self) -> Any:
        return self.create_tuple_iterator(num_epochs=1)

    def __len__(self) -> int:
        if self._size is None:
            self._size = cache(lambda: sum(1 for _ in self._rows()))
        return self._size()

    get_dataset_size = __len__

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide mindspore.dataset.Dataset.{name}")

    def get_batch_size(self) -> int:
        return self._batch_size

    def get_repeat_count(self) -> int:
        return self._repeats

    def get_col_names(self) -> list[str]:
        return list(self._columns)

    def output_shapes(self) -> list[list[int]]:
        return [list(x.shape) for x in next(iter(self._rows()), ())]

    def output_types(self) -> list[Any]:
        return [x.dtype for x in next(iter(self._rows()), ())]

    def reset(self) -> None:
        """Nothing: each iterator begins at the start."""


class GeneratorDataset(Dataset):
    """The rows of a sequence, which are shuffled by default, or of an iterable or a function that gives one."""

    @also(column_types=None, schema=None, sampler=None, **_WORKERS)
    def __init__(
        self,
        source: Any,
        column_names: Any,
        *,
        num_samples: int | None = None,
        shuffle: bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        name, limit = type(self).__name__, integer("num_samples", num_samples or 0, 0) or None
        super().__init__(_listed(column_names), self._read)
        shards, own = integer("num_shards", num_shards or 1, 1), integer("shard_id", shard_id or 0, 0)
        if own >= shards or (num_shards is None) != (shard_id is None):
            raise ValueError(f"{name}: shard_id must come with num_shards and be below it, unlike {shard_id}")
        source = list(source) if isinstance(source, zip) else source  # as in MindSpore, so that it can be shuffled
        self.source, self._limit, self._shard, self._epochs = source, limit, slice(own, None, shards), count()
        if hasattr(source, "__getitem__"):
            self._is_shuffled, self._size = shuffle is not False, lambda: len(self._order(False))
        elif isinstance(source, Iterable) or callable(source):
            only(f"{name} of a source without __getitem__", num_shards=(shards, 1))
            if shuffle:
                logging.getLogger("mindspore").warning("%s: only a source with __getitem__ is shuffled", name)
            self._size = None if limit or not hasattr(source, "__len__") else source.__len__
            if isinstance(source, Iterator) and type(source).__module__ in ("builtins", "itertools"):
                # Python's own iterators cannot begin again, so their rows are kept for later passes.
                self.source = partial(copy, tee((_row("the source", x, self._columns) for x in source), 1)[0])
        else:
            raise TypeError(
                f"{name}: source must be a sequence, an iterable or a function, not {type(source).__name__}"
            )

    def _order(self, shuffles: bool) -> Array:
        """Every shard draws the same order, and takes as many rows as the others."""
        n, shards = len(self.source), self._shard.step
        order = np.arange(n)
        if shuffles:
            generator = config.generator if shards == 1 else np.random.default_rng([config.seed, next(self._epochs)])
            generator.shuffle(order)
        return np.resize(order, batch_count(n, shards, False) * shards)[self._shard][: self._limit]

    def _read(self) -> Iterator[Row]:
        if hasattr(self.source, "__getitem__"):
            items: Any = map(self.source.__getitem__, self._order(self._is_shuffled).tolist())
        else:
            items = islice(self.source if isinstance(self.source, Iterable) else self.source(), self._limit)
        return (_row("the source", item, self._columns) for item in items)

    def _parts(self, parts: list[Array], randomize: bool) -> tuple[Dataset, ...]:
        if not hasattr(self.source, "__getitem__"):
            return super()._parts(parts, randomize)
        order = self._order(False)
        subsets = [_Rows(lambda i: self.source[int(i)], order[part]) for part in parts]
        return tuple(GeneratorDataset(each, self._columns, shuffle=randomize) for each in subsets)


@dataclass
class _Rows:
    fetch: Callable[[Any], Any]
    keys: Any

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, i: int) -> Any:
        return self.fetch(self.keys[i])


class NumpySlicesDataset(GeneratorDataset):
    """The slices along the first axis of an array, or of each in a tuple or a dict."""

    def __init__(self, data: Any, column_names: Any = None, **sampling: Any) -> None:
        arrays = list(
            map(_as_array, data.values() if isinstance(data, dict) else data if isinstance(data, tuple) else [data])
        )
        if len(set(map(len, arrays))) != 1:
            raise ValueError(f"NumpySlicesDataset: the columns must have one length, not {list(map(len, arrays))}")
        names = column_names or (list(data) if isinstance(data, dict) else [f"column_{i}" for i in range(len(arrays))])
        super().__init__(_Rows(lambda i: [x[i] for x in arrays], range(len(arrays[0]))), names, **sampling)


class MnistDataset(NumpySlicesDataset):
    """The images, of shape (28, 28, 1), and the labels in a folder of MNIST's files."""

    def __init__(self, dataset_dir: Any, usage: str | None = None, **sampling: Any) -> None:
        start = {"all": "", "train": "train", "test": "t10k"}[choice(("all", "train", "test"), "usage", usage or "all")]
        found = sorted(Path(dataset_dir).glob(f"{start}*images*idx3-ubyte")) or sorted(
            Path(dataset_dir).glob(f"{start}*images*idx3-ubyte.gz")
        )
        if not found:
            raise ValueError(
                f"MnistDataset: there is no file such as {start or 'train'}-images-idx3-ubyte in {dataset_dir}"
            )
        parts = [mnist(x, x.with_name(x.name.replace("images", "labels").replace("idx3", "idx1"))) for x in found]
        images, labels = map(np.concatenate, zip(*parts, strict=True))
        super().__init__((images[..., None], labels.astype(np.uint32)), ["image", "label"], **sampling)


NAMES = by_name(Dataset, GeneratorDataset, NumpySlicesDataset, MnistDataset)
CONFIG = {"set_seed": config.set_seed, "get_seed": config.get_seed}
