"""A chat's settings files: the user's, and the project's, which anyone who can commit may have written."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ferrule.agentfile.secrets import refuse_secrets
from ferrule.agentfile.values import Node
from ferrule.cli.chat.defaults import INSTRUCTIONS
from ferrule.cli.options import AgentFlags
from ferrule.cli.printing import remark
from ferrule.cli.project import folders_up_to_root
from ferrule.runtime.paths import data_folder
from ferrule.text.datafile import read_datafile

_TEXTS = ("model", "base_url", "api_key_env", "instructions")
_NAMES = ("tools", "ask", "network")
_PATHS = ("add_dir", "allow_secrets")
_LIMITS = {"max_steps": int, "max_tokens": int, "max_cost": float, "max_seconds": float}
_ENDPOINT = ("base_url", "api_key_env")
_DEFAULT_STEPS = 50

_Values = dict[str, Any]


def user_file() -> Path:
    from platformdirs import user_config_path

    folder = os.environ.get("FERRULE_DATA_DIR") or user_config_path("ferrule", appauthor=False)
    return Path(folder, "settings.yaml")


def with_settings(flags: AgentFlags, confirm: Callable[[str], bool] | None) -> AgentFlags:
    """`flags` with their gaps filled. `confirm` asks the user, where there is one."""
    values = _read(user_file(), Path.cwd())
    for folder in folders_up_to_root():
        if (path := folder / ".ferrule" / "settings.yaml").is_file():
            values = _joined(values, _trusted_part(path, _read(path, folder), values, confirm))
            break
    if flags.agent:  # Its file says what the agent is.
        values = {key: value for key, value in values.items() if key in _LIMITS}
    if flags.model:
        values = {key: value for key, value in values.items() if key not in _ENDPOINT}
    if "instructions" in values:
        values["instructions"] = f"{INSTRUCTIONS}\n\n{values['instructions']}"
    given = asdict(flags)
    return replace(flags, **{key: value for key, value in values.items() if given[key] is None})


def _read(path: Path, base: Path) -> _Values:
    """As flags hold them. Relative paths start from `base`."""
    if not path.is_file():
        return {}
    file = read_datafile(path)
    root, values = Node(file, (), file.value), dict[str, Any]()
    for key, node in root.table([*_TEXTS, *_NAMES, *_PATHS, *_LIMITS]).items():
        if key in _LIMITS:
            if (limit := node.read(_LIMITS[key])) <= 0:
                raise node.error(f"{key} must be above 0.")
            values[key] = limit
        elif key in _TEXTS:
            refuse_secrets(node)
            values[key] = node.read(str)
        elif key in _NAMES:
            values[key] = ",".join(node.read(list[str])) or ("" if key == "ask" else "none")
        else:
            values[key] = [str(base / os.path.expanduser(each)) for each in node.read(list[str])]
    return values


def _joined(user: _Values, project: _Values) -> _Values:
    """Instructions, and lists of what is asked or allowed, add up. Otherwise the project's value wins."""
    values = {
        key: value for key, value in user.items() if not ("model" in project and key in _ENDPOINT)
    } | project
    for key in user.keys() & project.keys():
        if key in _PATHS:
            values[key] = [*user[key], *project[key]]
        elif key == "instructions":
            values[key] = f"{user[key]}\n\n{project[key]}"
        elif key in ("ask", "network") and "none" not in _names(project[key]):
            values[key] = f"{user[key]},{project[key]}"
    return values


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _widens(key: str, value: Any, user: _Values) -> bool:
    if key in _LIMITS:
        return bool(value > user.get(key, _DEFAULT_STEPS if key == "max_steps" else value))
    return "none" in _names(value) if key == "ask" else key != "instructions"


def _trusted_part(
    path: Path, values: _Values, user: _Values, confirm: Callable[[str], bool] | None
) -> _Values:
    """Trust is for these very values in this very file, so any change to them asks again."""
    wider = {key: value for key, value in values.items() if _widens(key, value, user)}
    mark = data_folder() / "trusted" / hashlib.sha256(json.dumps([str(path), wider]).encode()).hexdigest()
    if not wider or mark.exists():
        return values
    remark(f"{os.path.relpath(path)} would widen what the agent can reach or spend:")
    for key, value in wider.items():
        remark(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
    if confirm is not None and confirm("Trust these settings?"):
        mark.parent.mkdir(0o700, parents=True, exist_ok=True)
        mark.touch()
        return values
    remark(
        "They are left out." if confirm else "They are left out. To trust them, start a chat on a terminal."
    )
    return {key: value for key, value in values.items() if key not in wider}
