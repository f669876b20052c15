"""``paddle.io``: data sets, samplers and the loader. Samples are read in the thread that iterates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from numbers import Number
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import lower
from eager.compat._checks import integer
from eager.compat._data import batch_count, batched
from eager.compat._tables import ANY, also, by_name
from eager.compat.paddle._creation import randperm, to_tensor
from eager.extend import map_leaves


class Dataset:
    """The base of the data sets, which define ``__getitem__`` and ``__len__``."""

    __class_getitem__ = classmethod(lambda cls, _: cls)


class IterableDataset(Dataset):
    """The base of those that define ``__iter__``."""


@dataclass(eq=False)
class TensorDataset(Dataset):
    """The slices along the first axis of several tensors."""

    tensors: Sequence[Any]

    def __post_init__(self) -> None:
        if len(set(map(len, self.tensors))) != 1:
            raise ValueError(f"TensorDataset: the tensors must have one length, not {list(map(len, self.tensors))}")

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(each[index] for each in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


@dataclass(eq=False)
class Subset(Dataset):
    dataset: Any
    indices: Sequence[int]

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


@also(generator=None)
def random_split(dataset: Any, lengths: Sequence[Any]) -> list[Subset]:
    """Parts that share no sample, of so many each or of these fractions."""
    total = len(dataset)
    if abs(sum(lengths) - 1) < 1e-9 and total != 1:
        counts = [int(total * each) for each in lengths]
        lengths = [n + (i < total - sum(counts)) for i, n in enumerate(counts)]
    if sum(lengths) != total or min(lengths) < 0:
        raise ValueError(f"random_split: cannot cut {total} samples into {lengths}")
    order = randperm(total).tolist()
    return [Subset(dataset, order[stop - n : stop]) for n, stop in zip(lengths, accumulate(lengths), strict=True)]


@dataclass(eq=False)
class Sampler:
    """The base of the samplers, which define ``__iter__`` over indices."""

    data_source: Any = None

    def __len__(self) -> int:
        return len(self.data_source)


class SequenceSampler(Sampler):
    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


@dataclass(eq=False)
class RandomSampler(Sampler):
    """It draws from NumPy's global generator, as Paddle does."""

    replacement: bool = False
    num_samples: int | None = None

    def __iter__(self) -> Any:
        return iter(np.random.choice(len(self.data_source), len(self), self.replacement).tolist())

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples


class BatchSampler(Sampler):
    """Lists of indices."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or (shuffle and dataset is None):
            raise ValueError("BatchSampler: give a dataset, or a sampler and no shuffle")
        self.sampler = sampler if dataset is None else (RandomSampler if shuffle else SequenceSampler)(dataset)
        self.batch_size, self.drop_last = integer("batch_size", batch_size, 1), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """The batches of a job with one replica, in the order that Paddle gives each epoch."""

    @also(num_replicas=None, rank=None)
    def __init__(self, dataset: Any, batch_size: int, *, shuffle: bool = False, drop_last: bool = False) -> None:
        super().__init__(dataset, None, False, batch_size, drop_last)
        self.shuffle, self.epoch = shuffle, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = (
            np.random.RandomState(self.epoch).permutation(len(self.sampler)).tolist() if self.shuffle else self.sampler
        )
        self.epoch += self.shuffle
        return batched(order, self.batch_size, self.drop_last)


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """The samples' arrays and numbers stacked, field by field."""
    first = batch[0]
    if isinstance(first, eager.Tensor):
        return eager.stack(lower(list(batch)))
    if isinstance(first, (np.ndarray, np.generic, Number)):
        return np.stack(batch)
    if isinstance(first, (str, bytes)):
        return list(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([each[key] for each in batch]) for key in first}
    if isinstance(first, Sequence):
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    raise TypeError(
        f"a sample holds tensors, arrays, numbers and strings, not a {type(first).__name__}; add a transform"
    )


_WORKERS = (
    "num_workers use_buffer_reader reader_buffer_size prefetch_factor use_shared_memory timeout persistent_workers"
)


class DataLoader:
    """Batches of Tensors. With ``batch_size=None`` each sample is one."""

    @also(feed_list=None, return_list=True, worker_init_fn=None, **dict.fromkeys(_WORKERS.split(), ANY))
    def __init__(
        self,
        dataset: Any,
        *,
        places: Any = None,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        self._is_stream = isinstance(dataset, IterableDataset)
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("DataLoader: a batch_sampler leaves no choice of batch_size, shuffle or drop_last")
        if self._is_stream and (shuffle or batch_sampler is not None):
            raise ValueError("DataLoader: an IterableDataset chooses its own order")
        if batch_sampler is None and not self._is_stream:
            batch_sampler = BatchSampler(dataset, None, shuffle, 1 if batch_size is None else batch_size, drop_last)
        self.dataset, self.batch_sampler, self.batch_size, self.drop_last = (
            dataset,
            batch_sampler,
            batch_size,
            drop_last,
        )
        self.collate_fn, self._place = collate_fn, places[0] if isinstance(places, (list, tuple)) else places

    def __len__(self) -> int:
        if self._is_stream:
            raise TypeError("the loader of an IterableDataset has no length")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        def as_tensor(x: Any) -> Any:
            return to_tensor(x, place=self._place) if isinstance(x, (eager.Tensor, np.ndarray)) else x

        if self._is_stream:
            batches = batched(self.dataset, self.batch_size or 1, self.drop_last)
        else:
            batches = ([self.dataset[i] for i in indices] for indices in self.batch_sampler)
        collate = self.collate_fn or (default_collate_fn if self.batch_size else lambda sample: sample)
        return (map_leaves(as_tensor, collate(batch if self.batch_size else batch[0])) for batch in batches)

    __call__ = __iter__


NAMES = {
    **by_name(Dataset, IterableDataset, TensorDataset, Subset, random_split, DataLoader, default_collate_fn),
    **by_name(Sampler, SequenceSampler, RandomSampler, BatchSampler, DistributedBatchSampler),
}
