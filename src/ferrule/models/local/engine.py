"""Requests to a running engine. Closing a request's connection is what stops its generation."""

import contextlib
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec

from ferrule.errors import ContextOverflow, ModelError
from ferrule.events import Emit, Notice, TextDelta, ignore
from ferrule.messages import Finish
from ferrule.models.local import prefixes
from ferrule.models.local.process import Process
from ferrule.runtime import net
from ferrule.runtime.threads import in_thread
from ferrule.text.safe import one_line
from ferrule.usage import Usage

Turns = list[dict[str, Any]]
"""Messages as Chat Completions has them."""

# Thinking would take minutes on a CPU. Templates that have no such switch ignore it.
TEMPLATE_OPTIONS = {"chat_template_kwargs": {"enable_thinking": False}}
_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)
PROGRESS_SECONDS = 5
LOOP_CHARACTERS = 400
_LOOP = re.compile(r"(.{20,}?)\1{3,}", re.DOTALL)
_LOOP_WINDOW = 2400


@dataclass
class Engine:
    """The engine as one reply uses it: with that reply's settings, and counting its tokens."""

    process: Process
    name: str
    notify: Emit
    max_tokens: int
    sampling: dict[str, Any]
    """The caller's `temperature`, `top_p`, `seed` and `stop`."""
    finish: Finish = "stop"
    loop: str = ""
    """The repeated text at which the last completion was stopped, if it was."""
    sureness: dict[int, float] = field(default_factory=dict)
    """By offset in the last completion, the probability of the token that wrote it, if `n_probs` asked for that."""
    _last_notice: float = field(default_factory=time.monotonic)
    _input: int = 0
    _computed: int = 0
    _output: int = 0

    @property
    def usage(self) -> Usage:
        """A reply may take several requests. They share most of a prompt, so the longest one counts."""
        cached = max(self._input - self._computed, 0)
        return Usage(self._input, self._output, cached, model=f"local:{self.name}")

    @property
    def prose(self) -> dict[str, Any]:
        """The makers' settings for an answer in words, unless the caller chose a temperature."""
        return {} if "temperature" in self.sampling else self.process.metadata.sampling

    def count(self, timings: dict[str, int], *, output: bool = True) -> None:
        self._input = max(self._input, timings["cache_n"] + timings["prompt_n"])
        self._computed += timings["prompt_n"]
        self._output += timings["predicted_n"] if output else 0

    @contextlib.asynccontextmanager
    async def _request(self, path: str, body: dict[str, Any]) -> AsyncIterator[aiohttp.ClientResponse]:
        # The engine drops a connection that was idle, and a request sent into one would be lost.
        headers = {"Authorization": f"Bearer {self.process.key}", "Connection": "close"}
        headers["Content-Type"] = "application/json"
        client = await net.session()
        try:
            async with client.post(
                self.process.address + path,
                data=msgspec.json.encode(body),
                headers=headers,
                timeout=_NO_TIMEOUT,
            ) as response:
                if response.status != 200:
                    raise self._refusal(await response.read())
                yield response
        except aiohttp.ClientError as error:
            raise ModelError(
                f"The engine of {self.name} stopped ({self.process.last_words()}). It may have run out of "
                "memory; the next request starts it again.",
                retryable=True,
            ) from error

    def _refusal(self, body: bytes) -> ModelError:
        try:
            error = msgspec.json.decode(body)["error"]
        except (ValueError, LookupError):
            error = {"message": body.decode(errors="replace")}
        if error.get("type") == "exceed_context_size_error":
            return ContextOverflow(
                f"The prompt has at least {error['n_prompt_tokens']:,} tokens and the window of {self.name} "
                f"holds {error['n_ctx']:,}. Shorten it, or raise context_window."
            )
        reason = one_line(error.get("message", ""), 400)
        return ModelError(f"{self.name} could not answer: {reason}. Change the request or the model.")

    async def post(self, path: str, **body: Any) -> Any:
        async with self._request(path, body) as response:
            return msgspec.json.decode(await response.read())

    async def events(self, path: str, **body: Any) -> AsyncGenerator[dict[str, Any], None]:
        """The chunks of a streamed generation, within this reply's settings."""
        body = {"stream": True, "return_progress": True, **body}
        body.setdefault("temperature", self.sampling.get("temperature", 0))
        body.setdefault("n_predict", max(self.max_tokens - self._output, 1))
        # A stop sequence inside a call's arguments would cut the call off.
        names = ("top_p", "seed") if body.get("grammar") or body.get("tools") else ("top_p", "seed", "stop")
        body |= {name: self.sampling[name] for name in names if name in self.sampling}
        async with self._request(path, body) as response:
            pending = b""
            async for data in response.content.iter_any():
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        chunk = msgspec.json.decode(line[6:])
                        if "error" in chunk:
                            raise self._refusal(line[6:])
                        if "prompt_progress" in chunk:
                            await self._report(chunk["prompt_progress"])
                        else:
                            yield chunk

    async def _report(self, progress: dict[str, int]) -> None:
        done, total = progress["processed"], progress["total"]
        if progress["cache"] < done < total and time.monotonic() - self._last_notice >= PROGRESS_SECONDS:
            self._last_notice = time.monotonic()
            await self.notify(Notice(f"The embedded model has read {done:,} of {total:,} tokens."))

    async def prompt_for(self, turns: Turns, tools: Turns | None = None) -> str:
        """The prompt for the assistant's next turn, with the engine holding its first part."""
        turns, tools = self.process.metadata.defuse([turns, tools or []])
        await self.prepare(turns, tools=tools)
        prompt = await self.render(turns, tools=tools)
        # Some templates open the model's thinking whatever they are told.
        return f"{prompt}\n</think>\n\n" if prompt.rstrip().endswith("<think>") else prompt

    async def render(self, turns: Turns, **options: Any) -> str:
        """The prompt that the model's own template makes. The text in `turns` must be defused."""
        return str(
            (await self.post("/apply-template", messages=turns, **TEMPLATE_OPTIONS, **options))["prompt"]
        )

    async def prepare(self, turns: Turns, **options: Any) -> None:
        """Have the engine hold what comes before the first user message."""
        opening = [turn for turn in turns[:1] if turn["role"] == "system"]
        marker = "\ue000"
        prompt = await self.render([*opening, {"role": "user", "content": marker}], **options)
        await self.recall(prompt.partition(marker)[0])

    async def recall(self, prefix: str) -> None:
        """Read `prefix` from disk, or compute it and save it there. It must hold no user's message."""
        process = self.process
        if process.prefix_folder is None or len(prefix) < prefixes.MIN_CHARACTERS:
            return
        file = prefixes.file_for(process.prefix_folder, process.identity, prefix)
        if file.name in process.prefixes_seen:
            return
        process.prefixes_seen.add(file.name)
        if await in_thread(prefixes.mark_used, file):
            # Restoring overwrites what the engine holds. An unrelated prompt makes it put that aside first.
            await self.post("/completion", prompt="0", n_predict=0)
            with contextlib.suppress(ModelError):  # A damaged file is replaced below.
                await self.post("/slots/0?action=restore", filename=file.name)
                return
        # The last token may merge with the text that follows it.
        tokens = (await self.post("/tokenize", content=prefix, add_special=True))["tokens"][:-1]
        await self.complete(tokens, ignore, n_predict=0, billed=False)
        draft = prefixes.draft_of(file)
        whole = False
        try:
            with contextlib.suppress(ModelError):  # A full disk costs only speed.
                saved = await self.post("/slots/0?action=save", filename=draft.name)
                # Otherwise another request came between, and this is someone's conversation.
                whole = saved["n_saved"] == len(tokens)
        finally:
            settled = in_thread(prefixes.settle, draft, file if whole else None)
        await settled

    async def chances(self, prompt: str, *starts: str) -> list[float]:
        """For each of `starts`, the probability that the token after `prompt` begins with it."""
        events = self.events("/completion", prompt=prompt, n_predict=1, n_probs=10, temperature=0)
        rows = []
        async with contextlib.aclosing(events):
            async for chunk in events:
                rows += [
                    row for one in chunk.get("completion_probabilities", ()) for row in one["top_logprobs"]
                ]
                if chunk["stop"]:
                    self.count(chunk["timings"], output=False)
        return [
            sum(math.exp(row["logprob"]) for row in rows if row["token"].startswith(start))
            for start in starts
        ]

    async def complete(
        self, prompt: str | list[int], emit: Emit, *, billed: bool = True, **options: Any
    ) -> str:
        """The text that follows `prompt`, up to any loop. If `billed`, it counts towards the reply's length."""
        text = self.loop = ""
        tokens, self.sureness = 0, {}
        async with contextlib.aclosing(self.events("/completion", prompt=prompt, **options)) as events:
            async for chunk in events:
                if piece := chunk["content"]:
                    for token in chunk.get("completion_probabilities", ()):
                        offsets = range(len(text), len(text) + len(piece))
                        self.sureness |= dict.fromkeys(offsets, math.exp(token["logprob"]))
                    text += piece
                    tokens += 1
                    await emit(TextDelta(piece))
                if chunk["stop"]:
                    self.count(chunk["timings"], output=billed)
                    if billed:
                        self.finish = "length" if chunk["stop_type"] == "limit" else "stop"
                elif (loop := _loop_at_end(text)) and loop not in str(prompt):
                    self.count({"cache_n": 0, "prompt_n": 0, "predicted_n": tokens})
                    self.loop, self.finish = loop, "length"
                    self._input = max(self._input, chunk["tokens_evaluated"])
                    break
        return text


def _loop_at_end(text: str) -> str:
    """A model that has said the same thing over and over would go on until its tokens ran out."""
    found = _LOOP.match(text[:-_LOOP_WINDOW:-1])  # Reversed, so that the search is anchored.
    return found[0][::-1] if found and len(found[0]) >= LOOP_CHARACTERS else ""
