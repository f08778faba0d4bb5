"""Taking sequences apart: their steps, where each sequence starts, and which steps are missing."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import warn
from jaxcount.counts.containers import is_anndata
from jaxcount.counts.prepared import as_counts
from jaxcount.counts.table import Counts
from jaxcount.counts.validation import as_numeric, unmasked

MAX_STEPS = 2**25


class Sequences(NamedTuple):
    """Sequences laid end to end.

    Attributes:
        values: steps × features, dense or sparse and 0 where missing, or a Series of symbols.
        observed: whether each step has values.
        starts: whether each is the first of its sequence.
        names: those of the features, if the input has any.
    """

    values: Any
    observed: np.ndarray
    starts: np.ndarray
    names: pd.Index | None


def _starts(lengths: Any, num_steps: int) -> np.ndarray:
    if not num_steps:
        raise ValueError("X has no steps.")
    if num_steps > MAX_STEPS:
        raise ValueError(f"X has {num_steps:,} steps, and the limit is {MAX_STEPS:,}.")
    lengths = np.asarray([num_steps] if lengths is None else lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 1).any():
        raise ValueError("lengths must be a list of whole numbers of at least 1.")
    if (total := lengths.sum(dtype=float)) != num_steps:
        raise ValueError(f"lengths add up to {total:,.0f}, but X has {num_steps:,} steps.")
    starts = np.zeros(num_steps, bool)
    starts[np.cumsum(lengths) - lengths] = True
    return starts


def _warn_of_dates(X: Any, starts: np.ndarray) -> None:
    """Steps are taken as they come, so say if an index of dates is out of order or has gaps."""
    if not isinstance(index := getattr(X, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
        return
    later = np.flatnonzero(~starts)
    gaps = np.diff(index.asi8)[later - 1]
    if (gaps <= 0).any():
        step, advice = later[(gaps <= 0).argmax()], "Sort it, or give the sequences' lengths."
    elif len(gaps) and index.freq is None and (jumps := gaps > 1.5 * np.median(gaps)).any():
        step, advice = later[jumps.argmax()], "For missing steps, use X.asfreq."
    else:
        return
    warn(f"X goes from {index[step - 1]} to {index[step]}, which counts as one step. {advice}")


def _refuse_ragged(X: Any) -> None:
    is_nested = isinstance(X, list | tuple) and all(pd.api.types.is_list_like(x) for x in X)
    if is_nested and len(set(map(len, X))) > 1:
        raise ValueError(
            "The items of X have different lengths. If they are sequences, pass "
            "np.concatenate(X), and lengths=[len(x) for x in X]."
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
    """Counts or measurements. A step is missing if all its values are NaN, None or masked."""
    if isinstance(X, Counts) or sparse.issparse(X) or is_anndata(X):
        counts = as_counts(X)
        starts = _starts(lengths, len(counts))
        return Sequences(counts.matrix, np.ones(len(counts), bool), starts, counts.column_names)
    _refuse_ragged(X)
    table = X.to_frame() if isinstance(X, pd.Series) else X
    if not isinstance(table, pd.DataFrame):
        array, lengths = _unstacked(unmasked(table), lengths)
        if array.dtype.kind in "US":
            raise ValueError("X holds text. For symbols, use emission='categorical'.")
        table = np.where(pd.isna(array), np.nan, array) if array.dtype == object else array
    else:
        for name in table.select_dtypes(["datetime", "datetimetz"]).columns[:1]:
            raise ValueError(f"The column {name!r} holds dates. Make it the index, or drop it.")
    names = getattr(X, "columns", None)
    if isinstance(X, pd.Series) and X.name is not None:
        names = [X.name]
    values = as_numeric(table)
    if not values.shape[1]:
        raise ValueError("X has no features.")
    gaps = np.isnan(values)
    observed = ~gaps.all(1)
    if (partial := gaps.any(1) & observed).any():
        raise ValueError(
            f"Step {partial.argmax()} lacks some of its values, but not all. Fill them in, or mark "
            "the whole step as missing."
        )
    values = values if observed.all() else np.where(gaps, 0, values)
    names = None if names is None or isinstance(names, pd.RangeIndex) else pd.Index(names)
    _warn_of_dates(X, starts := _starts(lengths, len(values)))
    return Sequences(values, observed, starts, names)


def symbol_sequences(X: Any, lengths: Any) -> Sequences:
    """One symbol for each step. A string is a sequence of characters."""
    _refuse_ragged(X)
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
    _warn_of_dates(symbols, starts := _starts(lengths, len(symbols)))
    return Sequences(symbols, symbols.notna().to_numpy(), starts, None)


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
    series, observed = sequences.values, sequences.observed
    codes = symbols.get_indexer(series[observed]) % (len(symbols) + 1)
    arrays = np.ones(len(codes)), codes, np.cumulative_sum(observed, include_initial=True)
    return sequences._replace(values=sparse.csr_array(arrays, (len(series), len(symbols) + 1)))


def in_training_order(sequences: Sequences, names: pd.Index | None, width: int) -> Sequences:
    """Match the features by name if both sides have names, and otherwise by position."""
    own, values = sequences.names, sequences.values
    is_single = width == values.shape[1] == 1
    if own is not None and names is not None and not (is_single or own.equals(names)):
        if len(odd := own.symmetric_difference(names, sort=False)):
            side = "has the new" if odd[0] in own else "lacks the"
            raise ValueError(f"X {side} column {odd[0]!r}. It needs the columns of training.")
        if not (own.is_unique and names.is_unique):
            raise ValueError("X repeats a column's name, so its columns must be as in training.")
        values = values[:, own.get_indexer(names)]
    if values.shape[1] != width:
        raise ValueError(f"X has {values.shape[1]} features, but the model was fitted to {width}.")
    return sequences._replace(values=values)
