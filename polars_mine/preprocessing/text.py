"""Conversion of text to bags of words, for the sparse-vector metrics."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from polars_mine.core.arrays import argsort_stable, flatten_lists, gather_list_series
from polars_mine.core.dtypes import is_text
from polars_mine.core.encoding import encode_values
from polars_mine.core.groups import Groups
from polars_mine.core.validation import check_boolean, check_string

_BAG_DTYPE = pl.List(pl.Struct({"word": pl.String, "count": pl.UInt32}))


def bag_of_words(
    text: pl.Expr, *, pattern: str = r"\w+", lowercase: bool = True, stop_words: Iterable[str] = ()
) -> pl.Expr:
    """Count the words of each text.

    Parameters
    ----------
    pattern
        The regular expression that matches one word.
    lowercase
        Convert words and `stop_words` to lower case.
    stop_words
        Words to exclude.

    Returns
    -------
    Expr or Series
        A List of (`word`, `count`) Structs sorted by word, or null for a null text. The metrics
        "cosine", "jaccard", "tanimoto", "euclidean" and "manhattan" accept it.

    Examples
    --------
    >>> pl.Series(["To be, or not to be", None]).mine.bag_of_words(stop_words=["or"])[0].to_list()
    [{'word': 'be', 'count': 2}, {'word': 'not', 'count': 1}, {'word': 'to', 'count': 2}]
    """
    check_string("pattern", pattern)
    check_boolean("lowercase", lowercase)
    stop_list = list(stop_words) if isinstance(stop_words, Iterable) else [None]
    if isinstance(stop_words, str) or not all(isinstance(word, str) for word in stop_list):
        raise TypeError(f"`stop_words` must be a list of strings; got {stop_words!r}.")
    try:
        pl.Series([""]).str.extract_all(pattern)
    except pl.exceptions.ComputeError as error:
        raise ValueError(f"`pattern` must be a regular expression; got {pattern!r}.") from error
    words, excluded_words = (
        text.pipe_with_dtype(_cast_to_string).str.extract_all(pattern),
        pl.Series([*stop_list, ""], dtype=pl.String),  # an empty match is not a word
    )
    if lowercase:
        words, excluded_words = (
            words.list.eval(pl.element().str.to_lowercase()),
            excluded_words.str.to_lowercase(),
        )
    return words.map_batches(partial(_count_words, excluded_words), _BAG_DTYPE, is_elementwise=True)


def _cast_to_string(text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if not is_text(dtype) and dtype != pl.Null:
        raise TypeError(f"`bag_of_words` requires text; got {dtype}. Cast it to String.")
    return text.cast(pl.String)


def _count_words(stop_words: pl.Series, word_lists: pl.Series) -> pl.Series:
    """Sort the words within each list and run-length encode them, for all lists at once."""
    offsets, words = flatten_lists(word_lists)
    codes, vocabulary = encode_values(words)
    # `list.sort` is ten times slower inside a callback of the streaming engine.
    codes = codes[argsort_stable(Groups.from_offsets(offsets).ids, codes)]
    is_first = np.ones(len(codes) + 1, np.bool_)
    is_first[1:-1] = codes[1:] != codes[:-1]
    is_first[offsets] = True
    run_offsets = np.flatnonzero(is_first)
    word_counts = pl.DataFrame(
        {
            "word": vocabulary.gather(codes[run_offsets[:-1]]),
            "count": np.diff(run_offsets).astype(np.uint32),
        }
    )
    kept_indices = (~word_counts["word"].is_in(stop_words.implode())).arg_true().to_numpy()
    bags = gather_list_series(
        np.searchsorted(run_offsets[kept_indices], offsets), word_counts.to_struct(), kept_indices
    )
    return bags.to_frame().select(pl.when(word_lists.is_not_null()).then(pl.first())).to_series()
