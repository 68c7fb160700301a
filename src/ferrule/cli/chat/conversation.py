"""One chat: its turns and its commands. All that it knows of the past is in the session's journal."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ferrule.agent import Agent
from ferrule.cli import EXIT_FAILED, EXIT_LIMIT, EXIT_PAUSED, exit_code
from ferrule.cli.chat.attachments import Part, mentioned_files, read_files, run_command, with_parts
from ferrule.cli.chat.screen import ChatScreen
from ferrule.cli.options import AgentFlags
from ferrule.cli.outcome import resume_command, show_pending
from ferrule.cli.printing import show
from ferrule.errors import ConfigError, FerruleError, LimitReached, suggest
from ferrule.journal.records import AnyRecord, CallFinished, Compacted, ModelReplied, ModelUsed
from ferrule.journal.state import State
from ferrule.journal.store import new_id
from ferrule.messages import AIMessage, HumanMessage
from ferrule.models.presets import PRESETS, resolve_model
from ferrule.protocols import model_name
from ferrule.run.spec import RunSpec
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.protected import redact
from ferrule.runtime.secrets import hide_passwords
from ferrule.sandbox.result import CommandTool
from ferrule.sandbox.secret_files import Secrets
from ferrule.terminal.calls import diff_lines, fit, rewind_lines, styled_lines
from ferrule.text.safe import clip, one_line
from ferrule.toolkits.files.undo import FilesChanged
from ferrule.tools.toolkit import ToolSet
from ferrule.usage import Usage

HELP = {
    "/undo": "Take back the last message and its changes to files. '/undo keep' leaves the files.",
    "/diff": "Show what the agent has changed in this session.",
    "/plan": "Show the agent's plan.",
    "/resume": "Go on with a turn that stopped.",
    "/model": "Show the model. '/model PROVIDER:ID [URL]' changes it.",
    "/tools": "List the tools.",
    "/cost": "Show this session's tokens and cost.",
    "/compact": "Shorten the history that the model sees.",
    "/new": "Start a new session.",
    "/help": "Show this list.",
    "/exit": "Leave, as Ctrl-D does.",
}
_KEYS = {
    "@FILE": "Send a file, an image or a document with the message.",
    "!COMMAND": "Run a command yourself. Its output goes with your next message.",
    "Enter": "During a turn, send a message that steers it.",
    "Ctrl-O": "Show the last turn's tool output in full.",
    "Alt-Enter": "Start a new line, as \\ and Enter do.",
    "Up, Ctrl-R": "Recall or search earlier messages.",
    "Ctrl-C": "Stop the turn. The session is kept.",
}
_COMMAND = re.compile(r"/[A-Za-z?]*")  # Not a path, such as /etc/hosts.
_RECAP_PROMPTS = 3
_RECAP_CHARS = 1500


class Chat:
    def __init__(
        self, agent: Agent, flags: AgentFlags, session: str, store_flag: str | None, *, attended: bool
    ) -> None:
        self.agent, self.flags, self.session, self.attended = agent, flags, session, attended
        self._store_flag = store_flag
        self._structured = agent.settings["output_schema"] is not None
        self.screen = ChatScreen(answers=not self._structured)
        self.exit_code = 0
        """That of the latest failure, for a script that pipes messages in."""
        self._parts: list[Part] = []
        """What the next message takes along."""
        for tool in ToolSet(agent.settings["tools"]).tools if attended else ():
            if isinstance(tool, CommandTool) and tool.workspace:
                tool.workspace.ask_host = self.screen.ask_host

    def handle(self, message: str) -> bool:
        """False when the person wants to leave."""
        name, *words = message.split() or [""]
        if name in ("/exit", "/quit"):
            return False
        if _COMMAND.fullmatch(name):
            self.attempt(partial(self._command, name.lower(), words))
        elif name.startswith("!") and self.attended:  # Piped text may be anyone's.
            self.attempt(partial(self._run_command, message.strip()[1:]))
        elif name:
            self.attempt(partial(self._say, message.strip("\r\n")))
        return True

    def attach(self, paths: list[str]) -> None:
        self._parts += self._read(paths)

    def _read(self, paths: list[str]) -> list[Part]:
        secrets = Secrets(self.flags.allow_secrets, os.getcwd())
        return read_files(paths, self.agent.model, secrets, partial(self.screen.note, style="dim"))

    def _say(self, message: str) -> None:
        parts = [*self._parts, *self._read(list(mentioned_files(message, anywhere=self.attended)))]
        spec = self.agent.start_spec(with_parts(message, parts), self.session)
        self._parts = []
        self.screen.results.clear()
        self._turn(spec)

    def _run_command(self, command: str) -> None:
        if not command.strip():
            raise ConfigError("Write the command after the !, as in: !git status")
        self.screen.wait("Running")
        output, part = run_blocking(run_command(command))
        self._parts.append(part)
        self.screen.lines(styled_lines(output) if output else [])

    def attempt(self, action: Callable[[], None]) -> None:
        """No error ends the chat."""
        try:
            action()
        except KeyboardInterrupt:
            if not self.attended:
                raise
            keyboard = self.screen.keyboard  # Whoever stops a turn does not want the next one to start.
            keyboard.draft, keyboard.lines = "\n".join(filter(None, [*keyboard.lines, keyboard.draft])), []
            self.screen.note("Stopped. Type a message, or /resume to go on.")
        except LimitReached as error:
            self.exit_code = EXIT_LIMIT
            self.screen.note(f"{redact(error.cause)} /resume goes on.")
        except FerruleError as error:
            self.exit_code = exit_code(error)
            self.screen.note(redact(f"Error: {error}"), "red")
        except Exception as error:
            self.exit_code = EXIT_FAILED
            self.screen.note(redact(f"Error: {type(error).__name__}: {error}"), "red")
        finally:
            self.screen.end_text()

    def _turn(self, spec: RunSpec) -> None:
        spec.stream, spec.origin = True, self.flags.origin(attended=self.attended)
        spec.steering = self.screen.keyboard.take_messages
        result = self.screen.follow(self.agent.advance, spec)
        if result.status == "paused":
            self.exit_code = EXIT_PAUSED
            dropped = "The call has not run, and a new message drops it."
            if self.screen.can_ask:
                self.screen.note(f"{dropped} /resume asks again.")
            else:
                resume = resume_command(self.session, self.agent, self._store_flag)
                show_pending(self.screen, result.pending, resume)
                self.screen.note(dropped)
        elif self._structured:
            show(result.content)
        elif not result.content.strip():
            self.screen.note("The model gave no answer.", "dim")

    def records(self) -> list[AnyRecord]:
        return run_blocking(self.agent.store.read(self.session))

    def _state(self) -> State:
        state = State()
        state.load(self.records())
        return state

    def recap(self) -> None:
        """The end of an earlier conversation, and the questions that it left open."""
        state = self._state()
        if state.run is None or not self.attended:
            return
        prompts = [message.content for message in state.messages if isinstance(message, HumanMessage)]
        self.screen.note(f"Continuing session {self.session}.", "dim")
        for prompt in prompts[-_RECAP_PROMPTS:]:
            self.screen.note(fit(f"> {one_line(prompt, 300)}", self.screen.width), "bold")
        replies = [
            m.content for m in state.messages[state.run_index :] if isinstance(m, AIMessage) and m.content
        ]
        self.screen.answer(clip(replies[-1], _RECAP_CHARS) if replies else "")
        if state.pending:
            self._turn(self.agent.resume_spec(self.session))
        elif state.status != "completed":
            self.screen.note("That turn did not finish. /resume goes on with it.")

    @property
    def model_name(self) -> str:
        model = self.agent.model
        name, provider = model_name(model), getattr(model, "provider", "")
        address = f" at {hide_passwords(self.flags.base_url)}" if self.flags.base_url else ""
        return f"{provider}:{name}{address}" if provider else name

    def _command(self, name: str, words: list[str]) -> None:
        name = "/help" if name in ("/", "/?") else name
        if name not in HELP:
            raise ConfigError(f"There is no command {name}. {suggest(name, HELP)}")
        if len(words) > {"/model": 2, "/undo": words[:1] in (["keep"], ["rest"])}.get(name, 0):
            raise ConfigError(f"{name} does not take that. {HELP[name]}")
        getattr(self, f"_{name[1:]}")(*words)

    def _undo(self, how: str = "") -> None:
        run = self._state().run
        if run is None:
            self.screen.note("There is nothing to undo.")
            return
        try:
            rewind = self.agent.sessions.rewind(self.session, files=how != "keep", keep_changed=how == "rest")
        except FilesChanged as error:
            raise FilesChanged(
                error.paths, "use /undo keep to leave all files, or /undo rest to restore the others"
            ) from None
        self.screen.note(f"Took back: {one_line(run.messages[-1].content)}", "")
        self.screen.lines(list(rewind_lines(rewind))[1:])

    def _diff(self) -> None:
        self.screen.wait("Comparing")
        diff = self.agent.sessions.diff(self.session) if self.records() else ""
        self.screen.lines(diff_lines(diff) if diff else [("The agent has changed no file.", "")])

    def _plan(self) -> None:
        plan = self.agent.sessions.state(self.session).get("plan") if self.records() else ""
        self.screen.lines(styled_lines(str(plan or "There is no plan.")))

    def _resume(self) -> None:
        state = self._state()
        if state.run is None or state.status == "completed":
            self.screen.note("There is no stopped turn.")
        else:
            self._turn(self.agent.resume_spec(self.session))

    def _model(self, name: str = "", base_url: str | None = None) -> None:
        if name:
            # The endpoint stays for another of its own models, and never gets another provider's key.
            if base_url is None and _provider(name) in (None, _provider(self.flags.model or "") or "openai"):
                base_url = self.flags.base_url
            self.agent = self.agent.replace(model=resolve_model(name, base_url=base_url))
            self.flags = replace(self.flags, model=name, base_url=base_url)
        self.screen.note(f"The model is {'now ' if name else ''}{self.model_name}.", "")

    def _tools(self) -> None:
        self.screen.wait("Connecting")
        tools = run_blocking(ToolSet(self.agent.settings["tools"]).load()).tools
        self.screen.table(
            (tool.name, one_line(re.split(r"(?<=\.)\s", tool.description)[0])) for tool in tools
        )
        if not tools:
            self.screen.note("This agent has no tools.", "")
        if self.screen.always:
            self.screen.note(f"Allowed without asking: {', '.join(sorted(self.screen.always))}")

    def _cost(self) -> None:
        records = self.records()  # What was undone was paid for too.
        replies = [record.message.usage for record in records if isinstance(record, ModelReplied)]
        others = [r.usage for r in records if isinstance(r, CallFinished | Compacted | ModelUsed) and r.usage]
        usage = Usage.sum([*replies, *others])
        searches = usage.web_searches + usage.file_searches
        cost, window = usage.cost, getattr(self.agent.model, "context_window", None)
        rows = {
            "Input": f"{usage.input_tokens:,} tokens, {usage.cached_tokens:,} cached ({usage.cached_share:.0%})",
            "Output": f"{usage.output_tokens:,} tokens",
            **({"Searches": f"{searches:,} by the provider"} if searches else {}),
            "Cost": "unknown, as a model has no listed price" if cost is None else f"${cost:.4f}",
            "History": f"about {self._state().view_tokens:,} tokens" + (f" of {window:,}" if window else ""),
        }
        self.screen.table(rows.items())

    def _compact(self) -> None:
        self.screen.wait("Summarising")
        before, after = self.agent.compact(self.session) if self._state().run else (0, 0)
        shortened = f"Shortened the history from about {before:,} to {after:,} tokens."
        self.screen.note(shortened if after < before else "The history is already short.", "")

    def _new(self) -> None:
        kept = f" The last one is kept as {self.session}." if self.records() else ""
        self.session = new_id()
        self.screen.note(f"Started a new session.{kept}", "")

    def _help(self) -> None:
        self.screen.table((HELP | _KEYS).items())


def _provider(model: str) -> str | None:
    name = model.partition(":")[0].lower()
    return name if name in PRESETS else None
