"""Each feature that touches the prompt leaves its start as it was, so that providers bill it at a tenth."""

import re

import pytest

from benchmarks.tokens import workload
from benchmarks.tokens.provider import Provider
from benchmarks.tokens.subjects import ours
from ferrule import Agent, Guardrail, Hook, KeepLast, Tool, tool
from ferrule.messages import AIMessage, Instructions
from ferrule.models import AzureOpenAI, OpenAIChat, resolve_model
from ferrule.testing import ReplayDiverged, ScriptedModel, replay
from ferrule.testing import call as scripted_call
from ferrule.toolkits import NoteTools, ToolSearch
from ferrule.usage import Usage
from tests.support.hosts import walk
from tests.support.provider import call, error

LONG = "A long question. " * 300
HOSTS = [
    *("openai:gpt-6-luna", "openai:gpt-4.1", "anthropic:claude-sonnet-5-5", "vertex:claude-sonnet-5-5"),
    *("groq:qwen3", "gemini:gemini-3.8-flash", "bedrock:global.anthropic.claude-sonnet-5-5", "ollama:qwen3"),
]
# Where every provider is sent the same, Claude's rules are the strictest.
ALIKE = ("plain", "paging", "skills", "processes")
CONVERSATIONS = [
    (feature, provider)
    for feature in ours.FEATURES.keys() - {"small_window"}
    for provider in (["claude"] if feature in ALIKE else workload.MODELS)
]


@pytest.mark.parametrize(("feature", "bills_as"), sorted(CONVERSATIONS))
def test_nine_tenths_of_a_conversation_come_from_the_cache(feature, bills_as):
    with Provider(bills_as, ours.script(feature)) as provider:
        ours.run(feature, bills_as, provider.url)
    assert not provider.script and not provider.refusals
    assert provider.cache.bill.cached_share >= 0.9
    sign = {
        "notes": "Note 50",
        "compaction": "Old output removed",
        "paging": "read_result",
        "skills": "Skill skill-45",
    }
    assert sign.get(feature, "Question 49") in str(provider.bodies[-1])


@pytest.mark.parametrize("bills_as", workload.MODELS)
@pytest.mark.parametrize("feature", ["window", "instructions", "search", "compaction", "wide"])
def test_nine_tenths_of_one_long_run_come_from_the_cache_with_no_system_prompt_to_help(feature, bills_as):
    steps = iter(range(1000))
    script = [calls * (12 if feature == "wide" else 1) for calls in workload.script(feature) if calls] * 2
    script = script[:25] if feature == "wide" else script
    catalogue = [
        tool(workload.look_up, name=name, description=text) for name, text in workload.CATALOGUE.items()
    ]
    with Provider(bills_as, [*script, []]) as provider:
        model = ours.model_for(bills_as, provider.url)
        model.context_window = 10_000 if feature == "compaction" else 1_000_000
        result = Agent(
            model,
            tools=ToolSearch(catalogue) if feature == "search" else workload.look_up,
            hooks=KeepLast(60) if feature == "window" else [],
            instructions=(lambda context: f"Step {next(steps)}.") if feature == "instructions" else None,
            max_steps=150,
        ).run("Go.")
    assert result.usage.cached_tokens == provider.cache.bill.read and not provider.refusals
    assert provider.cache.bill.cached_share >= 0.9


@pytest.mark.parametrize("name", ["azure", "openrouter"])
def test_chat_hosts_that_cache_only_at_marks_get_them(name, tmp_path):
    with Provider("gpt" if name == "azure" else "claude", ours.script("notes")) as provider:
        model = (
            AzureOpenAI("gpt-6-luna", provider.url, "made-up")
            if name == "azure"
            else OpenAIChat("anthropic/claude-sonnet-5.5", provider.url, "made-up", provider=name)
        )
        agent = ours.build("notes", model, tmp_path)
        for turn in range(workload.TURNS):
            agent.run(workload.question(turn), "s")
    assert provider.cache.bill.cached_share >= 0.9


# Tools that a search found


def pay(amount: int) -> str:
    """Send money."""
    return f"paid {amount}"


def searchable(**options):
    return ToolSearch([pay, Tool("weather.now", "The forecast.", {}, lambda args: "rain")], **options)


def searches():
    return [call("search_tools", query="money"), call("search_tools", query="forecast")]


@pytest.mark.parametrize("spec", HOSTS)
def test_found_tools_are_sent_in_a_form_that_the_host_takes(host, spec):
    server = host(searches(), call("pay", amount=3), "Done.")
    result = Agent(spec, instructions=LONG, tools=searchable()).run(LONG)
    assert (result.messages[-2].content, server.rejections) == ("paid 3", [])
    first, *_, last = server.requests
    assert "Send money." not in str(first) and str(last).count("Send money.") == 1
    listed = [node for node in walk([last.get("tools"), last.get("toolConfig")]) if node.get("name") == "pay"]
    assert any(not node.get("defer_loading") for node in listed) == spec.startswith("ollama")


@pytest.mark.parametrize(
    "args", [{"arguments": {"amount": 3}}, {"arguments": '{"amount": 3}'}, {"amount": 3}]
)
def test_a_call_through_the_fixed_tool_is_approved_and_stored_as_the_call_that_it_is(host, args):
    server = host(searches(), call("call_found_tool", {"name": "pay", **args}), "Done.")
    agent = Agent("groq:qwen3", tools=searchable(approval="pay"))
    [pending] = agent.run(LONG, "s").pending
    assert (pending.name, pending.args) == ("pay", {"amount": 3})
    assert agent.resume("s", {pending.id: True}).messages[-2].content == "paid 3"
    assert server.requests[-1]["messages"][-2]["tool_calls"][0]["function"]["name"] == "call_found_tool"
    assert server.requests[0]["tools"] == server.requests[-1]["tools"]
    assert replay(agent, "s").content == "Done."


@pytest.mark.parametrize(
    "args", [{}, {"name": "pay", "arguments": [3]}, {"name": "nothing", "arguments": {}}]
)
def test_a_wrong_call_through_the_fixed_tool_goes_back_to_the_model(host, args):
    host(searches(), call("call_found_tool", args), "Done.")
    assert Agent("groq:qwen3", tools=searchable()).run(LONG).messages[-2].is_error


@pytest.mark.parametrize(("prompt", "settings"), [("Short.", {}), (LONG, {"cache": False})])
def test_in_a_short_conversation_or_without_caching_found_tools_are_simply_listed(host, prompt, settings):
    server = host(searches(), "Done.")
    Agent(resolve_model("groq:qwen3", **settings), tools=searchable()).run(prompt)
    names = [item["function"]["name"] for item in server.requests[-1]["tools"]]
    assert names[:2] == ["search_tools", "pay"] and len(names) == 3


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("anthropic:claude-sonnet-5-5", "tools.1.custom.defer_loading: Extra inputs are not permitted"),
        ("openai:gpt-6-luna", "Invalid value: 'additional_tools'."),
    ],
)
def test_a_host_that_refuses_deferred_tools_is_sent_them_another_way(host, spec, said):
    server = host(searches(), error(400, said), call("pay", amount=3), "Done.")
    assert Agent(spec, tools=searchable()).run(LONG).messages[-2].content == "paid 3"
    assert "Send money." in str(server.requests[-1])
    assert not re.search("defer_loading|tool_reference|additional_tools", str(server.requests[-1]))


def test_a_tool_whose_search_has_left_the_history_is_listed(host):
    server = host(searches(), "Found.", "Done.")
    agent = Agent("anthropic:claude-sonnet-5-5", tools=searchable(), hooks=KeepLast(1))
    agent.run("Look.", "s")
    agent.run("Again.", "s")
    assert "Send money." in str(server.requests[-1]["tools"]) and "defer_loading" not in str(
        server.requests[-1]
    )


# Instructions by function


def changing(model, texts, **settings):
    texts = iter(texts)
    instructions = ["Be brief.", lambda context: "You serve Mina.", lambda context: next(texts)]
    return Agent(model, name="desk", instructions=instructions, **settings)


def late(request):
    return [
        message.content.split("\n")[1] for message in request.messages if isinstance(message, Instructions)
    ]


def test_an_instruction_that_changes_moves_to_the_end_and_stays_out_of_the_history(tmp_path):
    model = ScriptedModel(lambda request: "ok")
    for text in ("Cart: none", "Cart: tea", "Cart: tea", None):
        result = changing(model, [text], store=tmp_path / "runs.db").run(LONG, "s")
    first, second, third, fourth = model.requests
    assert first.messages[0].content == "Be brief.\n\nYou serve Mina.\n\nCart: none"
    system = second.messages[0].content
    assert "You serve Mina." in system and "Cart" not in system
    assert second.messages[-1].content.partition("\n")[0] in system, "the system message names the tag"
    assert fourth.messages[: len(third.messages)] == third.messages
    assert (late(third), late(fourth)) == (["Cart: tea"], ["Cart: tea", "None at present."])
    assert [message.content for message in result.messages] == [LONG, "ok"] * 4
    store = tmp_path / "runs.db"
    assert (
        replay(changing(model, ["Cart: none", "Cart: tea", "Cart: tea", None], store=store), "s").content
        == "ok"
    )
    with pytest.raises(ReplayDiverged, match="jam"):
        replay(changing(model, ["Cart: none", "Cart: jam"], store=store), "s")


class Newest(Hook):
    async def around_model(self, request, context, proceed):
        request.messages = [request.messages[0], *request.messages[-1:]]
        return await proceed(request)


@pytest.mark.parametrize("hooks", [[], KeepLast(1), KeepLast(12), Newest()])
def test_a_changed_instruction_outlives_whatever_shortens_the_history(hooks):
    model = ScriptedModel(lambda request: "w " * 200, context_window=4000 if hooks == [] else None)
    agent = changing(model, ["Old.", *["New."] * 39], hooks=hooks)
    for _ in range(40):
        agent.run("more " * 200, "s")
    asked = [request for request in model.requests[1:] if request.tool_choice != "none"]
    assert [late(request) for request in asked] == [["New."]] * 39


def test_the_agent_that_takes_over_is_not_sent_the_instructions_of_the_one_before():
    first = ScriptedModel([scripted_call("pay", amount=1), scripted_call("transfer_to_billing")])
    second = ScriptedModel(["ok"])
    changing(first, ["Old.", "Secret."], tools=[pay, Agent(second, name="billing").as_handoff()]).run(LONG)
    assert late(first.requests[-1]) == ["Secret."] and "Secret." not in str(second.requests[0].messages)


@pytest.mark.parametrize("spec", HOSTS)
def test_changed_instructions_are_sent_in_a_form_that_the_host_takes(host, spec):
    server = host(call("pay", amount=1), "Done.")
    model = resolve_model(spec, tool_choice="required")
    changing(model, ["Old.", "New."], tools=pay, hooks=KeepLast(1)).run(LONG)
    last = server.requests[-1]
    assert (
        server.rejections == [] and "New." in str(last) and "Old." not in str(last) and "paid 1" in str(last)
    )
    assert not re.search("required'|'any'|ANY|Reply by calling", str(last).replace("'required':", ""))
    if spec.startswith("openai"):
        assert last["input"][-1]["role"] == "developer"


# Summaries


@pytest.mark.parametrize("obeys", [True, False])
def test_a_summary_is_asked_for_at_the_end_of_the_cached_prompt_or_else_from_a_transcript(obeys):
    def reply(request):
        if isinstance(request.messages[-1], Instructions):
            return "Gist." if obeys else scripted_call("pay", amount=1)
        return "Gist." if request.tool_choice else AIMessage("w " * 300, usage=Usage(cached_tokens=1))

    model = ScriptedModel(reply, context_window=4000)
    agent = Agent(model, instructions="Be brief.", tools=pay)
    for _ in range(22):
        result = agent.run("more", "s")
    [at] = [at for at, request in enumerate(model.requests) if "Summarise" in request.messages[-1].content]
    before, asking = model.requests[at - 1 : at + 1]
    assert (asking.messages[: len(before.messages)], asking.tools) == (before.messages, before.tools)
    assert len(model.requests) == (23 if obeys else 24)
    assert model.requests[-1].messages[1].content.endswith("Gist.")
    assert not any(message.role == "tool" for message in result.messages)


@pytest.mark.parametrize("cached", [0, 1])
async def test_recalled_notes_stay_out_of_a_summary(tmp_path, cached):
    notes = NoteTools(tmp_path / "notes.db", embedder=None)
    await notes["record_note"].execute(text="Peanuts, once more.")
    model = ScriptedModel(
        lambda r: AIMessage("w " * 300, usage=Usage(cached_tokens=cached)), context_window=4000
    )
    agent = Agent(model, hooks=notes.reminder())
    for _ in range(22):
        await agent.arun("more", "s")
    said = [str(request.messages) for request in model.requests]
    assert len(said) == 23 and all(("Peanuts" in text) != ("Summarise" in text) for text in said)


def test_a_summary_is_made_from_prompts_as_the_guardrail_of_the_new_agent_left_them():
    first = ScriptedModel([*["w " * 900] * 6, scripted_call("transfer_to_billing")])
    second = ScriptedModel(lambda request: "ok", context_window=2000)
    hide = Guardrail(input=lambda text, context: text.replace("4111", "****"))
    agent = Agent(first, name="desk", tools=Agent(second, name="billing", hooks=hide).as_handoff())
    for _ in range(7):
        agent.run("My card is 4111.", "s")
    assert len(second.requests) > 1 and "4111" not in str([request.messages for request in second.requests])
