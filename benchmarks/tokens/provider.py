"""A loopback provider that plays a script and bills each request. It searches for a tool that it cannot see."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from benchmarks.tokens import billing
from benchmarks.tokens.billing import Bill, Prompt, Refused
from benchmarks.tokens.workload import ANSWER, filler

CACHES = {"claude": billing.ClaudeCache, "gpt": billing.GptCache, "automatic": billing.Cache}
_PROMPTS = {
    "messages": billing.claude_prompt,
    "responses": billing.responses_prompt,
    "completions": billing.chat_prompt,
}
_FOUND_AT_ONCE = 5


class Provider(ThreadingHTTPServer):
    def __init__(self, bills_as: str, script: list[list[tuple[str, dict]]]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache = CACHES[bills_as]()
        self.script = list(script)
        self.bodies: list[dict] = []
        self.refusals: list[str] = []
        self._ids = count()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, protocol: str, body: dict) -> dict:
        self.bodies.append(body)
        prompt = _PROMPTS[protocol](body)
        charged = self.cache.charge(prompt)
        if not prompt.tools or "Summarise this conversation" in prompt.blocks[-1]:
            text, calls, found = filler("Summary", 300), [], []
        else:
            text, (calls, found) = ANSWER, self._next_calls(prompt, body)
        calls = [(f"call_{next(self._ids)}", name, args) for name, args in calls]
        reply = {"messages": _claude, "responses": _responses, "completions": _chat}[protocol]
        answer = {"id": f"id_{next(self._ids)}", "model": body["model"], **reply(text, calls, found, charged)}
        for item in answer.get("output", ()):
            if (
                item.get("name") in prompt.deferred
            ):  # OpenAI puts each deferred tool in a namespace of its own.
                item["namespace"] = item["name"]
        return answer

    def _next_calls(self, prompt: Prompt, body: dict) -> tuple[list[tuple[str, dict]], list[dict]]:
        """The calls, and the tools that the provider's own search finds on the way. That search is not billed."""
        missing = next((name for name, _ in self.script[0] if name not in prompt.tools), None)
        if missing is None:
            return self.script.pop(0), []
        if missing in prompt.deferred and any(name.startswith("tool_search") for name in prompt.tools):
            at = list(prompt.deferred).index(missing)
            return self.script.pop(0), list(prompt.deferred.values())[at : at + _FOUND_AT_ONCE]
        if any(rf"\"name\":\"{missing}\",\"description\"" in block for block in prompt.blocks):
            return [
                ("call_found_tool", {"name": name, "arguments": args}) for name, args in self.script.pop(0)
            ], []
        if "search_tools" not in prompt.tools:
            raise Refused(f"The model cannot see {missing}, and cannot search for it.")
        first = int(missing.rpartition("_")[2])
        return [("search_tools", {"query": " ".join(f"topic{first + n}" for n in range(_FOUND_AT_ONCE))})], []


def _claude(text: str, calls: list, found: list[dict], bill: Bill) -> dict:
    content = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls]
    if found:
        id, references = (
            f"srvtoolu_{calls[0][0]}",
            [{"type": "tool_reference", "tool_name": t["name"]} for t in found],
        )
        result = {"type": "tool_search_tool_search_result", "tool_references": references}
        content[:0] = [
            {
                "type": "server_tool_use",
                "id": id,
                "name": "tool_search_tool_bm25",
                "input": {"query": "report"},
            },
            {"type": "tool_search_tool_result", "tool_use_id": id, "content": result},
        ]
    usage = {
        "input_tokens": bill.input - bill.read - bill.written,
        "cache_read_input_tokens": bill.read,
        "cache_creation_input_tokens": bill.written,
        "output_tokens": 60,
    }
    return {
        "type": "message",
        "role": "assistant",
        "content": content or [{"type": "text", "text": text}],
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": usage,
    }


def _responses(text: str, calls: list, found: list[dict], bill: Bill) -> dict:
    output = [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(args),
        }
        for id, name, args in calls
    ]
    if found:
        common = {"execution": "server", "call_id": None}
        output[:0] = [
            {
                "type": "tool_search_call",
                "id": f"ts_{calls[0][0]}",
                "arguments": {"paths": [tool["name"] for tool in found]},
                **common,
            },
            {"type": "tool_search_output", "id": f"tso_{calls[0][0]}", "tools": found, **common},
        ]
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = output or [
        {"type": "message", "id": f"msg_{bill.input}", "role": "assistant", "content": content}
    ]
    usage = {
        "input_tokens": bill.input,
        "input_tokens_details": {"cached_tokens": bill.read, "cache_write_tokens": bill.written},
        "output_tokens": 60,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": bill.input + 60,
    }
    output = [{**item, "status": "completed"} for item in output]
    return {"object": "response", "created_at": 1, "status": "completed", "output": output, "usage": usage}


def _chat(text: str, calls: list, found: list[dict], bill: Bill) -> dict:
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in calls
    ]
    message = {"role": "assistant", **({"tool_calls": made} if calls else {"content": text})}
    details = {"cached_tokens": bill.read, "cache_write_tokens": bill.written}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": bill.input, "completion_tokens": 60, "prompt_tokens_details": details},
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Provider

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, self.server.answer(self.path.partition("?")[0].rpartition("/")[2], body)
        except Refused as refusal:
            self.server.refusals.append(str(refusal))
            status, reply = 400, {"error": {"type": "invalid_request_error", "message": str(refusal)}}
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args: object) -> None:
        pass
