"""The environment that a child process gets."""

import os
import re
from collections.abc import Mapping

from ferrule.runtime.secrets import may_be_secret

_ORDINARY = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|TERM|USER|LOGNAME|CI|NO_COLOR|PYTHONPATH|JAVA_HOME"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|(?i:(https?|all|no)_proxy)"
    r"|(PIP|UV)_(INDEX|INDEX_URL|DEFAULT_INDEX|EXTRA_INDEX_URL|TRUSTED_HOST)|(?i:npm_config_registry)|GOPROXY"
)


def child_environment(extra: Mapping[str, str] | None = None, *, minimal: bool = False) -> dict[str, str]:
    """This process's variables without the secret ones, then `extra` as given.

    A secret cannot always be told by its look, so `minimal` keeps only a short list of ordinary names.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if (not minimal or _ORDINARY.fullmatch(name)) and not _is_withheld(name, value)
    }
    return inherited | dict(extra or {})


def proxy_variables(port: int) -> dict[str, str]:
    """Programs disagree on the case, and Node reads them only when told to."""
    values = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{port}")
    values["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
    return values | {name.upper(): value for name, value in values.items()} | {"NODE_USE_ENV_PROXY": "1"}


def _is_withheld(name: str, value: str) -> bool:
    # Git's variables carry login headers, and it refuses to start with only some of them.
    is_gits = name == "GIT_CONFIG_COUNT" or name.startswith(("GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"))
    return is_gits or may_be_secret(name, value)
