"""How the SQL stores find starts and rewinds without decoding records.

They index the first characters of those records. A record's type comes first in its JSON and a run's id second, so
no column is needed, and a file that cannot be upgraded gives the same answers more slowly.
"""

import msgspec

from ferrule.runtime.protected import redact

HEAD_CHARS = 120
HEAD = f"substr(record, 1, {HEAD_CHARS})"
IS_LANDMARK = """substr(record, 1, 16) IN ('{"type":"run_sta', '{"type":"graph_s', '{"type":"rewound')"""

_LAST_CHARACTER = "\U0010ffff"


def starting_with(text: str) -> tuple[str, str]:
    """The bounds of the texts that start with this one."""
    return text, text + _LAST_CHARACTER


REWINDS = starting_with('{"type":"rewound"')


def starts_of_run(run: str) -> tuple[str, str]:
    return starting_with(f'{{"type":"run_started","run":{_stored(run)}'[:HEAD_CHARS])


def user_field(user: str) -> str:
    return f'"user":{_stored(user)}'


def is_owner(prefix: str) -> bool:
    """A server puts `owner:` before its callers' names, and the stores index that part."""
    return prefix.endswith(":") and prefix.count(":") == 1


def _stored(text: str) -> str:
    return redact(msgspec.json.encode(text).decode())
