"""Recognise passwords, tokens and keys, and keep them out of all that is shown or stored.

`hide` takes them out of settings, by their keys and their place in an address. This process then
remembers them, so that `scrub` can take them out of any text that repeats them, such as an error.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "<hidden>"
_SHORTEST_SCRUBBED = 4  # a shorter value is part of too much other text

# These match a key's words, in lower case and joined by spaces.
_PASSWORD_OR_KEY = re.compile(
    r"(pass ?(word|phrase)|passwd|\bpwd|\b(db|user|smtp) pass"
    r"|(api|access|secret|private|licen[cs]e|auth|account|subscription|client|service|app"
    r"|signing|encryption|ssh|aws|openai|anthropic|wandb|hf) ?key"
    r"|(api|access|auth|bearer|refresh|session) ?token)s?\b"
)
_ENDS_IN_SECRET = re.compile(r"(token|secrets?|\bcredentials?|\bauth(orization)?)( value)?$")
_ONLY_ABOUT_ONE = re.compile(
    r"\b(file|path|dir|name|id|arn|env|var|variable|header|url|len|length|size|count|chars"
    r"|alphabet|type|mode|required|reward|penalty|attempts)$"
)
_TOKEN_OF_A_TEXT_OR_GAME = re.compile(
    r"\b(pad|padding|bos|eos|unk|sep|cls|mask|start|end|stop|special|next|first|last|per|max|min"
    r"|num|n|player|agent|opponent|empty|goal|target) token$"
)

_IN_AN_ADDRESS = re.compile(
    r"""://[^\s/:"]{0,256}:(?P<password>[^\s/"]{1,4096}|(?!\d+/)[^\s@"]{1,4096})@"""
    r"|https?://(?P<token>[\w-]{20,4096})@"
)
_WITHOUT_SCHEME = re.compile(
    r"[\w.-]+(?::|/(?=[^\s/]+@[\w.-]+:\d))([^\s/]+)@[\w.-]+(:\d+)?(/\S*)?"  # Oracle's has a slash
)
# `key=value` in a query or a connection string, and `"key": "value"` in text that is not decoded.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<key>[\w-]{1,100})(\\*["']\s*:\s*|=|:\s+(?=\\*["']))"""
    r"""(?=\\*"(?P<double>[^"]*[^"\\])|'(?P<single>[^']+)|(?P<bare>[^\s&;,"'{}\[\]]+))"""
)
_NO_SECRET = re.compile(r"true|false|null|none|-?\d{1,3}(\.\d+)?", re.IGNORECASE)
_SIGNATURES = ("sig", "signature", "x-amz-signature", "x-goog-signature")

_known: set[str] = set()
_known_pattern: re.Pattern[str] | None = None


def names_a_secret(key: object) -> bool:
    """Whether a key, or any part of a dotted one, names a password, token, secret or API key."""
    if re.fullmatch(r"[\w.]+:[\w.]+", str(key)):  # a wrapper's name, as the key of its arguments
        return False
    return any(map(_is_secret_name, str(key).split(".")))


def _is_secret_name(name: str) -> bool:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    if _ONLY_ABOUT_ONE.search(words) or _TOKEN_OF_A_TEXT_OR_GAME.search(words):
        return False
    return bool(_PASSWORD_OR_KEY.search(words) or _ENDS_IN_SECRET.search(words))


def hide(value: Any, key: object = "") -> Any:
    """A copy of plain data with HIDDEN in place of each secret, which is remembered for `scrub`.

    Beneath a key that names a secret, that is all text and each whole number of four digits or
    more. In other text it is an address's password, and the value of such a key in a query.
    """
    return _hide(value, names_a_secret(key))


def _hide(value: Any, is_secret: bool) -> Any:
    if isinstance(value, Mapping):
        return {key: _hide(item, is_secret or names_a_secret(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # In a list of a program's arguments, the key comes just before its value.
        return [
            _hide(item, is_secret or (_is_option(before) and names_a_secret(before)))
            for before, item in zip([None, *value], value, strict=False)
        ]
    is_text = isinstance(value, str) and value != ""
    if is_secret and (is_text or (type(value) is int and abs(value) >= 1000)):
        remember([str(value), str(value).removeprefix("Bearer ").removeprefix("Basic ")])
        return HIDDEN
    return _hide_in_text(value) if is_text else value


def _is_option(item: Any) -> bool:
    return isinstance(item, str) and item.startswith("--") and "=" not in item


def _hide_in_text(text: str) -> str:
    spans = _spans_in_addresses(text)
    if match := _WITHOUT_SCHEME.fullmatch(text):
        spans.append(match.span(1))
    for match in _ASSIGNMENT.finditer(text):
        is_secret = names_a_secret(match["key"]) or match["key"].lower() in _SIGNATURES
        if is_secret and not _NO_SECRET.fullmatch(match[match.lastgroup or 0]):
            spans.append(match.span(match.lastgroup or 0))
    remember(text[start:end] for start, end in spans)
    return _without_spans(text, spans)


def _spans_in_addresses(text: str) -> list[tuple[int, int]]:
    """Where the addresses in a text hold a password or a token."""
    return [match.span(match.lastgroup or 0) for match in _IN_AN_ADDRESS.finditer(text)]


def _without_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def hidden_places(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The keys that lead to each value from which a secret was taken. A list is one value."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from hidden_places(item, (*keys, str(key)))
    elif HIDDEN in str(value):
        yield keys


def remember(secrets: Iterable[str]) -> None:
    """Have `scrub` take these out of text, also where they are escaped or span several lines."""
    global _known_pattern
    new = set(secrets) - _known
    if not new:
        return
    _known.update(new)
    spellings = {
        spelling
        for secret in _known
        for spelling in _spellings(secret)
        if len(spelling) >= _SHORTEST_SCRUBBED and spelling not in HIDDEN
    }
    patterns = map(_pattern_of, sorted(spellings, key=len, reverse=True))
    _known_pattern = re.compile("|".join(patterns)) if spellings else None


def _spellings(secret: str) -> list[str]:
    encoded = quote(secret, safe="", errors="replace")
    lines = [line.strip() for line in secret.splitlines()]
    as_bytes = repr(secret.encode(errors="replace"))[2:-1]
    escaped = [repr(secret)[1:-1], json.dumps(secret)[1:-1], as_bytes]
    return [secret, *escaped, encoded, unquote(secret), *lines]


def _pattern_of(spelling: str) -> str:
    """A plain word or number counts only where it stands alone, and not within a name or figure."""
    if len(spelling) < 12 and (spelling.isalpha() or spelling.isdigit()):
        return rf"(?<!\w)(?<!\w\.){spelling}(?!\.?\w)"
    return re.escape(spelling)


def remembered() -> frozenset[str]:
    """The secrets that this process knows, to hand to another that it starts."""
    return frozenset(_known)


def forget_all() -> None:
    """Forget every remembered secret, so that one test cannot affect the next."""
    global _known_pattern
    _known.clear()
    _known_pattern = None


def scrub(text: str) -> str:
    """The text without the secrets that this process knows, or the password of any address."""
    if _known_pattern:
        text = _known_pattern.sub(HIDDEN, text)
    if "://" not in text:
        return text
    return _without_spans(text, _spans_in_addresses(text))
