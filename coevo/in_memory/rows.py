"""Converts a list of dicts, a data frame or a `Dataset` to the values that JSON has."""

import dataclasses
import datetime
import enum
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from archive.errors import InputError

_Columns = list[tuple[Any, list[Any]]]  # each name with its values; a name may come twice
_EXACT_INTEGERS = 2**53  # a float holds every integer below this
_SINGLE_PRECISION = ("float32", "Float32", "float[pyarrow]", "Float32()")


@dataclass
class Table:
    """Holds the columns that could be converted, and why each of the others could not."""

    columns: dict[str, list[Any]] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)

    def rows(self) -> Iterator[dict[str, Any]]:
        for values in zip(*self.columns.values(), strict=True):
            yield dict(zip(self.columns, values, strict=True))


class _NoTextForm(Exception):
    """Signals a value, such as an image, that cannot be shown to a model."""


def _is_a(value: Any, library: str, *names: str) -> bool:
    """Test for a library's types without importing it, which would take seconds."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in names))


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _plain(value: Any) -> Any:
    if _is_missing(value):
        return None
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, float | np.floating):
        # Going through text keeps a float32's 1.1 from becoming 1.100000023841858.
        return float(str(value)) if math.isfinite(value) else str(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return _plain(value.item())
    if isinstance(value, str | int):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise _NoTextForm("bytes that are not text") from None
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value))
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return _plain(getattr(value, method)())
    if not any("__str__" in vars(base) for base in type(value).__mro__[:-1]):
        raise _NoTextForm(f"a {type(value).__name__}, which has no text form")
    return str(value)


def _is_whole(value: Any) -> bool:
    is_float = isinstance(value, float | np.floating)
    return is_float and value.is_integer() and abs(value) < _EXACT_INTEGERS


def _is_midnight(value: Any) -> bool:
    return isinstance(value, datetime.datetime) and value.timetz() == datetime.time()


def _converted(values: list[Any]) -> list[Any]:
    """Convert a column. pandas stores integers with gaps as floats, and dates as times."""
    present = [value for value in values if not _is_missing(value)]
    if all(map(_is_whole, present)):
        return [None if _is_missing(value) else int(value) for value in values]
    if all(map(_is_midnight, present)):
        return [None if _is_missing(value) else str(value.date()) for value in values]
    converted = []
    for number, value in enumerate(values, start=1):
        try:
            converted.append(_plain(value))
        except _NoTextForm as error:
            raise _NoTextForm(f"row {number} holds {error}. Convert it to text") from None
        except RecursionError:
            raise _NoTextForm(f"row {number} is nested too deeply. Flatten it") from None
    return converted


def _series_values(series: Any) -> list[Any]:
    if str(series.dtype) in _SINGLE_PRECISION:
        return [None if _is_missing(value) else np.float32(value) for value in series]
    return list(series)


def _frame_columns(frame: Any) -> _Columns:
    """Return a frame's columns, and its index too unless that only numbers the rows."""
    columns = [(name, _series_values(series)) for name, series in frame.items()]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and values.dtype.kind in "iu":
            continue
        if name is None:
            name = "index" if frame.index.nlevels == 1 else f"level_{level}"
        if name not in frame.columns:
            columns.append((name, _series_values(values)))
    return columns


def _as_described(value: Any, feature: Any) -> Any:
    """Apply a `datasets` feature to a value, so that a class label's number becomes its name."""
    if _is_a(feature, "datasets", "ClassLabel") and isinstance(value, int):
        return feature.names[value] if 0 <= value < len(feature.names) else None  # -1 is no label
    if isinstance(value, float) and getattr(feature, "dtype", None) == "float32":
        return np.float32(value)
    if isinstance(value, dict) and isinstance(feature, Mapping):
        return {key: _as_described(item, feature.get(key)) for key, item in value.items()}
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_as_described(item, feature.feature) for item in value]
    return value


def _dataset_columns(dataset: Any, name: str) -> _Columns:
    features = dataset.features or {}
    if _is_a(dataset, "datasets", "IterableDataset") or dataset.format["type"] == "custom":
        columns = _record_columns(dataset, name)
    else:  # This reads what is stored, and so does not decode images or sound.
        columns = list(dataset.with_format("arrow")[:].to_pydict().items())
    return [
        (column, [_as_described(value, features.get(column)) for value in values])
        for column, values in columns
    ]


def _record_columns(records: Iterable[Any], name: str) -> _Columns:
    rows = list(records)
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"{name} row {number} is a {type(row).__name__}, not a dict. Give each row as "
                '{"column": value, ...}.'
            )
    columns = dict.fromkeys(column for row in rows for column in row)
    return [(column, [row.get(column) for row in rows]) for column in columns]


def _columns_of(data: Any, name: str) -> _Columns:
    if _is_a(data, "pandas", "DataFrame"):
        return _frame_columns(data)
    if _is_a(data, "datasets", "Dataset", "IterableDataset"):
        return _dataset_columns(data, name)
    if _is_a(data, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise InputError(
            f"{name} holds the splits {', '.join(map(str, data))}. Give one of them to each of "
            'train, dev and test, as in "train": dataset["train"].'
        )
    if isinstance(data, Sequence) and not isinstance(data, bytes):
        return _record_columns(data, name)
    raise InputError(
        f"{name} cannot be a {type(data).__name__}. Give a path, a list of dicts, a pandas "
        "DataFrame or a datasets Dataset."
    )


def column_name(label: Any) -> str:
    """Return a column's label as text. The levels of a MultiIndex are joined with a space."""
    if isinstance(label, tuple):
        return " ".join(str(part) for part in label if part != "")
    return str(label)


def table_of(data: Any, name: str) -> Table:
    """Convert rows that are in memory. `name`, such as `suite.train`, is for error messages."""
    table, columns = Table(), _columns_of(data, name)
    if not columns or not columns[0][1]:
        raise InputError(f"{name} has no rows. Add some, or leave it out.")
    names = [column_name(label) for label, _ in columns]
    for column, (_, values) in zip(names, columns, strict=True):
        if names.count(column) > 1:
            table.unusable[column] = "two columns have that name. Rename one"
            continue
        try:
            table.columns[column] = _converted(values)
        except _NoTextForm as error:
            table.unusable[column] = str(error)
    return table
