"""The environment that a child process gets."""

import os
import re
from collections.abc import Mapping

from ferrule.runtime.protected import KEY_PREFIXES, redact

_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|CONNECTION_?STRING|WEBHOOK|AUTHORIZATION|_HEADERS$"
    r"|(KEYS?|TOKEN)(_|\d|$)|(^|_)(PASS|PAT|DSN|JWT|COOKIE|AUTH|TOKENS)(_(?!SOCK)|\d|$)|_PWD$",
    re.IGNORECASE,
)
# A login in a URL or a connection string, a private key, or the prefix of a well-known kind of key.
_SECRET_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s]+@|://[\w-]{20,}@|(?i:\b(password|pwd)=)|PRIVATE KEY-----"
    rf"|^({KEY_PREFIXES})[\w-]{{16,}}$"
)
_ORDINARY = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|TERM|USER|LOGNAME|CI|NO_COLOR|PYTHONPATH|JAVA_HOME"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|(?i:(https?|all|no)_proxy)"
)


def child_environment(extra: Mapping[str, str] | None = None, *, minimal: bool = False) -> dict[str, str]:
    """This process's variables without the secret ones, then `extra` as given.

    A secret cannot always be told by its look, so `minimal` keeps only a short list of ordinary names.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if (not minimal or _ORDINARY.fullmatch(name)) and not is_secret(name, value)
    }
    return inherited | dict(extra or {})


def is_secret(name: str, value: str) -> bool:
    if name == "GIT_CONFIG_COUNT" or name.startswith(("GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")):
        return True  # These carry login headers, and git refuses to start with only some of them.
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value)) or redact(value) != value
