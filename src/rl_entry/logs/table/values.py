"""Turn a column's cells into numbers, whether they are typed, text, categories or lists."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rl_entry.core.cells import (
    MAYBE_THOUSANDS,
    MISSING,
    NUMPY_WORDS,
    category_in,
    list_in,
    number_in,
)
from rl_entry.core.errors import BadInput, shortened
from rl_entry.logs.table.files import Cells
from rl_entry.logs.table.formats import as_numpy, first_true
from rl_entry.spaces.actions import Array
from rl_entry.spaces.columns import never_seen

MOST_CATEGORIES = 1000
FEW_VALUES = 20
LARGEST = float(np.finfo(np.float32).max)
EMPTY = "the cell is empty"

_LONGEST_SYMBOL = 2  # in so few letters, case may well have a meaning
_NUMBER = r"^([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity))$"
_CODE = r"^\s*0\d+\s*$"  # digits with a leading zero, such as a postcode, are text
_NO_VALUE = re.compile(r"|nan|#\S+[!?]|#n/a", re.IGNORECASE)  # not even as a category
_WITH_THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,'\u2019\s]\d{2,3})+([.,]\d+)?")
_WITH_UNIT = re.compile(r"[-+(]?[$€£¥]?\s?-?\d[\d.,'\s]*([%$€£)]|[A-Z]{3})?-?")


class NotANumber(BadInput):
    """A cell holds a word. That is a fault unless the column is one of categories."""


class HoldsText(Exception):
    """A column that began with numbers has a word further down, so it must be read again."""

    def __init__(self, name: str, fault: NotANumber) -> None:
        self.name, self.fault = name, fault


class GrowingArray:
    """An array to which batches of rows are added, without a second copy of it in memory."""

    def __init__(self, dtype: Any, shape: Sequence[int] = ()) -> None:
        self.array: Array = np.empty((0, *shape), dtype)

    def add(self, rows: Array) -> None:
        count, *shape = self.array.shape
        self.array.resize((count + len(rows), *shape), refcheck=False)
        self.array[count:] = rows.reshape(len(rows), *shape)


class ColumnReader:
    """Reads one column of an observation or an action, which holds numbers or else categories.

    With `known` categories, it holds those. Otherwise it may hold any if `may_be_text`, and does if
    an earlier reading met a word, whose fault is `first_word`.
    """

    def __init__(
        self,
        name: str,
        *,
        known: Sequence[str] = (),
        may_be_text: bool = False,
        first_word: NotANumber | None = None,
    ) -> None:
        self.name, self._may_be_text, self._first_word = name, may_be_text, first_word
        self.shape: tuple[int, ...] = ()
        self.is_text, self.is_boolean = bool(known or first_word), True
        self._codes = {category: code for code, category in enumerate(known)}
        self._is_closed, self._has_begun = bool(known), False
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def read(self, cells: Cells) -> Array:
        """The values of a batch as [rows, width]. A category is its number by first appearance."""
        is_first, self._has_begun = not self._has_begun, True
        if not self.is_text:
            try:
                values = numbers(cells, codes_are_text=self._may_be_text)
            except NotANumber as fault:
                if not self._may_be_text or self.shape:
                    raise
                if not is_first:
                    raise HoldsText(self.name, fault) from None
                self.is_text, self._first_word = True, fault
            else:
                self.shape = values.shape[1:] if is_first else self.shape
                if values.shape[1:] != self.shape:
                    raise cells.fault(0, _other_length(values.shape[1:], self.shape))
                self.is_boolean = self.is_boolean and _holds_booleans(cells)
                return values.reshape(len(values), -1)
        return self._category_codes(cells)[:, None]

    def _category_codes(self, cells: Cells) -> Array:
        texts, indices = distinct_texts(cells)
        codes, counts = [], np.bincount(indices).tolist()
        for position, text in enumerate(texts):
            if (category := category_in(text)) not in self._codes:
                self._add(category, cells, first_with(indices, position))
            self._counts[category] += counts[position]
            codes.append(self._codes[category])
        return np.array(codes)[indices]

    def _add(self, category: str, cells: Cells, index: int) -> None:
        if _NO_VALUE.fullmatch(category):
            raise cells.fault(index, f"{category} stands for no value" if category else EMPTY)
        if self._is_closed:
            raise cells.fault(index, never_seen(category, list(self._codes)))
        if len(self._codes) == MOST_CATEGORIES:
            self._check_is_text()
            raise cells.fault(
                index,
                f"the column has over {MOST_CATEGORIES:,} different texts, as an id or a time has, "
                "and nothing can be learned from those. Leave it out, or group its values",
            )
        self._codes[category] = len(self._codes)
        self._first_places[category] = cells.place(index)

    def categories(self) -> tuple[tuple[str, ...], Array]:
        """After the last row: the sorted categories, and by first appearance the index of each."""
        if self._is_closed:
            return tuple(self._codes), np.arange(len(self._codes))
        self._check_is_text()
        ordered = sorted(self._codes)
        index_of = {category: index for index, category in enumerate(ordered)}
        return tuple(ordered), np.array([index_of[category] for category in self._codes])

    def two_spellings(self) -> str | None:
        """A sentence about two categories that differ only in case or a full stop, if any do."""
        commonest: dict[str, str] = {}
        for text, _ in self._counts.most_common():
            word = unicodedata.normalize("NFKC", text).casefold().rstrip(".\0")
            if commonest.setdefault(word, text) != text and len(word) > _LONGEST_SYMBOL:
                return (
                    f"{self._first_places[text]}: {shortened(text)} may be another spelling of "
                    f"{shortened(commonest[word])}"
                )
        return None

    def _check_is_text(self) -> None:
        """Refuse numbers among which a word has strayed, and numbers that are dressed up.

        Words and numbers are categories together if the words are the majority, or if they are
        common among a few values, as in 1, 2 and 3+.
        """
        counts = self._counts
        words = [text for text in counts if number_in(text) is None]
        if not words and any(re.match(_CODE, text) for text in counts):
            return
        if not words:
            assert self._first_word is not None  # as nothing else makes a column one of text
            raise self._first_word
        is_few = len(counts) <= FEW_VALUES
        dressed = [
            text
            for text in words
            if _WITH_THOUSANDS.fullmatch(text) or (not is_few and _WITH_UNIT.fullmatch(text))
        ]
        if len(dressed) > len(words) / 2:
            raise NotANumber(f"{self._first_places[dressed[0]]}: {_not_a_number(dressed[0])}")
        if len(words) < len(counts):
            meant = (text for text in words if text == "none" or not MISSING.fullmatch(text))
            rows = sum(counts[text] for text in meant)
            if rows <= counts.total() / 2 and not (is_few and rows >= max(counts.total() / 20, 10)):
                raise NotANumber(f"{self._first_places[words[0]]}: {_not_a_number(words[0])}")


def plain(cells: Cells) -> Any:
    """The array in one of Arrow's basic types. Refuses an empty cell."""
    array = cells.array
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count:
        raise cells.fault(first_true(array.is_null()) or 0, EMPTY)
    return array


def is_list(array: Any) -> bool:
    return isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def is_number(array: Any) -> bool:
    kind = array.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def texts(cells: Cells) -> Any:
    """The cells as an Arrow array of text."""
    array = plain(cells)
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        raise cells.fault(
            0, f"its type, {shortened(array.type)}, cannot be used here. Give each value a column"
        ) from None


def distinct_texts(cells: Cells) -> tuple[list[str], Array]:
    """The different texts of the cells by first appearance, and the index of each cell's."""
    encoded = texts(cells).dictionary_encode()
    return encoded.dictionary.to_pylist(), as_numpy(encoded.indices)


def first_with(codes: Array, code: int) -> int:
    """The index of the first cell that has this code."""
    return int((codes == code).argmax())


def single_numbers(cells: Cells, largest: float = LARGEST) -> Array:
    """The cells of a column that has one number in each."""
    values = numbers(cells, largest=largest)
    if values.size != len(values):
        raise cells.fault(0, "it holds a list, where one number is needed")
    return values.ravel()


def numbers(cells: Cells, *, codes_are_text: bool = False, largest: float = LARGEST) -> Array:
    """The cells as [rows, ...] of float64. Raises NotANumber for a word, and otherwise BadInput."""
    array = plain(cells)
    if is_list(array):
        values = _typed_lists(replace(cells, array=array))
    elif is_number(array):
        values = as_numpy(array.cast(pa.float64(), safe=False))
    elif (shape := _list_shape(cells, (array := texts(cells))[0].as_py())) is not None:
        values = _printed_lists(replace(cells, array=array), shape)
    else:
        values = _printed_numbers(replace(cells, array=array))
        if codes_are_text and (values == np.rint(values)).all():
            index = first_true(pc.match_substring_regex(array, _CODE))
            if index is not None:
                cause = f"{array[index]} is a code, among other numbers"
                raise NotANumber(f"{cells.place(index)}: {cause}")
    if (index := first_true(~(np.abs(values) <= largest).ravel())) is not None:
        value = values.ravel()[index]
        cause = "is too large" if np.isfinite(value) else "is not a finite number"
        raise cells.fault(index // (values.size // len(values)), f"{value} {cause}")
    return values


def _printed_numbers(cells: Cells, *, in_list: bool = False) -> Array:
    """Numbers from text, with either decimal mark, and with true and false as 1 and 0."""
    array, marks = cells.array, "."
    try:
        array[:8].cast(pa.float64())  # Arrow is slow to fail on a whole column
        values = array.cast(pa.float64())
    except pa.ArrowInvalid:
        tidy, marks = pc.ascii_lower(pc.utf8_trim_whitespace(array)), ".,"
        for old, new in ((",", "."), ("\N{MINUS SIGN}", "-")):
            tidy = pc.replace_substring(tidy, old, new)
        for word, digit in (("true", "1"), ("false", "0")):
            if first_true(pc.starts_with(tidy, word)) is not None:
                tidy = pc.replace_substring_regex(tidy, f"^{word}_?$", digit)
        if (index := first_true(pc.invert(pc.match_substring_regex(tidy, _NUMBER)))) is not None:
            text = array[index].as_py().strip()
            kind = NotANumber if text and not in_list else BadInput
            raise kind(f"{cells.place(index)}: {_not_a_number(text)}") from None
        values = pc.ascii_ltrim(tidy, "+").cast(pa.float64())
    if not in_list:  # a list is printed by a program, with points whatever the file's mark is
        _note_decimal_marks(cells, marks)
    return as_numpy(values)


def _note_decimal_marks(cells: Cells, marks: str) -> None:
    """Show the file's reader of numbers those cells that tell which decimal mark it has."""
    reader = cells.file.numbers
    for mark in marks:
        if reader.is_decimal(mark):
            continue
        has_mark = as_numpy(pc.match_substring(cells.array, mark))
        if has_mark.any():
            pattern = rf"^\s*{MAYBE_THOUSANDS.pattern}\s*$"
            is_clear = has_mark & ~as_numpy(pc.match_substring_regex(cells.array, pattern))
            index = int((is_clear if is_clear.any() else has_mark).argmax())
            try:
                reader.read(cells.array[index].as_py(), cells.place(index))
            except ValueError as error:
                raise BadInput(str(error)) from None


def _not_a_number(text: str) -> str:
    if not text:
        return EMPTY
    if text == "...":
        return "NumPy has left out part of the list. Save it with tolist()"
    is_dressed = _WITH_THOUSANDS.fullmatch(text) or _WITH_UNIT.fullmatch(text)
    advice = "; save it without thousands separators or units" if is_dressed else ""
    return f"{shortened(text)} is not a number{advice}"


def _holds_booleans(cells: Cells) -> bool:
    array = plain(cells)
    while is_list(array):
        array = array.flatten()
    if is_number(array):
        return bool(array.type == pa.bool_())
    return first_true(pc.match_substring_regex(array.cast(pa.string()), r"\d")) is None


def _list_shape(cells: Cells, text: str) -> tuple[int, ...] | None:
    """The shape of the list of numbers that a cell prints, or None if it holds something else."""
    item: Any = list_in(text)
    shape = []
    while isinstance(item, list):
        if not item:
            raise cells.fault(0, "the list is empty")
        shape.append(len(item))
        item = item[0]
    is_category = shape and number_in(item.rstrip("_")) is None and not re.search("[,'\"]", text)
    return tuple(shape) if shape and not is_category else None


def _printed_lists(cells: Cells, shape: tuple[int, ...]) -> Array:
    """Lists of that shape from text, as JSON, Python or NumPy prints them."""
    array, width = cells.array, math.prod(shape)
    if first_true(pc.match_substring(array, "(")) is not None:
        array = pc.replace_substring_regex(array, rf"{NUMPY_WORDS}|[()]", " ")
    for mark in "[]," if len(shape) > 1 else ",":
        array = pc.replace_substring(array, mark, " ")
    lists = pc.ascii_split_whitespace(pc.ascii_trim(array, "[] \t\r\n"))
    lengths = as_numpy(lists.value_lengths())
    items = replace(cells, array=lists.flatten(), numbers=cells.numbers.repeat(lengths))
    values = _printed_numbers(items, in_list=True)
    if (index := first_true(lengths != width)) is not None:
        raise cells.fault(index, _other_length((int(lengths[index]),), (width,)))
    if np.isfinite(values).all():  # or else that is the fault to tell of
        is_closed = pc.match_substring_regex(cells.array, r"[\])]\s*$")
        if (index := first_true(pc.invert(is_closed))) is not None:
            raise cells.fault(index, "the list is not closed")
    return values.reshape(-1, *shape)


def _typed_lists(cells: Cells) -> Array:
    """Lists from Parquet or JSON, which may be nested."""
    lengths = as_numpy(pc.list_value_length(cells.array))
    if not lengths[0]:
        raise cells.fault(0, "the list is empty")
    if (index := first_true(lengths != lengths[0])) is not None:
        raise cells.fault(index, _other_length((int(lengths[index]),), (int(lengths[0]),)))
    items = replace(cells, array=cells.array.flatten(), numbers=cells.numbers.repeat(lengths[0]))
    try:
        values = numbers(items)
    except NotANumber as fault:
        raise BadInput(*fault.problems) from None
    return values.reshape(len(lengths), -1, *values.shape[1:])


def _other_length(shape: Sequence[int], usual: Sequence[int]) -> str:
    def described(shape: Sequence[int]) -> str:
        return f"a list of {' by '.join(map(str, shape))}" if shape else "one number"

    return f"it holds {described(shape)}, but the rows above hold {described(usual)}"
