"""The base of readers for hosts of open models, whose text may hold thoughts and calls that the host did not parse."""

from ferrule.codecs.base import Codec
from ferrule.codecs.markup import MarkupFilter, ThinkFilter, opens_in_thought
from ferrule.codecs.reader import Reader
from ferrule.messages import ToolCall
from ferrule.protocols import Request


class TextReader(Reader):
    def __init__(self, codec: Codec, request: Request) -> None:
        super().__init__(codec, request)
        self.offered = codec.tools_by_wire_name(request)
        self._written: list[str] = []
        self._markup: MarkupFilter | None = None
        self._thoughts: ThinkFilter | None = None
        """Both are made when there is text for them."""

    @property
    def has_think_tags(self) -> bool:
        return self._thoughts is not None and self._thoughts.found

    def _start_text(self) -> ThinkFilter:
        may_call = self.offered and self.codec.tool_choice(self.request) != "none"
        self._markup = MarkupFilter(self.offered) if may_call else None
        self._thoughts = ThinkFilter()
        return self._thoughts

    def add_whole_text(self, text: str) -> None:
        """All of a reply's text. Without a tag in it, there is nothing to filter."""
        if "<" in text or self._thoughts:
            self.add_text(text)
        else:
            self.say(text)

    def add_text(self, text: str) -> None:
        thoughts = self._thoughts or self._start_text()
        if not thoughts.passing:
            self._written.append(text)
            thought, text = thoughts.feed(text)
            self.think(thought)
        elif not self.reasoning:
            self._written.append(text)
        self.say(self._markup.feed(text) if self._markup else text)

    def finish_text(self, calls: list[ToolCall]) -> list[ToolCall]:
        """The calls that the host parsed, and those that it left in the text."""
        if self._thoughts is None:
            return calls
        if not self.reasoning and opens_in_thought(written := "".join(self._written)):
            self._read_again_as_thought(written)
        thought, text = self._thoughts.finish()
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
