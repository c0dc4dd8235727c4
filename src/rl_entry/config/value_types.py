"""The types of settings. Each reads text by its own rules, and none of them truncates."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rl_entry.config.decoding import decode
from rl_entry.core.errors import did_you_mean

LARGEST_COUNT = 10**15


def _number(value: Any) -> Any:
    value = decode(value) if isinstance(value, str) else value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be a number")
    return value


def _whole_number(value: Any) -> Any:
    number = _number(value)
    if isinstance(number, float) and not number.is_integer():
        raise ValueError("must be a whole number")
    return int(number)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def one_of(*choices: str) -> BeforeValidator:
    """Matches in any case. `None` and booleans match the words that they were decoded from."""

    def choose(value: Any) -> str:
        for choice in choices:
            if str(value).lower() == choice.lower():
                return choice
        hint = did_you_mean(str(value), choices)
        raise ValueError(f"must be {' or '.join(choices)}.{hint}".rstrip("."))

    return BeforeValidator(choose)


Whole = Annotated[int, Field(ge=0, le=LARGEST_COUNT), BeforeValidator(_whole_number)]
Count = Annotated[int, Field(ge=1, le=LARGEST_COUNT), BeforeValidator(_whole_number)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), BeforeValidator(_number)]
PositiveOrInfinite = Annotated[float, Field(gt=0), BeforeValidator(_number)]
Numbers = Annotated[list[Number], Field(min_length=1), BeforeValidator(_as_list)]
Text = Annotated[str, Field(min_length=1)]
Importable = Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]
Auto = Annotated[str, one_of("auto")]
