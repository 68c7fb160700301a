"""The base of readers for hosts of open models, whose text may hold thoughts and calls that the host did not parse."""

from ferrule.codecs.base import Codec
from ferrule.codecs.markup import MarkupFilter, ThinkFilter, opens_in_thought
from ferrule.codecs.reader import Reader
from ferrule.codecs.wire import wire_name
from ferrule.messages import ToolCall
from ferrule.protocols import Request


class TextReader(Reader):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self.offered = {wire_name(tool.name): tool for tool in request.tools}
        self._written: list[str] = []
        self._start_text()

    def _start_text(self) -> None:
        may_call = self.offered and self.codec.tool_choice(self.request) != "none"
        self._markup = MarkupFilter(self.offered) if may_call else None
        self.thoughts = ThinkFilter()

    def add_text(self, text: str) -> None:
        if not self.thoughts.passing:
            self._written.append(text)
            thought, text = self.thoughts.feed(text)
            self.think(thought)
        elif not self.reasoning:
            self._written.append(text)
        self.say(self._markup.feed(text) if self._markup else text)

    def finish_text(self, calls: list[ToolCall]) -> list[ToolCall]:
        """The calls that the host parsed, and those that it left in the text."""
        if not self.reasoning and opens_in_thought(written := "".join(self._written)):
            self._read_again_as_thought(written)
        thought, text = self.thoughts.finish()
        self.think(thought)
        self.say(self._markup.feed(text) if self._markup else text)
        if not self._markup:
            return calls
        rest, found = self._markup.finish()
        self.say(rest)
        # A server that parses the markup may also leave it in the text.
        parsed = [(call["name"], call["args"]) for call in calls]
        return calls + [call for call in found if (call["name"], call["args"]) not in parsed]

    def _read_again_as_thought(self, written: str) -> None:
        """Some chat templates write `<think>` into the prompt, so that the reply holds only its end."""
        if any("</think>" in message.content for message in self.request.messages):
            return  # The model may be quoting it.
        self.text.clear()
        self._events.clear()
        self._start_text()
        self.add_text(f"<think>{written}")
        if self.was_seen:  # It has been shown as text already.
            self._events.clear()
