"""What providers bill for a request's input, given the requests before it.

A prompt is a list of blocks: tools, then the system prompt, then the history. A token is four characters of a
block's JSON. Nothing expires, as in a conversation without long pauses.
"""

import json
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate

READ_PRICE = 0.1
SHORTEST = 1024
MOST_MARKS = 4
_MARKS = ("cache_control", "prompt_cache_breakpoint")


class Refused(Exception):
    """The real provider would answer 400."""


@dataclass
class Bill:
    requests: int = 0
    input: int = 0
    read: int = 0
    written: int = 0
    cost: float = 0.0
    """In tokens at the full input price."""

    @property
    def cached_share(self) -> float:
        return self.read / self.input


@dataclass
class Prompt:
    blocks: list[str] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    tools: set[str] = field(default_factory=set)
    """Those whose definitions the model can see."""
    deferred: dict[str, dict] = field(default_factory=dict)

    def add(self, role: str, block: dict) -> None:
        if any(mark in block for mark in _MARKS):
            self.marks.append(len(self.blocks))
        self.blocks.append(json.dumps([role, {key: block[key] for key in block if key not in _MARKS}]))

    def define(self, tool: dict) -> None:
        self.tools.add(tool.get("name") or tool["type"])
        self.add("tool", tool)

    def list_tools(self, tools: list[dict]) -> None:
        for tool in (tool.get("function", tool) for tool in tools):
            if tool.get("defer_loading"):
                self.deferred[tool["name"]] = tool
            else:
                self.define(tool)

    def add_content(self, role: str, content: str | list | None) -> None:
        for part in [{"text": content}] if isinstance(content, str) else content or ():
            self.add(role, {key: part[key] for key in part if key not in ("type", "annotations")})


class Cache:
    """Automatic caching of any repeated prefix, with no surcharge: DeepSeek, Gemini, and GPT before 5.6."""

    write_price = 1.0

    def __init__(self) -> None:
        self.bill = Bill()
        self._stored: set[bytes] = set()

    def charge(self, prompt: Prompt) -> Bill:
        sizes = list(accumulate(len(block) // 4 for block in prompt.blocks))
        digest, prefixes = blake2b(), []
        for block in prompt.blocks:
            digest.update(block.encode())
            prefixes.append(digest.digest())
        read = max((sizes[at] for at in self._searched(prompt) if prefixes[at] in self._stored), default=0)
        kept = [at for at in self._kept(prompt) if sizes[at] >= SHORTEST]
        self._stored.update(prefixes[at] for at in kept)
        written = max([read, *(sizes[at] for at in kept)]) - read if self.write_price > 1 else 0
        cost = read * READ_PRICE + written * self.write_price + sizes[-1] - read - written
        charged = Bill(1, sizes[-1], read, written, cost)
        self.bill = Bill(
            *(a + b for a, b in zip(vars(self.bill).values(), vars(charged).values(), strict=True))
        )
        return charged

    def _searched(self, prompt: Prompt) -> list[int]:
        return list(range(len(prompt.blocks)))

    def _kept(self, prompt: Prompt) -> list[int]:
        return list(range(len(prompt.blocks)))


class GptCache(Cache):
    """GPT-5.6 and later store a prompt at its end and its last three breakpoints, and look back without limit."""

    write_price = 1.25

    def _kept(self, prompt: Prompt) -> list[int]:
        return [*prompt.marks[1 - MOST_MARKS :], len(prompt.blocks) - 1]


class ClaudeCache(Cache):
    """Claude stores a prompt only at its marks, and searches only the 20 blocks up to each."""

    write_price = 1.25

    def _searched(self, prompt: Prompt) -> list[int]:
        if len(prompt.marks) > MOST_MARKS:
            raise Refused(f"A maximum of {MOST_MARKS} blocks with cache_control may be provided.")
        return [at for mark in prompt.marks for at in range(max(mark - 19, 0), mark + 1)]

    def _kept(self, prompt: Prompt) -> list[int]:
        return prompt.marks


def claude_prompt(body: dict) -> Prompt:
    prompt = Prompt()
    prompt.list_tools(body.get("tools", []))
    if prompt.deferred:
        prompt.add("system", {"text": "A preamble that explains deferred tools. " * 9})
    prompt.add_content("system", body.get("system"))
    prompt.add("choice", body.get("tool_choice") or {"type": "auto"})
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            inner = block.get("content", [])
            inner = inner.get("tool_references", []) if isinstance(inner, dict) else inner
            names = [part["tool_name"] for part in inner if isinstance(part, dict) and "tool_name" in part]
            if names and len(names) < len(inner):
                raise Refused("Tool definitions cannot be mixed with other content.")
            if unknown := set(names) - prompt.deferred.keys():
                raise Refused(f"Tool reference {min(unknown)!r} not found in available tools.")
            prompt.tools.update(names)
            loaded = {"loaded": [prompt.deferred[name] for name in names]} if names else {}
            prompt.add(message["role"], block | loaded)
    if "cache_control" in body and len(prompt.blocks) - 1 not in prompt.marks:
        prompt.marks.append(len(prompt.blocks) - 1)
    return prompt


def responses_prompt(body: dict) -> Prompt:
    prompt = Prompt()
    prompt.list_tools(body.get("tools", []))
    prompt.add_content("developer", body.get("instructions"))
    for item in body["input"]:
        if "tools" in item:
            for tool in item["tools"]:
                prompt.define(tool)
        elif "content" in item or "output" in item:
            prompt.add_content(item.get("role", "tool"), item.get("content") or item.get("output"))
        else:
            prompt.add("assistant", {key: item.get(key) for key in ("name", "arguments")})
    return prompt


def chat_prompt(body: dict) -> Prompt:
    prompt = Prompt()
    prompt.list_tools(body.get("tools", []))
    for message in body["messages"]:
        prompt.add_content(message["role"], message.get("content"))
        for call in message.get("tool_calls", ()):
            prompt.add("assistant", call["function"])
    if "cache_control" in body:
        prompt.marks.append(len(prompt.blocks) - 1)
    return prompt
