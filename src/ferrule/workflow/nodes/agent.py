"""The Agent node, and rulesets for it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, TypedDict

from pydantic import BeforeValidator, PlainValidator, PositiveInt

from ferrule.agent import Agent
from ferrule.agent.output import OutputSchema
from ferrule.agent.prompt import Ruleset, prompt_messages
from ferrule.errors import ConfigError, ModelError
from ferrule.events import Notice, ignore
from ferrule.graph.scheduler import NodeAttempt
from ferrule.journal.store import CHILD_MARK
from ferrule.run.spec import RunSpec
from ferrule.sessions import copy_session
from ferrule.workflow.cautions import Caution, given_ports, shown_value
from ferrule.workflow.nodes.answers import WholeAnswers, declared_part
from ferrule.workflow.nodes.data import parse_json
from ferrule.workflow.nodes.providers import PROVIDERS, ModelChoice, announce, provider_name
from ferrule.workflow.nodes.toolkits import ToolkitValue, Tools
from ferrule.workflow.ports import PortOptions
from ferrule.workflow.registry import Feeds, built_in
from ferrule.workflow.secrets import find_secret

CREATED = "Agent Created"

_PLACEHOLDER = re.compile(r"\{\{\s*\w[\w .-]{0,100}\}\}")


@dataclass(frozen=True)
class AgentValue:
    """What passes between Agent nodes: how to build the agent, and where its conversation is."""

    model: ModelChoice = field(default_factory=ModelChoice)
    tools: tuple[Any, ...] = ()
    rulesets: tuple[Ruleset, ...] = ()
    session: str = ""
    run: str = ""
    base: Any = None
    """An `Agent` that a Python program put on the port."""


def _read_agent(value: Any) -> AgentValue:
    if not isinstance(value, Agent | AgentValue):
        raise ValueError("This takes the agent output of another Agent node")
    return AgentValue(base=value) if isinstance(value, Agent) else value


def _read_ruleset(value: Any) -> Ruleset:
    if isinstance(value, Mapping) and "rules" in value and value.keys() <= {"name", "rules"}:
        return Ruleset(str(value.get("name", "")), value["rules"])
    return value if isinstance(value, Ruleset) else Ruleset("", value)


def _read_context(value: Any) -> str | dict[str, Any]:
    if not isinstance(value, str | Mapping):
        raise ValueError("This takes text or a dictionary")
    return value if isinstance(value, str) else dict(value)


def _read_schema(value: Any) -> Any:
    schema = None if value == "" else parse_json(value)
    if schema is not None:
        OutputSchema(schema)
    return schema


def _reads(function: Any, json_type: Any) -> PlainValidator:
    return PlainValidator(function, json_schema_input_type=json_type)


class AgentOutputs(TypedDict):
    output: Annotated[Any, PortOptions("Text, or JSON data when there is a schema.")]
    agent: Annotated[AgentValue, PortOptions("The agent, with the conversation so far.", type="agent")]


def _check(values: Mapping[str, Any], connected: Collection[str]) -> Iterator[tuple[str, str]]:
    given = given_ports(values, connected)
    provider = values.get("provider") or ""
    if provider == "custom" and "base_url" not in given:
        yield "base_url", "A custom provider needs the address of its endpoint."
    if provider == "local" and given & {"base_url", "api_key_env"}:
        yield "provider", 'The embedded model takes no base_url or key. For a server, choose "custom".'
    elif (provider not in ("", "local", "griptape") or "base_url" in given) and "model" not in given:
        yield "model", "Name the model that this provider should run."


def _cautions(values: Mapping[str, Any], connected: Collection[str]) -> Iterator[Caution]:
    variable, address = (shown_value(port, values, connected) for port in ("api_key_env", "base_url"))
    if not address and variable and "agent" in connected and not values.get("provider"):
        address = "the earlier agent's endpoint"
    if variable:
        message = f"The value of {variable} is sent to {address or 'the provider'}."
        yield Caution("api_key_env", message, is_grave=bool(address))
    elif address:
        yield Caution("base_url", f"Prompts and tools' results are sent to {address}.")


def _warnings(values: Mapping[str, Any], feeds: Feeds) -> Iterator[tuple[str, str]]:
    has_keys = any(part and isinstance(part, dict) for part in values.get("additional_context", ()))
    may_get_keys = any(type != "text" for type in feeds.get("additional_context", ()))
    if not (has_keys or may_get_keys) and (found := _PLACEHOLDER.search(values.get("prompt", ""))):
        advice = "Connect a KeyValuePair to additional_context."
        yield "prompt", f"Nothing fills {found[0]}, so the model gets the braces. {advice}"


@built_in("Ruleset", "Agents", "ruleset")
def ruleset(
    rules: Annotated[list[str], PortOptions("One rule a line.", many=True, multiline=True)], name: str = ""
) -> Annotated[Ruleset, PortOptions(type="ruleset")]:
    """Named rules for an agent to follow."""
    return Ruleset(name, [line for text in rules for line in text.splitlines()])


@built_in("Agent", "Agents", check=_check, cautions=_cautions, warnings=_warnings)
async def agent_node(
    attempt: NodeAttempt,
    agent: Annotated[
        Any, _reads(_read_agent, Any), PortOptions("An earlier agent, with its memory.", type="agent")
    ] = None,
    provider: Annotated[
        Literal[("", *PROVIDERS)],  # type: ignore[valid-type]
        BeforeValidator(provider_name),
        PortOptions(
            "Left empty: FERRULE_MODEL, else Griptape Cloud if its key is set, else the embedded model."
        ),
    ] = "",
    model: Annotated[
        str, PortOptions("The provider's name for it.", aliases=("prompt_model", "prompt model"))
    ] = "",
    base_url: Annotated[str, PortOptions("The address of a custom endpoint.")] = "",
    api_key_env: Annotated[str, PortOptions("The environment variable that holds the key.")] = "",
    prompt: Annotated[str, PortOptions("With none, the agent is only created.", multiline=True)] = "",
    additional_context: Annotated[
        list[Annotated[Any, _reads(_read_context, str | dict[str, Any])]],
        PortOptions(
            "Text to add, or keys that fill {{key}} in the prompt.",
            many=True,
            multiline=True,
            type="context",
            aliases=("prompt_context",),
        ),
    ] = (),  # type: ignore[assignment]
    tools: Tools = (),  # type: ignore[assignment]
    rulesets: Annotated[
        list[Annotated[Any, _reads(_read_ruleset, str)]],
        PortOptions("Rulesets, or plain text.", many=True, multiline=True, type="ruleset"),
    ] = (),  # type: ignore[assignment]
    output_schema: Annotated[
        Any,
        _reads(_read_schema, dict[str, Any]),
        PortOptions("A JSON Schema that the answer must fit.", multiline=True, type="schema"),
    ] = None,
    stream: Annotated[
        bool | None, PortOptions("Left out, the reply streams when the run is watched.")
    ] = None,
    max_tokens: Annotated[PositiveInt | None, PortOptions("The longest reply.")] = None,
    temperature: Annotated[float | None, PortOptions("Lower is more predictable.")] = None,
    reasoning_effort: Annotated[str, PortOptions("Such as low or high, for a model that reasons.")] = "",
    max_steps: Annotated[
        PositiveInt | None, PortOptions("The most requests to the model. Left out, 50.")
    ] = None,
) -> AgentOutputs:
    """An agent with tools and rules. It answers its prompt, and can be passed on with its memory."""
    run, earlier = attempt.run, agent or AgentValue()
    for port, text in (("base_url", base_url), ("api_key_env", api_key_env)):
        if problem := find_secret(port, text):  # One that came along an edge.
            raise ConfigError(f"{port}: {problem}")
    had = [*(earlier.base.settings["tools"] if earlier.base else ()), *earlier.tools]
    added = [tool for at, tool in enumerate(tools) if tool not in had and tool not in tools[:at]]
    endpoint = (provider, model.strip(), base_url.strip(), api_key_env)
    chosen = ModelChoice(*endpoint, max_tokens, temperature, reasoning_effort.strip() or None)
    value = replace(
        earlier,
        model=chosen.over(earlier.model),
        tools=(*earlier.tools, *added),
        rulesets=tuple(dict.fromkeys((*earlier.rulesets, *rulesets))),
    )
    if earlier.base and value.model != ModelChoice() and not (value.model.provider or value.model.model):
        raise ConfigError("The agent on the port has a model already. Set that up, or name another here.")
    run.values.dump(value, f"The agent of node {attempt.step.name!r}")  # Before a model is paid for.
    if run.spec.model is None:
        value.model.check_key()
    if not prompt.strip():
        return {"output": CREATED, "agent": value}

    async with AsyncExitStack() as opened:
        try:
            built = await _build(value, attempt, opened, output_schema, max_steps)
            spec = _start(built, prompt, additional_context)
            spec.stream = stream
            spec.is_steps_own = True
            if earlier.session:
                await _fork(earlier, attempt)
            result = await built.advance(spec)
        except (ModelError, ConfigError) as error:
            if run.spec.model is None and earlier.base is None:
                error.args = (value.model.reworded(str(error)),)
            raise
    output = result.content if result.output is None and output_schema is None else result.output
    return {
        "output": declared_part(output, output_schema),
        "agent": replace(value, session=attempt.session(), run=_run_id(attempt)),
    }


def _start(agent: Agent, prompt: str, context: Sequence[Any]) -> RunSpec:
    keys = {key: item for part in context if isinstance(part, dict) for key, item in part.items()}
    spec = agent.start_spec(prompt, context=keys or None)
    if texts := [part for part in context if isinstance(part, str)]:
        spec.input = prompt_messages(spec.input, "\n\n".join(texts))
    return spec


def _run_id(attempt: NodeAttempt) -> str:
    return attempt.run.fold.run.run if attempt.run.fold.run else ""


async def _build(
    value: AgentValue, attempt: NodeAttempt, opened: AsyncExitStack, output_schema: Any, max_steps: int | None
) -> Agent:
    settings = value.base.settings if value.base else {"tools": [], "rulesets": ()}
    if attempt.run.spec.model is not None:
        settings["model"] = attempt.run.spec.model
    elif value.base is None or value.model != ModelChoice():
        settings["model"], reason = value.model.build()
        if reason and attempt.run.emit is ignore:
            announce(reason)
        elif reason:
            await attempt.emit(Notice(reason))
    settings["rulesets"] = [*settings["rulesets"], *value.rulesets]
    settings["output_schema"] = settings.get("output_schema") if output_schema is None else output_schema
    settings |= {"max_steps": max_steps} if max_steps else {}
    if settings["output_schema"] is None:  # With one, the agent itself takes no such answer.
        settings["hooks"] = [WholeAnswers(), *settings.get("hooks", ())]

    def build() -> Agent:
        own = [tool.build(opened) if isinstance(tool, ToolkitValue) else tool for tool in value.tools]
        return Agent(**{**settings, "name": attempt.step.name, "tools": [*settings["tools"], *own]})

    agent: Agent = await attempt.call(build, False)
    return agent


async def _fork(earlier: AgentValue, attempt: NodeAttempt) -> None:
    """Give this node its own copy of the conversation, unless an earlier try has."""
    store, source = attempt.run.spec.store, earlier.session
    if earlier.run == _run_id(attempt):  # The workflow's session may have been forked under a new name.
        source = attempt.run.session + CHILD_MARK + source.rpartition(CHILD_MARK)[2]
    elif not await store.read(source):
        raise ConfigError(
            "This agent's conversation was not kept. Give its workflow's run a session= and this store."
        )
    if not await store.read(attempt.session()):
        await copy_session(store, source, store, attempt.session())
