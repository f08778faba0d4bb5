"""Taking sequences apart: their steps, where each sequence starts, and which steps are missing."""

from collections.abc import Hashable, Sequence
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
_CLOCK_NAMES = "time", "year"  # An index of numbers holds times if it has one of these names.
_FEW_STEPS = 10
_FOR_SEQUENCES = "pass np.concatenate(X), and lengths=[len(x) for x in X]"

Lengths = Sequence[int] | np.ndarray | None
"""The number of rows in each sequence, or None if the input's own shape says."""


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

    def name(self, feature: int | np.integer) -> Hashable:
        """What a message calls this feature."""
        return int(feature) if self.names is None else self.names.tolist()[feature]

    def num_values(self) -> np.ndarray:
        """For each feature, the number of steps that have it."""
        if self.gaps is None:
            return np.full(self.values.shape[1], self.observed.sum())
        return self.observed.sum() - self.gaps.sum(0)


def _starts(lengths: Lengths, num_steps: int) -> np.ndarray:
    """Whether each time step is the first of its sequence, from lengths that are checked here."""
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


def times_in(index: pd.Index | None, starts: np.ndarray) -> pd.Index | None:
    """The times in an index, if it holds any. Numbers count only under a name that says so."""
    if isinstance(index, pd.MultiIndex):
        levels = (times_in(index.get_level_values(i), starts) for i in range(index.nlevels))
        found = [times for times in levels if times is not None]
        return found[0] if len(found) == 1 else None
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if not isinstance(index, pd.Index):
        return None
    sequence_indices = np.cumsum(starts)
    if index.dtype.kind in "iuf":
        if str(index.name).lower() not in _CLOCK_NAMES:
            return None
        # A year that repeats only groups the rows.
        is_unique = pd.MultiIndex.from_arrays([sequence_indices, index]).is_unique
        return index if is_unique else None
    if index.inferred_type not in ("string", "date", "datetime"):
        return None
    texts = index.map(str).to_numpy(object)
    if not are_dates(texts):
        return None
    remedy = "Convert the index with pd.to_datetime and a format."
    dates, _ = read_dates(texts, sequence_indices, remedy)
    if dates.hasnans:
        odd = texts[dates.isna().argmax()]
        raise ValueError(f"The index holds dates, but {odd!r} is not one. {remedy}")
    return dates


def _is_nested(X: object) -> bool:
    """Whether it is a list or tuple of lists, arrays or tables."""
    return isinstance(X, list | tuple) and len(X) > 0 and all(map(pd.api.types.is_list_like, X))


def _stacked(tables: Sequence[Any]) -> Any:
    """Data frames, arrays or sparse matrices, one below the other."""
    if len({table.shape[1] for table in tables}) > 1:
        raise ValueError("The sequences in X have different numbers of features.")
    are_frames = [isinstance(table, pd.DataFrame) for table in tables]
    if all(are_frames):
        frame = pd.concat(tables)
        if frame.shape[1] > tables[0].shape[1]:
            raise ValueError("The sequences in X have different columns.")
        return frame
    if any(are_frames):
        raise ValueError("Only some sequences in X name their columns. Give all of one kind.")
    if any(map(sparse.issparse, tables)):
        return sparse.vstack(tables)
    return np.ma.concatenate(tables)


def _joined(X: Any, lengths: Lengths) -> tuple[Any, Lengths]:
    """A list of tables as one table, and their lengths. Any other input is returned as it is."""
    if not _is_nested(X):
        return X, lengths
    if lengths is None and all(getattr(item, "ndim", 0) == 2 for item in X):
        return _stacked(X), [table.shape[0] for table in X]
    if len(set(map(len, X))) > 1:
        raise ValueError(
            f"The items of X have different lengths. If they are sequences, {_FOR_SEQUENCES}."
        )
    return X, lengths


def check_training_shape(X: Any, lengths: Lengths) -> None:
    """Refuse rows that are as likely to be sequences as steps.

    A fitted model needs no such check, since it knows the width of a step.
    """
    if lengths is not None:
        return
    if _is_nested(X) and all(map(pd.api.types.is_scalar, X[0])):
        # A list of lists is in doubt if it is wider than it is long. A list of vectors always is,
        # unless they have one element each.
        width = len(X[0])
        are_lists = isinstance(X[0], list | tuple)
        is_in_doubt = width > len(X) or (width > 1 and not are_lists)
    elif hasattr(X, "__array_namespace__") and X.ndim == 2:
        # One array is in doubt only if it has a few rows, and is far wider than that.
        width = X.shape[1]
        is_in_doubt = 0 < len(X) < _FEW_STEPS and width >= _FEW_STEPS * len(X)
    else:
        return
    if is_in_doubt and len(set(map(len, X))) == 1:
        raise ValueError(
            f"X could be {len(X):,} sequences of {width:,} steps, or {len(X):,} steps of {width:,} "
            f"features. For sequences, {_FOR_SEQUENCES}. For steps, pass lengths=[len(X)]."
        )


def _unstacked(array: np.ndarray, lengths: Lengths) -> tuple[np.ndarray, Lengths]:
    """A 2D array of steps × features, and the lengths of its sequences."""
    if array.ndim not in (1, 2, 3) or (array.ndim == 3 and lengths is not None):
        raise ValueError(
            "X must be steps, steps × features or, without lengths, sequences × steps × features, "
            f"but it has shape {array.shape}."
        )
    if array.ndim == 3:
        return np.concatenate(array), [array.shape[1]] * len(array)
    if array.ndim == 1:
        return array[:, None], lengths
    return array, lengths


def _numeric_values(X: Any, lengths: Lengths) -> tuple[np.ndarray, Lengths]:
    """Dense input as numbers of shape steps × features, with NaN for any that is missing."""
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if isinstance(X, pd.DataFrame):
        dated = X.select_dtypes(["datetime", "datetimetz"]).columns
        if len(dated):
            raise ValueError(f"The column {dated[0]!r} holds dates. Make it the index, or drop it.")
        return as_numeric(X), lengths
    array, lengths = _unstacked(unmasked(X), lengths)
    if array.dtype.kind in "US":
        raise ValueError("X holds text. For symbols, use emission='categorical'.")
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
    return as_numeric(array), lengths


def _feature_names(X: Any) -> pd.Index | None:
    """The names of the columns of dense input. pandas's default labels are no names."""
    if isinstance(X, pd.Series) and X.name is not None:
        return pd.Index([X.name])
    names = getattr(X, "columns", None)
    if names is None or isinstance(names, pd.RangeIndex):
        return None
    return pd.Index(names)


def numeric_sequences(X: Any, lengths: Lengths) -> Sequences:
    """Counts or measurements. A value is missing if it is NaN, None or masked."""
    X, lengths = _joined(X, lengths)
    if isinstance(X, Counts) or sparse.issparse(X) or is_anndata(X):
        counts = as_counts(X)
        starts = _starts(lengths, len(counts))
        observed = np.ones(len(counts), bool)
        times = times_in(counts.row_names, starts)
        return Sequences(counts.matrix, observed, starts, counts.column_names, times=times)

    values, lengths = _numeric_values(X, lengths)
    if not values.shape[1]:
        raise ValueError("X has no features.")
    is_missing = np.isnan(values)
    if is_missing.any():
        values = np.where(is_missing, 0, values)
    # A step that lacks every value is not observed, and so has no gaps.
    observed = ~is_missing.all(1)
    gaps = is_missing
    gaps[~observed] = False
    starts = _starts(lengths, len(values))
    return Sequences(
        values=values,
        observed=observed,
        starts=starts,
        names=_feature_names(X),
        gaps=gaps if gaps.any() else None,
        times=times_in(getattr(X, "index", None), starts),
    )


def symbol_sequences(X: Any, lengths: Lengths) -> Sequences:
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
    if symbols.dtype.kind != "f":
        return symbols
    # Whole numbers come as floats if any step is missing.
    fractions = symbols[symbols % 1 != 0]
    if len(fractions):
        raise ValueError(
            f"X has the fraction {fractions[0]} as a symbol. For measurements, use "
            "emission='gaussian'."
        )
    return symbols.astype(np.int64)


def one_hot(sequences: Sequences, symbols: pd.Index) -> Sequences:
    """Steps × symbols, with a last column for any symbol that is not among them."""
    series = sequences.values
    observed = sequences.observed
    codes = symbols.get_indexer(series[observed])
    codes = np.where(codes < 0, len(symbols), codes)
    indptr = np.cumulative_sum(observed, include_initial=True)
    shape = (len(series), len(symbols) + 1)
    return sequences._replace(values=sparse.csr_array((np.ones(len(codes)), codes, indptr), shape))


def in_training_order(sequences: Sequences, known: pd.Index | None, width: int) -> Sequences:
    """Match the features to the ``known`` names of training or, without those, by position.

    ``width`` is the number of features in training.
    """
    names = sequences.names
    found = sequences.values.shape[1]
    if found != width and (known is None or names is None):
        raise ValueError(f"X has {found} features, but the model was fitted to {width}.")
    if known is None or found == width == 1:  # A single feature needs no name.
        return sequences
    if names is None:
        raise ValueError(
            "The model was fitted to named columns, but X has no names. If its columns are in the "
            "order of training, pass pd.DataFrame(X, columns=model.column_names_)."
        )
    if names.equals(known):
        return sequences

    unmatched = names.symmetric_difference(known, sort=False)
    if len(unmatched):
        fault = "has the new" if unmatched[0] in names else "lacks the"
        raise ValueError(f"X {fault} column {unmatched[0]!r}. It needs the columns of training.")
    if not (names.is_unique and names.size == width):
        raise ValueError("X repeats a column's name, so its columns must be as in training.")
    order = names.get_indexer(known)
    gaps = None if sequences.gaps is None else sequences.gaps[:, order]
    return sequences._replace(values=sequences.values[:, order], names=known, gaps=gaps)


def in_time_order(sequences: Sequences, clock: Clock | None) -> tuple[Sequences, Timeline | None]:
    """Move each row of a matrix to the step of its time. The steps between rows are missing."""
    if sequences.times is None:
        return sequences, None
    timeline = timeline_of(sequences.times, np.cumsum(sequences.starts), clock)
    if timeline is None:
        return sequences, None
    starts = _starts(timeline.lengths, timeline.lengths.sum())
    row_steps = timeline.row_steps
    num_steps = len(starts)
    num_rows = len(row_steps)

    def on_steps(by_row: np.ndarray | sparse.csr_array) -> np.ndarray | sparse.csr_array:
        if sparse.issparse(by_row):
            entries = (np.ones(num_rows, by_row.dtype), (row_steps, np.arange(num_rows)))
            placement = sparse.csr_array(entries, (num_steps, num_rows))
            return (placement @ by_row).sorted_indices()
        by_step = np.zeros((num_steps, *by_row.shape[1:]), by_row.dtype)
        by_step[row_steps] = by_row
        return by_step

    ordered = Sequences(
        values=on_steps(sequences.values),
        observed=on_steps(sequences.observed),
        starts=starts,
        names=sequences.names,
        gaps=None if sequences.gaps is None else on_steps(sequences.gaps),
    )
    return ordered, timeline
