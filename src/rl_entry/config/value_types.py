"""The types of settings. Each reads text by its own rules, and none of them truncates."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rl_entry.config.decoding import decoded
from rl_entry.core.errors import did_you_mean

LARGEST_COUNT = 10**15
_REFERENCE = r"[\w.]+:[\w.]+"


def _number(value: Any) -> Any:
    value = decoded(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be a number")
    return value


def _whole_number(value: Any) -> Any:
    number = _number(value)
    if isinstance(number, float) and not number.is_integer():
        raise ValueError("must be a whole number")
    return int(number)


def _as_list(value: Any) -> Any:
    """Take a single value for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def one_of(*choices: str, or_text: bool = False) -> BeforeValidator:
    """A validator that accepts one of the words, in any case, and with `or_text` other text too.

    `None` and booleans match the words that they were decoded from.
    """

    def choose(value: Any) -> str:
        for choice in choices:
            if str(value).lower() == choice.lower():
                return choice
        if or_text and isinstance(value, str):
            return value
        hint = did_you_mean(str(value), choices)
        raise ValueError(f"must be {' or '.join(choices)}.{hint}".rstrip("."))

    return BeforeValidator(choose)


def _convolution(value: Any) -> list[Any]:
    """Check one layer of `model.conv_filters`. A kernel or a stride may be a pair."""

    def size(part: Any) -> int | list[int]:
        pair = isinstance(part, list | tuple) and len(part) == 2
        numbers = [_whole_number(number) for number in (part if pair else [part])]
        if not all(0 < number <= 16_384 for number in numbers):
            raise ValueError("must hold sizes from 1 to 16384")
        return numbers if pair else numbers[0]

    is_row = isinstance(value, list | tuple) and len(value) >= 3
    if not is_row or list(value[3:]) not in ([], ["same"], ["valid"]):
        raise ValueError("must be [channels, kernel, stride], and optionally same or valid")
    return [size(_number(value[0])), size(value[1]), size(value[2]), *value[3:]]


def _wrapper(value: Any) -> Any:
    """Check one entry of `env.wrappers`."""
    is_call = isinstance(value, dict) and len(value) == 1
    name, arguments = next(iter(value.items())) if is_call else (value, None)
    if not (re.fullmatch(_REFERENCE, str(name)) and isinstance(arguments, dict | None)):
        raise ValueError("must be module:callable, or {module:callable: {arguments}}")
    return value


def _callbacks(value: Any) -> Any:
    """Check the entries of `callbacks`. A single one is taken for a list of one."""
    try:
        return [] if value is None else [_wrapper(entry) for entry in _as_list(value)]
    except ValueError:
        raise ValueError("must list module:Class, or {module:Class: {arguments}}") from None


def _opponent(value: Any) -> str:
    if not re.fullmatch(f"self|random|{_REFERENCE}", str(value)):
        raise ValueError("must be self, random or module:function")
    return str(value)


def _metric_name(value: Any) -> str:
    """Check a metric's name. It goes into log lines, where a regex must be able to find it."""
    if not re.fullmatch(r"[\w./-]{1,64}", str(value)):
        raise ValueError("must be named with up to 64 letters, digits and . / - _")
    return str(value)


def reason_of(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors for these types, worded as "must be ..."."""
    if error["type"] == "string_pattern_mismatch":
        if ":" in error["ctx"]["pattern"]:
            return "must have the form module:function"
        return "must name policies with up to 64 letters, digits, - and _"
    message: str = error["msg"]
    return message.removeprefix("Value error, ").replace("Input should", "must")


Whole = Annotated[int, Field(ge=0, le=LARGEST_COUNT), BeforeValidator(_whole_number)]
Count = Annotated[int, Field(ge=1, le=LARGEST_COUNT), BeforeValidator(_whole_number)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), BeforeValidator(_number)]
PositiveOrInfinite = Annotated[float, Field(gt=0), BeforeValidator(_number)]
Numbers = Annotated[list[Number], Field(min_length=1), BeforeValidator(_as_list)]
Text = Annotated[str, Field(min_length=1)]
Keys = Annotated[list[Text], Field(max_length=1000), BeforeValidator(_as_list)]
Importable = Annotated[str, Field(pattern=f"^{_REFERENCE}$")]
Auto = Annotated[str, one_of("auto")]
PolicyId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
MetricName = Annotated[str, BeforeValidator(_metric_name)]
Convolution = Annotated[list[Any], BeforeValidator(_convolution)]
Wrapper = Annotated[Any, BeforeValidator(_wrapper)]
CallbackList = Annotated[list[Any], Field(max_length=20), BeforeValidator(_callbacks)]
Opponent = Annotated[str, BeforeValidator(_opponent)]
# A heading such as 2024 is decoded as a number.
Column = Annotated[Text, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Columns = Annotated[list[Column], Field(min_length=1), BeforeValidator(_as_list)]
