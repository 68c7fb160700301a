"""What counts as a secret. Every part of Ferrule that refuses, withholds or hides one asks here.

There are three questions, because a wrong guess has a different price in each place:

- `holds_secret(text)` judges free text, such as a prompt, by its look alone.
- `is_secret(name, value)` judges a setting. It is sure enough to refuse a file for.
- `may_be_secret(name, value)` also suspects. Use it to withhold or redact, which costs little when wrong.

Each includes the one above it.
"""

import re

from ferrule.runtime.protected import protect_key, redact

_SECRET_WORDS = (
    r"(api|access|secret|private|subscription|signing|encryption)_?key"
    r"|secret|passw(or)?d|passphrase|token|authorization|cookie|_(pass|pwd|pat|jwt)"
)
_SECRET_NAME = re.compile(rf"({_SECRET_WORDS})_?\d*$")
_SUSPECT_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|connection_?string|webhook|authorization|_headers$|_pwd$"
    r"|(keys?|token)(_|\d|$)|(^|_)(pass|pat|dsn|jwt|cookies?|auth|authentication|tokens)(_(?!sock)|\d|$)"
)
_SWITCHES = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none"}

# These have a fixed form that no word has.
_FIXED_KEY = (
    r"(AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|hf_[A-Za-z0-9]{34}\b|gh[pousr]_[A-Za-z0-9]{36}"
    r"|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,8000}\.[\w-]{16}"
)
# Ordinary names begin like these too (sk-learn, hf_hub), so what follows must look random.
_KEY_PREFIX = r"sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|hf_|gsk_|xai-|tvly-|AKIA|AIza"
_KEY = re.compile(rf"\b(?:(?:{_FIXED_KEY})[\w-]*|(?:{_KEY_PREFIX})(?P<rest>[\w-]{{16,}}))", re.ASCII)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(\s|\\n)+[A-Za-z0-9+/=\s\\]{40,}")
_URL_PASSWORD = re.compile(r"(://[^/@:\s]*):[^/\s]+@")
_URL_PARAMETER = re.compile(r"(?<=[?&])([\w-]{1,64})=([^&\s]+)")
_LOGIN = re.compile(r"://[\w-]{20,}@|(?i:\b(password|pwd)=)|PRIVATE KEY-----")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")

MASK = "***"
"""Stands where a secret was, or where a variable will supply one."""


def holds_secret(text: str) -> bool:
    """Whether free text holds a key of this process, a key of a well-known form, or a URL's password."""
    return (
        redact(text) != text
        or _hide_known_keys(text) != text
        or any(not login[0].endswith(f":{MASK}@") for login in _URL_PASSWORD.finditer(text))
    )


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, header, flag or other setting holds a secret."""
    if holds_secret(value) or hide_passwords(value) != value:
        return True
    if MASK in value or value.strip().lower() in _SWITCHES:
        return False
    if _SECRET_NAME.search(_plain(name)):
        return True
    # SERVICE_KEY holds a key and SORT_KEY does not. Only the value tells.
    return _plain(name).endswith(("_key", "_auth")) and "." not in value and _looks_random(value)


def may_be_secret(name: str, value: str) -> bool:
    """Whether a setting holds a secret, or has a name that suggests one."""
    return bool(_SUSPECT_NAME.search(_plain(name)) or _LOGIN.search(value)) or is_secret(name, value)


def protect_if_secret(name: str, value: str) -> None:
    """Have `redact` remove the setting's value from now on, since hosts echo what they were sent."""
    if may_be_secret(name, value):
        protect_key(_SCHEME.sub("", value.strip()))


def hide_passwords(text: str) -> str:
    """`text` with *** for the password and the keys of every URL in it."""
    text = _URL_PASSWORD.sub(rf"\1:{MASK}@", text)
    return _URL_PARAMETER.sub(lambda pair: f"{pair[1]}={MASK}" if _is_key(pair[1]) else pair[0], text)


def without_passwords(url: str) -> str:
    """`url` with its password and keys left out, for a command that the user will run."""
    url = re.sub(r"(://[^/@:]*):[^/]*@", r"\1@", url)
    address, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if pair and not _is_key(pair.partition("=")[0])]
    return f"{address}?{'&'.join(kept)}" if kept else address


def hide_secrets(text: str) -> str:
    """`text` without anything that `holds_secret` or `hide_passwords` would find."""
    return _hide_known_keys(hide_passwords(redact(text)))


def _hide_known_keys(text: str) -> str:
    def hide(key: re.Match[str]) -> str:
        return "[redacted]" if key["rest"] is None or _looks_random(key["rest"]) else key[0]

    return _KEY.sub(hide, _PRIVATE_KEY.sub("[redacted]", text))


def _is_key(parameter: str) -> bool:
    name = _plain(parameter)
    return name in ("key", "sig", "signature") or bool(_SECRET_NAME.search(name))


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


def _looks_random(text: str) -> bool:
    """Random text keeps switching between cases and digits, or runs on for longer than a word or a date."""
    syllables = _SYLLABLE.findall(text)
    switches = len(syllables) - len(re.findall("[A-Za-z0-9]+", text))
    return switches >= max(5, len(text) / 5) or any(
        len(part) > (8 if part.isdigit() else 22) for part in syllables
    )
