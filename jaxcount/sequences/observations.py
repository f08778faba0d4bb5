"""Taking sequences apart: their steps, where each sequence starts, and which steps are missing."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.counts.containers import is_anndata
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import as_numeric, unmasked
from jaxcount.sequences.clocks import Clock, Timeline, timeline_of
from jaxcount.sequences.dates import are_dates, read_dates

MAX_STEPS = 2**25
_CLOCK_NAMES = "time", "year"
_FEW_STEPS = 10
_FOR_SEQUENCES = "pass np.concatenate(X), and lengths=[len(x) for x in X]"


class Sequences(NamedTuple):
    """Sequences laid end to end.

    Attributes:
        values: steps × features, dense or sparse and 0 where missing, or a Series of symbols.
        observed: whether each step has values.
        starts: whether each is the first of its sequence.
        names: those of the features, if the input has any.
        gaps: steps × features, the values that observed steps lack, or None if there are none.
        times: each step's time, if the input's index holds times.
    """

    values: Any
    observed: np.ndarray
    starts: np.ndarray
    names: pd.Index | None
    gaps: np.ndarray | None = None
    times: pd.Index | None = None

    def name(self, feature: Any) -> Any:
        return int(feature) if self.names is None else self.names.tolist()[feature]

    def num_values(self) -> np.ndarray:
        """For each feature, the steps that have it."""
        lacking = np.zeros(self.values.shape[1], int) if self.gaps is None else self.gaps.sum(0)
        return self.observed.sum() - lacking


def _starts(lengths: Any, num_steps: int) -> np.ndarray:
    if not num_steps:
        raise ValueError("X has no steps.")
    if num_steps > MAX_STEPS:
        raise ValueError(f"X has {num_steps:,} steps, and the limit is {MAX_STEPS:,}.")
    lengths = np.asarray([num_steps] if lengths is None else lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 1).any():
        raise ValueError("lengths must be a list of whole numbers of at least 1.")
    total = lengths.sum(dtype=float)
    if total != num_steps:
        raise ValueError(f"lengths add up to {total:,.0f}, but X has {num_steps:,} steps.")
    starts = np.zeros(num_steps, bool)
    starts[np.cumsum(lengths) - lengths] = True
    return starts


def times_in(index: Any, starts: np.ndarray) -> pd.Index | None:
    """The times in an index, if it holds any. Numbers count only under a name that says so."""
    if isinstance(index, pd.MultiIndex):
        levels = (times_in(index.get_level_values(i), starts) for i in range(index.nlevels))
        found = [times for times in levels if times is not None]
        return found[0] if len(found) == 1 else None
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if not isinstance(index, pd.Index):
        return None
    owners = np.cumsum(starts)
    if index.dtype.kind in "iuf":
        if str(index.name).lower() not in _CLOCK_NAMES:
            return None
        # A year that repeats only groups the rows.
        return index if pd.MultiIndex.from_arrays([owners, index]).is_unique else None
    if index.inferred_type not in ("string", "date", "datetime"):
        return None
    texts = index.map(str).to_numpy(object)
    if not are_dates(texts):
        return None
    remedy = "Convert the index with pd.to_datetime and a format."
    dates, _ = read_dates(texts, owners, remedy)
    if dates.hasnans:
        odd = texts[dates.isna().argmax()]
        raise ValueError(f"The index holds dates, but {odd!r} is not one. {remedy}")
    return dates


def _is_nested(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and all(map(pd.api.types.is_list_like, X))


def _joined(X: Any, lengths: Any) -> tuple[Any, Any]:
    """A list of tables as one table, and their lengths. Any other input is returned as it is."""
    if not _is_nested(X):
        return X, lengths
    if lengths is None and all(getattr(x, "ndim", 0) == 2 for x in X):
        sizes = [x.shape[0] for x in X]
        if len({x.shape[1] for x in X}) > 1:
            raise ValueError("The sequences in X have different numbers of features.")
        if all(isinstance(x, pd.DataFrame) for x in X):
            table = pd.concat(X)
            if table.shape[1] > X[0].shape[1]:
                raise ValueError("The sequences in X have different columns.")
            return table, sizes
        if any(isinstance(x, pd.DataFrame) for x in X):
            raise ValueError("Only some sequences in X name their columns. Give all of one kind.")
        stack = sparse.vstack if any(map(sparse.issparse, X)) else np.ma.concatenate
        return stack(X), sizes
    if len(set(map(len, X))) > 1:
        raise ValueError(
            f"The items of X have different lengths. If they are sequences, {_FOR_SEQUENCES}."
        )
    return X, lengths


def check_training_shape(X: Any, lengths: Any) -> None:
    """Refuse rows that are as likely to be sequences as steps.

    A fitted model needs no such check, since it knows the width of a step.
    """
    if lengths is not None:
        return
    if _is_nested(X) and all(map(pd.api.types.is_scalar, X[0])):
        width = len(X[0])
        is_open = width > len(X) or (width > 1 and not isinstance(X[0], list | tuple))
    else:
        is_array = hasattr(X, "__array_namespace__") and X.ndim == 2
        width = X.shape[1] if is_array else 0
        is_open = is_array and 0 < len(X) < _FEW_STEPS and width >= _FEW_STEPS * len(X)
    if is_open and len(set(map(len, X))) == 1:
        raise ValueError(
            f"X could be {len(X):,} sequences of {width:,} steps, or {len(X):,} steps of {width:,} "
            f"features. For sequences, {_FOR_SEQUENCES}. For steps, pass lengths=[len(X)]."
        )


def _unstacked(array: np.ndarray, lengths: Any) -> tuple[np.ndarray, Any]:
    """A 2D array of steps × features, and the lengths of its sequences."""
    if array.ndim not in (1, 2, 3) or (array.ndim == 3 and lengths is not None):
        raise ValueError(
            "X must be steps, steps × features or, without lengths, sequences × steps × features, "
            f"but it has shape {array.shape}."
        )
    if array.ndim == 3:
        return np.concatenate(array), [array.shape[1]] * len(array)
    return (array[:, None] if array.ndim == 1 else array), lengths


def numeric_sequences(X: Any, lengths: Any) -> Sequences:
    """Counts or measurements. A value is missing if it is NaN, None or masked."""
    X, lengths = _joined(X, lengths)
    if isinstance(X, Counts) or sparse.issparse(X) or is_anndata(X):
        counts = as_counts(X)
        starts = _starts(lengths, len(counts))
        observed = np.ones(len(counts), bool)
        times = times_in(counts.row_names, starts)
        return Sequences(counts.matrix, observed, starts, counts.column_names, times=times)
    table = X.to_frame() if isinstance(X, pd.Series) else X
    if not isinstance(table, pd.DataFrame):
        array, lengths = _unstacked(unmasked(table), lengths)
        if array.dtype.kind in "US":
            raise ValueError("X holds text. For symbols, use emission='categorical'.")
        table = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
    else:
        dated = table.select_dtypes(["datetime", "datetimetz"]).columns
        if len(dated):
            raise ValueError(f"The column {dated[0]!r} holds dates. Make it the index, or drop it.")
    names = getattr(X, "columns", None)
    if isinstance(X, pd.Series) and X.name is not None:
        names = [X.name]
    values = as_numeric(table)
    if not values.shape[1]:
        raise ValueError("X has no features.")
    gaps = np.isnan(values)
    observed = ~gaps.all(1)
    if gaps.any():
        values = np.where(gaps, 0, values)
    gaps[~observed] = False
    names = None if names is None or isinstance(names, pd.RangeIndex) else pd.Index(names)
    starts = _starts(lengths, len(values))
    times = times_in(getattr(X, "index", None), starts)
    return Sequences(values, observed, starts, names, gaps if gaps.any() else None, times)


def symbol_sequences(X: Any, lengths: Any) -> Sequences:
    """One symbol for each step. A string is a sequence of characters."""
    X, lengths = _joined(X, lengths)
    if isinstance(X, pd.DataFrame) and X.shape[1] == 1:
        X = X.iloc[:, 0]
    if not isinstance(X, pd.Series | pd.Categorical):
        # NumPy would turn a NaN among strings into the text "nan".
        array: Any = np.ma.asarray(X) if hasattr(X, "shape") else np.ma.array(list(X), object)
        if np.ma.is_masked(array):
            array = array.astype(object).filled(np.nan)
        array, lengths = _unstacked(np.asarray(array), lengths)
        if array.shape[1] != 1:
            raise ValueError(
                f"A categorical step has one symbol, but X has {array.shape[1]} columns. For "
                "several sequences, join them and give their lengths."
            )
        X = array[:, 0]
    symbols = pd.Series(X).infer_objects()
    starts = _starts(lengths, len(symbols))
    times = times_in(symbols.index, starts)
    return Sequences(symbols, symbols.notna().to_numpy(), starts, None, times=times)


def symbols_of(series: pd.Series) -> pd.Index:
    """The categories of a categorical, or else the distinct symbols, sorted where they can be."""
    symbols = pd.Categorical(series).categories
    if symbols.dtype.kind == "f" and len(fractions := symbols[symbols % 1 != 0]):
        raise ValueError(
            f"X has the fraction {fractions[0]} as a symbol. For measurements, use "
            "emission='gaussian'."
        )
    return symbols.astype(np.int64) if symbols.dtype.kind == "f" else symbols


def one_hot(sequences: Sequences, symbols: pd.Index) -> Sequences:
    """Steps × symbols, with a last column for any symbol that is not among them."""
    series = sequences.values
    observed = sequences.observed
    codes = symbols.get_indexer(series[observed]) % (len(symbols) + 1)
    arrays = np.ones(len(codes)), codes, np.cumulative_sum(observed, include_initial=True)
    return sequences._replace(values=sparse.csr_array(arrays, (len(series), len(symbols) + 1)))


def in_training_order(sequences: Sequences, names: pd.Index | None, width: int) -> Sequences:
    """Match the features by name if training had names, and otherwise by position."""
    own = sequences.names
    found = sequences.values.shape[1]
    is_matched = names is None or found == width == 1 or (own is not None and own.equals(names))
    if is_matched or (own is None and found != width):
        if found != width:
            raise ValueError(f"X has {found} features, but the model was fitted to {width}.")
        return sequences
    if own is None:
        raise ValueError(
            "The model was fitted to named columns, but X has no names. If its columns are in the "
            "order of training, pass pd.DataFrame(X, columns=model.column_names_)."
        )
    odd = own.symmetric_difference(names, sort=False)
    if len(odd):
        side = "has the new" if odd[0] in own else "lacks the"
        raise ValueError(f"X {side} column {odd[0]!r}. It needs the columns of training.")
    if not (own.is_unique and own.size == width):
        raise ValueError("X repeats a column's name, so its columns must be as in training.")
    order = own.get_indexer(names)
    gaps = None if sequences.gaps is None else sequences.gaps[:, order]
    return sequences._replace(values=sequences.values[:, order], names=names, gaps=gaps)


def in_time_order(sequences: Sequences, clock: Clock | None) -> tuple[Sequences, Timeline | None]:
    """Move each row of a matrix to the step of its time. The steps between rows are missing."""
    if sequences.times is None:
        return sequences, None
    timeline = timeline_of(sequences.times, np.cumsum(sequences.starts), clock)
    if timeline is None:
        return sequences, None
    starts = _starts(timeline.lengths, timeline.lengths.sum())
    rows = np.arange(len(timeline.steps))

    def moved(table: Any) -> Any:
        if sparse.issparse(table):
            entries = np.ones(len(rows), table.dtype), (timeline.steps, rows)
            return (sparse.csr_array(entries, (len(starts), len(rows))) @ table).sorted_indices()
        spread = np.zeros((len(starts), *table.shape[1:]), table.dtype)
        spread[timeline.steps] = table
        return spread

    gaps = None if sequences.gaps is None else moved(sequences.gaps)
    values = moved(sequences.values)
    return Sequences(values, moved(sequences.observed), starts, sequences.names, gaps), timeline
