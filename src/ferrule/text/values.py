"""Any value as the text that a model or a person reads."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from typing import Any

import msgspec

from ferrule.text.safe import storable

MAX_ITEMS = 100_000


def to_text(value: Any) -> str:
    """Text stays as it is; the rest becomes JSON, or its `repr` where JSON cannot hold it."""
    if isinstance(value, str):
        return str.__str__(value)
    if value is None:
        return ""
    if type(value) is float:
        return repr(value)  # JSON would turn nan and inf into null.
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"(binary data, {len(value):,} bytes)"
    if isinstance(value, Iterator):
        value = _first_items(value)  # Or a failed try at JSON would use it up.
    try:
        encoded = _encoder.encode(value)
    except _IterationFailed as failure:
        raise failure.args[0] from None
    except (TypeError, ValueError, RecursionError, OverflowError):
        return repr(value)
    # A date, a path or a decimal reads better without JSON's quotes.
    return msgspec.json.decode(encoded, type=str) if encoded.startswith(b'"') else encoded.decode()


class _IterationFailed(Exception):
    """Carries a generator's own exception past the fallback to `repr`, which would hide it."""


def _first_items(iterable: Iterable[Any]) -> list[Any]:
    items = list(islice(iterable, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        items[-1] = f"... stopped after {MAX_ITEMS:,} items"
    return items


def _simplify(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, PurePath):
        return storable(str(value))
    if hasattr(value, "_mapping"):  # A SQLAlchemy row.
        return dict(value._mapping)
    if hasattr(value, "columns") and hasattr(value, "to_csv"):  # A data frame; its index may carry meaning.
        return value.to_csv()
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping) or (hasattr(value, "keys") and hasattr(value, "__getitem__")):
        names = list(value.keys())
        # A joined row may have two columns of one name.
        return dict(value) if len(set(names)) == len(names) else list(zip(names, value, strict=True))
    if hasattr(value, "isoformat"):
        return value.isoformat()
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    if isinstance(value, Iterable):
        try:
            return _first_items(value)
        except Exception as error:
            raise _IterationFailed(error) from error
    if str(value) == object.__repr__(value):  # An address would tell the model nothing.
        public = {key: item for key, item in getattr(value, "__dict__", {}).items() if key[0] != "_"}
        return public or f"<{type(value).__name__}>"
    return str(value)


_encoder = msgspec.json.Encoder(enc_hook=_simplify)
