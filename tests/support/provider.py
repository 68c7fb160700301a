"""A loopback server that plays a provider. It has its own thread, so any test or child process can call it.

with Provider([call("add", a=1, b=2), "It is 3."]) as provider:
    Agent(provider.model(), tools=[add]).run("1 + 2?")
    provider.requests[1]["messages"]

A step of the script is text, a `call(...)`, a list of both, a `Raw` HTTP reply, or a function from the
request's body to one of those. A function in place of the whole script answers every request.
"""

import contextlib
import itertools
import json
import re
import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count(1)


def call(name, arguments=None, /, **named):
    """A tool call. `arguments` is a dict, or text that is sent as it is."""
    text = arguments if isinstance(arguments, str) else json.dumps({**(arguments or {}), **named})
    return {"id": f"call_{next(_ids)}", "type": "function", "function": {"name": name, "arguments": text}}


@dataclass
class Raw:
    """Any HTTP reply. The body is text, bytes, JSON, or an iterator of pieces that are sent one by one."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang_up: bool = False
    """Drop the connection in place of ending the body."""


def error(status, message, headers=None, **fields):
    """An error reply. Unless `headers` say otherwise, it may be retried at once."""
    headers = {"retry-after-ms": "0"} if headers is None else headers
    return Raw({"error": {"message": message, **fields}}, status, headers)


def sse(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def history_problem(body):
    """Why a real Chat Completions host would refuse this request, if it would."""
    awaited = []
    for message in body["messages"]:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in awaited:
                return f"The result {message.get('tool_call_id')!r} answers no call before it."
            awaited.remove(message["tool_call_id"])
            continue
        if awaited:
            break
        calls = message.get("tool_calls")
        if calls == [] or (message["role"] == "assistant" and not calls and not message.get("content")):
            return "An assistant message needs content or calls."
        for item in calls or ():
            if not item["id"] or item["id"] in awaited:
                return f"The call id {item['id']!r} is empty or repeated."
            awaited.append(item["id"])
            try:
                json.loads(item["function"]["arguments"])
            except ValueError:
                return "The arguments of a call are not JSON."
    if awaited:
        return f"The calls {awaited} have no results."
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if len(set(names)) < len(names) or not all(
        re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names
    ):
        return f"The tool names {names} are invalid or repeated."
    if body.get("tools") == [] or ("tool_choice" in body and not names):
        return "tools must not be empty, and tool_choice needs them."
    return None if body["messages"] else "There are no messages."


def _completion(step, body):
    parts = step if isinstance(step, list) else [step]
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [part for part in parts if not isinstance(part, str)]
    finish = "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    if not body.get("stream"):
        message = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
        return Raw({"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage})
    events = [chunk(role="assistant"), *(chunk(content=word) for word in re.findall(r"\s*\S+|\s+", text))]
    for index, item in enumerate(calls):
        name, arguments = item["function"]["name"], item["function"]["arguments"]
        events.append(
            chunk(tool_calls=[{**item, "index": index, "function": {"name": name, "arguments": ""}}])
        )
        for half in (arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]):
            events.append(chunk(tool_calls=[{"index": index, "function": {"arguments": half}}]))
    events += [chunk(finish), {"choices": [], "usage": usage}, "[DONE]"]
    return Raw(map(sse, events), headers={"Content-Type": "text/event-stream"})


def _ollama_reply(step, body):
    parts = step if isinstance(step, list) else [step]
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [
        {"function": {**part["function"], "arguments": json.loads(part["function"]["arguments"])}}
        for part in parts
        if not isinstance(part, str)
    ]
    words = re.findall(r"\s*\S+|\s+", text) if body["stream"] else []
    last = {"role": "assistant", "content": "" if words else text, "tool_calls": calls}
    lines = [{"message": {"role": "assistant", "content": word}, "done": False} for word in words]
    lines.append(
        {"message": last, "done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
    )
    return Raw(json.dumps(line) + "\n" for line in lines)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.provider.connections.append(self.connection)
        with contextlib.suppress(OSError):
            super().handle()

    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        if len(sent) < int(self.headers["Content-Length"]):
            raise ConnectionResetError
        self.headers.signed_body = sent
        reply = self.server.provider._answer(self.path, self.headers, json.loads(sent))
        body = json.dumps(reply.body) if isinstance(reply.body, dict | list) else reply.body
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in filter(None, [body] if isinstance(body, str | bytes) else body):
            data = piece.encode() if isinstance(piece, str) else piece
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.hang_up:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class Provider:
    def __init__(self, script: Iterable = (), *, tls=None):
        self.script = script if callable(script) else list(script)
        self.requests, self.paths, self.headers, self.connections = [], [], [], []
        self.rejections = []
        """Why requests got a 400 that the script did not ask for."""
        self.description = {"model_info": {"general.architecture": "qwen3", "qwen3.context_length": 40_960}}
        """What Ollama's /api/show says of any model. Asking for it takes no step of the script."""
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def model(self, id="test-model", **settings):
        from ferrule.models import OpenAIChat

        return OpenAIChat(id, self.url, **settings)

    @property
    def environment(self):
        """The variables that point a child process at this server."""
        return {"OPENAI_BASE_URL": self.url, "FERRULE_MODEL": "openai:test-model"}

    def _answer(self, path, headers, body):
        if path.endswith("/api/show"):
            return Raw(self.description)
        with self._lock:
            self.requests.append(body)
            self.paths.append(path)
            self.headers.append(headers)
            refusal = self.refusal(path, headers, body)
            if refusal or not self.script:
                refusal = refusal or error(400, "The script has no more replies.")
                said = refusal.body.get("error", refusal.body)
                self.rejections.append(said if isinstance(said, str) else said["message"])
                return refusal
            step = self.script if callable(self.script) else self.script.pop(0)
        step = step(body) if callable(step) else step
        return step if isinstance(step, Raw) else self.reply(step, path, body)

    def refusal(self, path, headers, body):
        problem = history_problem(body) if "/chat/completions" in path else None
        return problem and error(400, problem)

    def reply(self, step, path, body):
        return (_ollama_reply if path.endswith("/api/chat") else _completion)(step, body)

    def close(self):
        self._server.shutdown()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
