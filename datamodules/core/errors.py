"""The error for anything that a user can put right, and helpers to word it."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any


class DataError(ValueError):
    """Bad input, a bad option or a refused checkpoint. The CLI prints it without a traceback."""


def bad_line(file: object, line: int, cause: str) -> DataError:
    return DataError(f"{file}, line {line}: {cause}")


def quote(text: object, limit: int = 60) -> str:
    """A user's text, shortened and with its control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def without_credentials(text: str) -> str:
    """`text`, less the user name, the password and the query of each URL in it. A query may be signed."""
    text = re.sub(r"(?<=://)[^/\s]*:[^\s]*@", "", text)
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)


def unknown(kind: str, name: object, known: Iterable[str]) -> DataError:
    known = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return DataError(f"Unknown {kind} {quote(name)}.{hint} Choose from: {', '.join(known)}.")


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Each value that differs, with both sides. Empty if none does."""
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in changed)


def require_at_least(minimum: int, **options: int | None) -> None:
    for name, value in options.items():
        if value is not None and (not hasattr(value, "__index__") or value < minimum):
            raise DataError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def require_share(**options: float) -> None:
    for name, value in options.items():
        if not 0 < value < 1:
            raise DataError(f"{name} must be between 0 and 1, not {value}.")


def require_names(option: str, names: Iterable[str], known: Collection[str]) -> None:
    if isinstance(names, str):
        raise DataError(f"{option} is a list of names, such as [{next(iter(known))!r}].")
    for name in names:
        if name not in known:
            raise unknown(f"name in {option}:", name, known)


def require_delimiter(delimiter: str | None) -> str | None:
    """The character itself. A shell passes a tab as `\\t`."""
    character = "\t" if delimiter in ("\\t", "tab") else delimiter
    if character is not None and (len(character) != 1 or not character.isascii() or character in '"\r\n'):
        raise DataError(f"delimiter must be one ASCII character, not {quote(delimiter)}.")
    return character
