"""The options that several commands share, and the agent that they describe."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ferrule.cli.printing import remark
from ferrule.errors import ConfigError
from ferrule.runtime.paths import default_store
from ferrule.runtime.secrets import hide_passwords, without_passwords
from ferrule.text.safe import storable

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.journal.store import Store
    from ferrule.protocols import Model
    from ferrule.tools.toolkit import Toolkit

F = TypeVar("F", bound=Callable[..., Any])

MAX_INPUT_BYTES = 10 * 1024 * 1024


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, listed in this order."""

    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def json_option(what: str = "one JSON object instead of the answer") -> Callable[[F], F]:
    return click.option("--json", "as_json", is_flag=True, help=f"Print {what}.")


session_option = click.option(
    "--session", metavar="ID", help="Continue this conversation, or start it under this name."
)
store_option = click.option(
    "--store",
    metavar="PATH|URL",
    help="Where sessions are kept. [default: FERRULE_STORE, else your data folder]",
)
nodes_option = click.option(
    "--nodes", metavar="MODULE", multiple=True, help="A Python module or file with your own @node functions."
)


def import_nodes(modules: Sequence[str]) -> None:
    from ferrule.agentfile import load_module

    for module in modules:
        load_module(module)


def store_hint(store: str | None) -> list[str]:
    """`--store` for a command that is printed. Without its password, a URL takes PGPASSWORD or ~/.pgpass."""
    return ["--store", without_passwords(store) if "://" in store else store] if store else []


def _full_paths(context: click.Context, option: click.Parameter, paths: Sequence[str]) -> list[str] | None:
    return [os.path.abspath(os.path.expanduser(path)) for path in paths] or None


# The command gets these as keyword arguments, for `AgentFlags(**flags)`.
agent_options = together(
    click.option(
        "--agent", metavar="FILE|MODULE:NAME", help="An agent file, or an Agent in a Python module."
    ),
    click.option(
        "-m", "--model", metavar="PROVIDER:ID", help="[default: FERRULE_MODEL, else the embedded model]"
    ),
    click.option("--base-url", metavar="URL", help="The model's endpoint."),
    click.option("--api-key-env", metavar="NAME", help="The variable that holds the key for --base-url."),
    click.option("--tools", metavar="A,B", help="Toolkits, such as calculator,files,shell,sql=URL; or none."),
    click.option("--instructions", metavar="TEXT", help="Instructions for the model."),
    click.option("--schema", metavar="FILE", help="A JSON Schema that the answer must fit."),
    click.option("--ask", metavar="A,B", help="More effects and tools that need approval; or all, or none."),
    click.option("--network", metavar="HOST,HOST", help="Hosts that commands may reach; or all, or none."),
    click.option(
        "--add-dir", metavar="FOLDER", multiple=True, callback=_full_paths, help="Another folder to work in."
    ),
    click.option(
        "--allow-secrets",
        metavar="FILE",
        multiple=True,
        callback=_full_paths,
        help="A file such as .env to show.",
    ),
    click.option("--max-steps", type=click.IntRange(1), help="The most requests to the model. [default: 50]"),
    click.option("--max-tokens", type=click.IntRange(1), help="A budget of tokens for each run."),
    click.option("--max-cost", type=click.FloatRange(0, min_open=True), help="A budget in US dollars."),
    click.option("--max-seconds", type=click.FloatRange(0, min_open=True), help="A budget of time."),
)


@dataclass(frozen=True)
class AgentFlags:
    agent: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    tools: str | None = None
    instructions: str | None = None
    schema: str | None = None
    ask: str | None = None
    network: str | None = None
    add_dir: list[str] | None = None
    allow_secrets: list[str] | None = None
    max_steps: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None
    agents_md: bool | None = None
    """Only `ferrule chat` sets this. It stands here so that a resumed run reads the files too."""

    def origin(self, *, attended: bool) -> dict[str, Any]:
        """What the journal notes, so that `ferrule resume` can build the same agent. It holds no password."""
        flags = replace(self, model=self.model or (None if self.agent else os.environ.get("FERRULE_MODEL")))
        given = {key: value for key, value in asdict(flags).items() if value is not None}
        hidden = {key: hide_passwords(given[key]) for key in ("base_url", "tools") if key in given}
        return {"flags": given | hidden, "cwd": working_folder(), "attended": attended}

    def as_before(self, origin: dict[str, Any]) -> AgentFlags:
        """Like `over`, and also changes to the folder in which the session began.

        Relative paths in waiting calls, and the tools' own limits, were meant for that folder.
        """
        flags = replace(self, schema=self.schema and os.path.abspath(self.schema))
        folder = origin.get("cwd", working_folder())
        if not self.agent:
            enter_folder(origin)
        elif folder != working_folder() and os.path.isdir(folder):
            # It has been loaded already, with its tools set to this folder.
            raise ConfigError(f"The session began in {folder}. Run this command there, or leave out --agent.")
        return flags.over(origin)

    def over(self, origin: dict[str, Any]) -> AgentFlags:
        """The flags stored in `origin`, overridden by these."""
        stored = {} if self.agent else dict(origin.get("flags", {}))
        if self.model:
            stored.pop("base_url", None)  # Another provider's key must not go to the old endpoint.
            stored.pop("api_key_env", None)
        merged = {key: stored.get(key) if value is None else value for key, value in asdict(self).items()}
        for key in ("base_url", "tools"):
            if "***" in (merged[key] or ""):
                flag = "--" + key.replace("_", "-")
                raise ConfigError(
                    f"The password in {flag} {merged[key]} was not stored. Give that flag again."
                )
        return AgentFlags(**merged)

    @property
    def approval(self) -> bool | list[str]:
        """`--ask` as `approval=` takes it."""
        names = (self.ask or "").replace(",", " ").split()
        return "all" in names or [name for name in names if name != "none"] or False

    def build_model(self) -> Model | None:
        """None if no flag names one."""
        from ferrule.models import resolve_model

        if not (self.model or self.base_url or self.api_key_env):
            return None
        return resolve_model(self.model, base_url=self.base_url, api_key_env=self.api_key_env)

    def find_store(self, store: str | None) -> Store:
        """Where this agent's sessions are, for a command that must read one before it can build the agent."""
        from ferrule.stores import open_store

        return self.build(store).store if self.agent else open_store(store or default_store())

    def build(self, store: Store | str | None, *, attended: bool = False) -> Agent:
        """Flags override what `--agent` says. `attended` means that a person can answer questions."""
        from ferrule.agent import Agent
        from ferrule.run.budget import Budget

        settings: dict[str, Any] = {}
        if self.tools is not None or not self.agent:
            tools = "calculator" if self.tools is None else self.tools
            settings["tools"] = parse_tools(tools, self, attended=attended)
        elif self.network or self.add_dir or self.allow_secrets:
            raise ConfigError(
                "--network, --add-dir and --allow-secrets apply to --tools. Set an --agent's own tools in its file."
            )
        if self.schema:
            settings["output_schema"] = _read_schema(self.schema)
        if self.instructions is not None:
            settings["instructions"] = self.instructions
        if self.max_steps:
            settings["max_steps"] = self.max_steps
        if (model := self.build_model()) is not None:
            settings["model"] = model
        if self.agent:
            from ferrule.agentfile import load_agent

            agent = load_agent(self.agent, **settings)
        else:
            agent = Agent(**settings)

        limits = {"tokens": self.max_tokens, "cost": self.max_cost, "seconds": self.max_seconds}
        budget = agent.settings["budget"] or Budget()
        changes: dict[str, Any] = {"budget": replace(budget, **{k: v for k, v in limits.items() if v})}
        if store or not agent.store.durable:
            changes["store"] = store or default_store()
        if self.ask is not None:
            changes["approval"] = self.approval
        if self.agents_md is not None:
            from ferrule.cli.project import chat_instructions

            changes["instructions"] = chat_instructions(
                agent, agents_md=self.agents_md, is_ours=not self.agent
            )
        has_own_policy = self.ask is None and agent.settings["approval"] is not None
        agent = agent.replace(**changes)  # This also checks the names in --ask.
        is_cleared = "none" in (self.ask or "").replace(",", " ").split()
        if not attended or has_own_policy or is_cleared or (named := self.approval) is True:
            return agent
        from ferrule.cli.asking import AskFirst

        return agent.replace(approval=AskFirst(named or []))


def working_folder() -> str:
    """In the form in which the journal stores it."""
    return storable(os.getcwd())


def enter_folder(origin: dict[str, Any]) -> None:
    folder = origin.get("cwd", working_folder())
    if folder != working_folder():
        try:
            os.chdir(folder)
        except OSError as error:
            raise ConfigError(f"The session began in {folder}: {error.strerror}. Restore it.") from error
        remark(f"Working in {folder}, where the session began.")


def parse_tools(text: str, flags: AgentFlags | None = None, *, attended: bool = False) -> list[Toolkit]:
    """`calculator,sql=app.db`: a value after `=` is the toolkit's first setting."""
    from ferrule.toolkits.registry import CODE, build_toolkit, in_code_mode, toolkit_settings

    toolkits = []
    items = [] if text.strip().lower() == "none" else [item.strip() for item in text.split(",")]
    for item in dict.fromkeys(item for item in items if item and item.lower() != CODE):
        if item in ("calculate", "plan"):
            toolkits.append(_single_tool(item))
            continue
        name, _, value = item.partition("=")
        known = list(toolkit_settings(name))
        if value and not known:
            raise ConfigError(f"The {name} toolkit has no settings. Leave out ={value}.")
        settings: dict[str, Any] = {known[0]: value} if value else {}
        wider = _access(flags or AgentFlags(), value) | {
            "ask_to_leave": attended,
            "ask_if_sensitive": attended,
        }
        settings |= {key: setting for key, setting in wider.items() if setting and key in known}
        toolkits.append(build_toolkit(name, settings))
    return [in_code_mode(toolkits)] if CODE in map(str.lower, items) else toolkits


def _single_tool(name: str) -> Toolkit:
    from ferrule.toolkits import CalculatorTools
    from ferrule.toolkits.plan import update_plan
    from ferrule.tools.toolkit import Toolkit

    return Toolkit("plan", [update_plan]) if name == "plan" else CalculatorTools(include=["calculate"])


def _access(flags: AgentFlags, folder: str) -> dict[str, Any]:
    """The flags as the settings of whichever toolkits take them."""
    hosts = [host for host in (flags.network or "").replace(",", " ").split() if host != "none"]
    for missing in (path for path in flags.add_dir or () if not os.path.isdir(path)):
        raise ConfigError(f"--add-dir names {missing}, which is not a folder. Create it, or fix the path.")
    return {
        "network": "all" in hosts or hosts,
        "write_paths": flags.add_dir,
        "allowed_paths": flags.add_dir and [folder or ".", *flags.add_dir],
        "allow_secrets": flags.allow_secrets,
    }


def _read_schema(path: str) -> dict[str, Any]:
    from ferrule.text.datafile import read_datafile

    schema = read_datafile(path).value
    if not isinstance(schema, dict):
        raise ConfigError(f'The schema {path} must be a JSON object, such as {{"type": "object"}}.')
    return schema
