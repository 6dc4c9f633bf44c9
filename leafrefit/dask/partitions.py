"""Locates the partitions of a data set on the workers, and concatenates them on each worker."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed
from distributed import Client, Future

from ..utils.matrices import is_sparse
from ..utils.validation import Array, Columns, FeatureMatrix

if TYPE_CHECKING:
    from dask.array import Array as DaskArray
    from dask.dataframe import DataFrame as DaskDataFrame
    from dask.dataframe import Series as DaskSeries
    from pandas import DataFrame

type DaskCollection = DaskArray | DaskDataFrame | DaskSeries
type DaskLossData = DaskDataFrame | Mapping[str, DaskCollection]
# One block of rows for each input, by parameter name. A block is a NumPy, SciPy or pandas object.
type Partition = dict[str, Any]
type Categories = dict[Hashable, list[Any]]  # The categories of each categorical column of X.

# Prefix of the partition keys of `loss_data` columns. The keys also appear in error messages.
_LOSS_DATA_PREFIX = "loss_data's "


class WorkerData(NamedTuple):
    """The rows of one data set that one worker holds."""

    X: FeatureMatrix | DataFrame
    y: Array
    sample_weight: Array | None
    base_margin: Array | None
    loss_data: Columns


class _PartitionSummary(NamedTuple):
    """The metadata of a partition that the client needs."""

    row_count: int
    categories: Categories
    empty_partition: Partition


@dataclass
class PartitionedDataset:
    """A data set whose partitions are in the memory of the workers."""

    futures_by_address: dict[str, list[Future]]  # Non-empty partitions only.
    partition_categories: list[Categories]
    empty_partition: Partition  # Has the columns and dtypes of the data set, and no rows.

    @classmethod
    def from_collections(
        cls,
        client: Client,
        X: DaskCollection,
        y: DaskCollection,
        sample_weight: DaskCollection | None = None,
        base_margin: DaskCollection | None = None,
        loss_data: DaskLossData | None = None,
    ) -> PartitionedDataset:
        """Compute the partitions on the cluster, and record the worker that holds each."""
        optional_inputs = {"sample_weight": sample_weight, "base_margin": base_margin}
        if loss_data is not None:
            optional_inputs |= {f"{_LOSS_DATA_PREFIX}{name}": loss_data[name] for name in loss_data}
        collections = {"X": X, "y": y}
        collections |= {name: value for name, value in optional_inputs.items() if value is not None}
        futures = _compute_partitions(client, collections)
        summaries = client.gather(client.map(_summarize_partition, futures))
        addresses_by_key = client.who_has(futures)
        futures_by_address: dict[str, list[Future]] = {}
        for future, summary in zip(futures, summaries, strict=True):
            if summary.row_count:
                address = min(addresses_by_key[future.key])
                futures_by_address.setdefault(address, []).append(future)
        if not futures_by_address:
            raise ValueError("the data has no rows; X must have at least 1")
        summaries = [summary for summary in summaries if summary.row_count]
        partition_categories = [summary.categories for summary in summaries]
        return cls(futures_by_address, partition_categories, summaries[0].empty_partition)

    def get_partitions(self, address: str) -> list[Future | Partition]:
        """Return the partitions on the worker at `address`, or one empty partition."""
        return self.futures_by_address.get(address, [self.empty_partition])

    def merge_categories(self) -> Categories:
        """Return each column's categories: unchanged if all partitions agree, else their union."""
        merged_categories = {}
        for name, first_list in self.partition_categories[0].items():
            category_lists = [categories.get(name, []) for categories in self.partition_categories]
            if all(category_list == first_list for category_list in category_lists):
                merged_categories[name] = first_list
            else:
                merged_categories[name] = sorted(set().union(*category_lists))
        return merged_categories


def _compute_partitions(client: Client, collections: dict[str, DaskCollection]) -> list[Future]:
    """Return a future `Partition` for each block of rows, so that its inputs share a worker."""
    blocks_by_name = {
        name: _split_into_blocks(collection, name, collections["X"])
        for name, collection in collections.items()
    }
    partition_count = len(blocks_by_name["X"])
    for name, blocks in blocks_by_name.items():
        if len(blocks) != partition_count:
            raise ValueError(f"{name} has {len(blocks)} partitions, but X has {partition_count}")
    build_partition = dask.delayed(partial(_build_partition, tuple(collections)))
    partitions = [build_partition(*blocks) for blocks in zip(*blocks_by_name.values(), strict=True)]
    return list(client.compute(partitions))


def _split_into_blocks(collection: DaskCollection, name: str, X: DaskCollection) -> list[Delayed]:
    """Return delayed blocks of whole rows, with the row chunks of `X` if both sizes are known."""
    if not dask.is_dask_collection(collection):
        raise TypeError(
            f"{name} must be a Dask array or DataFrame; got {type(collection).__name__}"
        )
    if hasattr(collection, "chunks"):
        chunks: dict[int, object] = dict.fromkeys(range(1, collection.ndim), -1)
        row_count = collection.shape[0]
        if hasattr(X, "chunks") and not np.isnan(X.shape[0] + row_count):
            if row_count != X.shape[0]:
                raise ValueError(f"{name} has {row_count} rows, but X has {X.shape[0]}")
            chunks[0] = X.chunks[0]
        collection = collection.rechunk(chunks)
    return list(np.ravel(np.array(collection.to_delayed(), dtype=object)))


def _build_partition(names: tuple[str, ...], *blocks: object) -> Partition:
    partition: Partition = dict(zip(names, blocks, strict=True))
    row_count = partition["X"].shape[0]
    for name, block in partition.items():
        if block is not None and block.shape[0] != row_count:
            raise ValueError(
                f"a partition of {name} has {block.shape[0]} rows, but X's has {row_count}"
            )
    return partition


def _summarize_partition(partition: Partition) -> _PartitionSummary:
    X = partition["X"]
    dtypes = X.dtypes.items() if hasattr(X, "dtypes") else ()
    categories = {name: list(dtype.categories) for name, dtype in dtypes if dtype == "category"}
    empty_partition = {
        name: (block.iloc[:0] if hasattr(block, "iloc") else block[:0]).copy()
        for name, block in partition.items()
    }
    return _PartitionSummary(X.shape[0], categories, empty_partition)


def concatenate_partitions(partitions: list[Partition], categories: Categories) -> WorkerData:
    """Concatenate one worker's partitions, and recode categorical columns to `categories`."""
    arrays = {
        name: np.concatenate([np.asarray(partition[name]) for partition in partitions])
        for name in partitions[0].keys() - {"X"}
    }
    return WorkerData(
        X=_concatenate_features([partition["X"] for partition in partitions], categories),
        y=arrays["y"],
        sample_weight=arrays.get("sample_weight"),
        base_margin=arrays.get("base_margin"),
        loss_data={
            name.removeprefix(_LOSS_DATA_PREFIX): column
            for name, column in arrays.items()
            if name.startswith(_LOSS_DATA_PREFIX)
        },
    )


def _concatenate_features(blocks: list[Any], categories: Categories) -> FeatureMatrix | DataFrame:
    if hasattr(blocks[0], "iloc"):
        import pandas

        frames = [frame.copy(deep=False) for frame in blocks]
        for frame in frames:
            for name, category_list in categories.items():
                frame[name] = frame[name].astype("category").cat.set_categories(category_list)
        return pandas.concat(frames)
    if is_sparse(blocks[0]):
        from scipy.sparse import vstack

        return vstack(blocks, format="csr")
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
