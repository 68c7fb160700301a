"""A stand-in for every hosted protocol that refuses what the real hosts refuse, in their words.

Each request is checked against the types of the vendor's own SDK, and then against what that model is known to take.
Those facts are written here a second time, apart from `profiles.py`, from the vendors' SDKs and Pydantic AI's notes
of live requests. The script's steps are those of `Provider`. Replies carry signed reasoning, which must come back.
"""

import base64
import hashlib
import io
import json
import re
import struct
import zlib
from functools import cache
from urllib.parse import unquote

from PIL import Image

from tests.support.provider import Provider, Raw, error, history_problem, sse
from tests.support.sdk_types import type_problem

BINDING_BETA = "thinking-binding-controls-2026-08-01"
_RETIRED = ("gpt-5-mini", "claude-sonnet-4-5", "gemini-2.5-flash")
_GPT_EFFORTS = {
    "gpt-6-luna": "none low medium high xhigh max",
    "gpt-6.3-astra": "low medium high xhigh max",
    "gpt-5.4": "none low medium high xhigh",
    "gpt-4.1": "",
}
# The types of thinking that it takes, its output limit, and whether it takes a temperature and a forced call.
_CLAUDES = {
    "claude-sonnet-5-6": ("adaptive", 128_000, False, False),
    "claude-sonnet-5-5": ("adaptive between_tools", 128_000, False, False),
    "claude-sonnet-5": ("adaptive disabled", 128_000, False, True),
    "claude-opus-4-7": ("adaptive disabled", 128_000, False, True),
    "claude-haiku-4-5": ("enabled disabled", 64_000, True, True),
}
_GEMINI_LEVELS = {
    "gemini-3.8-flash": "low medium high",
    "gemini-3.5-flash": "minimal low medium high",
    "gemma-4-31b-it": "minimal high",
}


class Refused(Exception):
    def __init__(self, message, status=400, **fields):
        self.message, self.status, self.fields = message, status, fields


def require(condition, message, status=400, **fields):
    if not condition:
        raise Refused(message, status, **fields)


def require_type(value, kind):
    require(not (problem := type_problem(value, kind)), problem)


def walk(value):
    """Every object inside a JSON value."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from walk(item)


def check_image(data, mime, side=None):
    try:
        image = Image.open(io.BytesIO(base64.b64decode(data)))
    except OSError:
        raise Refused("Could not process image") from None
    require(image.get_format_mimetype() == mime, f"Image does not match the provided media type {mime}")
    require(mime in ("image/png", "image/jpeg", "image/gif", "image/webp"), f"Unsupported MIME type: {mime}")
    if side:
        require(
            max(image.size) <= side,
            f"At least one of the image dimensions exceed max allowed size: {side} pixels",
        )
        require(len(data) <= 5 * 2**20, "image exceeds 5 MB maximum")


def sign(*prefix):
    return base64.b64encode(hashlib.sha256(json.dumps(prefix).encode()).digest()).decode()


def parts_of(step):
    parts = step if isinstance(step, list) else [step]
    calls = [(part["id"], *part["function"].values()) for part in parts if not isinstance(part, str)]
    return "".join(part for part in parts if isinstance(part, str)), calls


def aws_frame(kind, payload, header=":event-type"):
    message_type = "event" if header == ":event-type" else "exception"
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
        for name, text in ((header, kind), (":message-type", message_type))
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


@cache
def _converse_shape():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


class Host(Provider):
    """`behaves_as` names the model whose rules apply, for one that Ferrule does not know by its name."""

    def __init__(self, script=(), *, behaves_as=None, sees=True):
        super().__init__(script)
        self.behaves_as, self.sees = behaves_as, sees
        self.kept_thoughts = []
        """For each request to Claude, how many earlier thinking blocks were still valid."""

    def _model(self, path, body):
        name = body.get("model") or re.search(r"/models?/(.*?)(:[a-zA-Z]+|/converse)", unquote(path))[1]
        return self.behaves_as or name.removeprefix("global.anthropic.")

    @staticmethod
    def _protocol(path):
        for protocol, marks in {
            "chat": "/chat/completions",
            "responses": "/responses",
            "anthropic": "/v1/messages|awPredict",
            "gemini": "enerateContent",
            "bedrock": "/converse",
            "ollama": "/api/chat",
        }.items():
            if re.search(marks, path):
                return protocol
        raise AssertionError(f"No host has the path {path}")

    def refusal(self, path, headers, body):
        protocol, model = self._protocol(path), self._model(path, body)
        try:
            require(model not in _RETIRED, f"model: {model}", 404, type="not_found_error")
            getattr(self, f"_check_{protocol}")(model, path, headers, body)
        except Refused as refused:
            if protocol == "bedrock":
                return Raw(
                    {"message": refused.message}, refused.status, {"x-amzn-ErrorType": "ValidationException:"}
                )
            if protocol == "ollama":
                return Raw({"error": refused.message}, refused.status)
            return error(refused.status, refused.message, **refused.fields)
        return None

    def reply(self, step, path, body):
        protocol = self._protocol(path)
        if protocol in ("chat", "ollama"):
            return super().reply(step, path, body)
        streams = body.get("stream") or "stream" in path
        return getattr(self, f"_{protocol}_reply")(*parts_of(step), self._model(path, body), body, streams)

    # OpenAI

    def _check_gpt(self, model, body, effort, functions):
        for function in functions:
            schema = function["parameters"]
            require(
                schema.get("type") == "object"
                and not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"},
                f"Invalid schema for function '{function['name']}': schema must have type 'object' and not have "
                "'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
            )
        count = len(functions)
        require(
            count <= 128,
            f"Invalid 'tools': array too long. Expected an array with maximum length 128, but got length {count}.",
        )
        for node in walk(body):
            url = node.get("image_url")
            if isinstance(url := url.get("url") if isinstance(url, dict) else url, str):
                require(
                    self.sees,
                    "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`",
                )
                check_image(url.partition(",")[2], url[5:].partition(";")[0])
        if model not in _GPT_EFFORTS:
            return False
        taken = _GPT_EFFORTS[model].split()
        require(
            taken or not effort, "Unsupported parameter: 'reasoning.effort' is not supported with this model."
        )
        require(effort in (None, *taken), f"Unsupported value: '{effort}' is not supported with the '{model}' model.",
                param="reasoning.effort")  # fmt: skip
        reasons = effort != "none" if effort else model.startswith("gpt-6")
        require(
            not reasons or "temperature" not in body, "Unsupported parameter: 'temperature' is not supported."
        )
        return reasons

    def _check_chat(self, model, path, headers, body):
        from openai.types.chat import completion_create_params as params

        streams = body.get("stream")
        if model in _GPT_EFFORTS:  # Other hosts have fields of their own.
            require_type(
                body,
                params.CompletionCreateParamsStreaming
                if streams
                else params.CompletionCreateParamsNonStreaming,
            )
        require(not (problem := history_problem(body)), problem)
        functions = [tool["function"] for tool in body.get("tools", ())]
        require(
            not (self._check_gpt(model, body, body.get("reasoning_effort"), functions) and functions),
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            param="reasoning_effort",
        )

    def _check_responses(self, model, path, headers, body):
        from openai.types.responses import response_create_params as params

        streams = body.get("stream")
        require_type(
            body, params.ResponseCreateParamsStreaming if streams else params.ResponseCreateParamsNonStreaming
        )
        functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
        self._check_gpt(model, body, body.get("reasoning", {}).get("effort"), functions)
        items = body["input"]
        calls, results = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        require(sorted(calls) == sorted(results), "No tool output found for function call.")
        for before, item in zip([{}, *items], items, strict=False):
            if item.get("type") == "reasoning":
                require(
                    item.get("encrypted_content") == sign(model),
                    "The encrypted content could not be verified.",
                )
            elif item.get("id", "").endswith("_0"):
                require(
                    before.get("type") == "reasoning",
                    "Item was provided without its required 'reasoning' item.",
                )

    def _responses_reply(self, text, calls, model, body, streams):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        items = [{"type": "message", "role": "assistant", "status": "completed", "content": content}] * bool(
            text
        )
        items += [
            {"type": "function_call", "call_id": id, "name": name, "arguments": args}
            for id, name, args in calls
        ]
        items = [{**item, "id": f"item{len(self.requests)}_{at}"} for at, item in enumerate(items)]
        items.insert(0, {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sign(model)})
        usage = {"input_tokens": 10, "output_tokens": 5}
        response = {"status": "completed", "model": model, "output": items, "usage": usage}
        if not streams:
            return Raw(response)
        deltas = [
            {"type": "response.output_text.delta", "delta": word} for word in re.findall(r"\s*\S+", text)
        ]
        return Raw(sse(*deltas, {"type": "response.completed", "response": response}))

    # Claude

    def _check_claude(self, model, fields, betas, schemas, thoughts):
        """`fields` are in Anthropic's form. `thoughts` pairs each signature with the one that its prefix has now."""
        kinds, limit, samples, forces = _CLAUDES[model]
        thinking = fields.get("thinking", {})
        kind, asked = thinking.get("type"), fields["max_tokens"]
        require(kind in (None, *kinds.split()), f'"thinking.type.{kind}" is not supported for this model.')
        require(
            asked <= limit,
            f"max_tokens: {asked} > {limit}, which is the maximum allowed number of output tokens",
        )
        require(
            thinking.get("budget_tokens", 0) < asked,
            "`max_tokens` must be greater than `thinking.budget_tokens`.",
        )
        if "temperature" in fields:
            require(samples, "`temperature` is deprecated for this model.")
            require(kind != "enabled", "`temperature` may only be set to 1 when thinking is enabled.")
        if fields.get("tool_choice", {}).get("type") in ("any", "tool"):
            require(forces, 'tool_choice: type "tool" and "any" are not supported for this model.')
            require(kind != "enabled", "Thinking may not be enabled when tool_choice forces tool use.")
        for schema in schemas:
            require(
                not schema.keys() & {"oneOf", "allOf", "anyOf"},
                "input_schema does not support oneOf, allOf, or anyOf at the top level",
            )
            names = [name for node in walk(schema) for name in node.get("properties", ())]
            require(
                all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in names),
                "input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'",
            )
        unions = sum("anyOf" in node for node in walk(fields.get("output_config", {}).get("format")))
        require(unions <= 16, f"Schemas contains too many parameters with union types ({unions} parameters).")
        binding = thinking.get("block_binding")
        require(
            not binding or BINDING_BETA in betas, "thinking.block_binding: Extra inputs are not permitted"
        )
        valid = [signature for signature, expected in thoughts if signature == expected]
        require(
            len(valid) == len(thoughts) or binding == {"prefix_mismatch_behavior": "drop_block"},
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        )
        self.kept_thoughts.append(len(valid))

    @staticmethod
    def _signature(model, body, turns):
        """From Claude 5.5 on, it covers the instructions, the tools and the messages before it."""
        if not model.startswith("claude-sonnet-5-"):
            return sign(model)
        said = [
            node["text"] for node in walk([body.get("system"), turns]) if "text" in node and len(node) < 4
        ]
        return sign(model, body.get("tools") or body.get("toolConfig", {}).get("tools"), said)

    def _thoughts(self, model, body):
        turns = body["messages"]
        return [
            (node["signature"], self._signature(model, body, turns[:at]))
            for at, turn in enumerate(turns)
            for node in walk(turn)
            if "signature" in node
        ]

    def _check_anthropic(self, model, path, headers, body):
        from anthropic.types.beta import message_create_params as params

        last = body["messages"][-1]
        require(
            last["role"] == "user" or "server_tool_use" in json.dumps(last),
            "This model does not support assistant message prefill. The conversation must end with a user message.",
        )
        if "awPredict" in path:
            require("model" not in body, "model: Extra inputs are not permitted")
        require(
            headers["anthropic-version"] or body.get("anthropic_version"),
            "anthropic-version: header is required",
        )
        # The SDK's types are those of the newest version, which has no temperature.
        typed = {key: value for key, value in body.items() if key not in ("temperature", "anthropic_version")}
        kind = (
            params.MessageCreateParamsStreaming
            if body.get("stream")
            else params.MessageCreateParamsNonStreaming
        )
        require_type({"model": model, **typed}, kind)
        turns = body["messages"]
        require(turns[0]["role"] == "user", "messages: first message must use the user role")
        for turn, following in zip(turns, [*turns[1:], {"content": []}], strict=True):
            calls = [node["id"] for node in walk(turn) if node.get("type") == "tool_use"]
            results = [block.get("tool_use_id") for block in following["content"][: len(calls)]]
            require(
                calls == results, "`tool_use` ids were found without `tool_result` blocks immediately after"
            )
        for node in walk(turns):
            require(
                node.get("type") != "text" or node["text"].strip(), "text content blocks must be non-empty"
            )
            if node.get("type") == "image":
                check_image(node["source"]["data"], node["source"]["media_type"], 8000)
        schemas = [tool["input_schema"] for tool in body.get("tools", ()) if "input_schema" in tool]
        self._check_claude(model, body, headers["anthropic-beta"] or "", schemas, self._thoughts(model, body))

    def _anthropic_reply(self, text, calls, model, body, streams):
        signature = self._signature(model, body, body["messages"])
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": signature}]
        blocks += [{"type": "text", "text": text}] * bool(text)
        blocks += [
            {"type": "tool_use", "id": id, "name": name, "input": json.loads(args)}
            for id, name, args in calls
        ]
        end = {"stop_reason": "tool_use" if calls else "end_turn"}
        usage = {"input_tokens": 10, "output_tokens": 5}
        if not streams:
            return Raw({"content": blocks, "usage": usage, **end})
        events = [{"type": "message_start", "message": {"usage": usage}}, {"type": "ping"}]
        for index, block in enumerate(blocks):
            streamed = {key: block[key] for key in ("thinking", "signature", "text") if key in block}
            start = {**block, **dict.fromkeys(streamed, ""), **({} if streamed else {"input": {}})}
            deltas = streamed or {"partial_json": json.dumps(block["input"])}
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [
                {"type": "content_block_delta", "index": index, "delta": {key: deltas[key]}} for key in deltas
            ]
            events.append({"type": "content_block_stop", "index": index})
        return Raw(sse(*events, {"type": "message_delta", "delta": end}, {"type": "message_stop"}))

    def _check_bedrock(self, model, path, headers, body):
        from botocore.validate import ParamValidator

        report = ParamValidator().validate({"modelId": model, **body}, _converse_shape())
        require(not report.has_errors(), report.generate_report())
        turns, tools = body["messages"], body.get("toolConfig", {})
        roles = [turn["role"] for turn in turns]
        require(
            roles == [("user", "assistant")[at % 2] for at in range(len(roles))],
            "A conversation must start with a user message and alternate between user and assistant roles.",
        )
        for node in walk(turns):
            require(
                tools or not node.keys() & {"toolUse", "toolResult"},
                "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
            )
            require(node.get("text", "x").strip(), "The text field in the ContentBlock object is blank.")
            if "image" in node:
                require(self.sees, "This model doesn't support the image content block that you provided.")
                check_image(node["image"]["source"]["bytes"], f"image/{node['image']['format']}", 8000)
        if model in _CLAUDES:
            config, fields = body["inferenceConfig"], dict(body.get("additionalModelRequestFields", {}))
            fields |= {"max_tokens": config["maxTokens"]} | {
                key: config[key] for key in config.keys() & {"temperature"}
            }
            if "toolChoice" in tools:
                fields["tool_choice"] = {"type": next(iter(tools["toolChoice"]))}
            schemas = [tool["toolSpec"]["inputSchema"]["json"] for tool in tools.get("tools", ())]
            self._check_claude(
                model, fields, fields.get("anthropic_beta", ()), schemas, self._thoughts(model, body)
            )

    def _bedrock_reply(self, text, calls, model, body, streams):
        thought = {"text": "Hm.", "signature": self._signature(model, body, body["messages"])}
        stop, usage = "tool_use" if calls else "end_turn", {"inputTokens": 10, "outputTokens": 5}
        if not streams:
            blocks = [{"reasoningContent": {"reasoningText": thought}}, *[{"text": text}] * bool(text)]
            blocks += [
                {"toolUse": {"toolUseId": id, "name": name, "input": json.loads(args)}}
                for id, name, args in calls
            ]
            return Raw({"output": {"message": {"content": blocks}}, "stopReason": stop, "usage": usage})
        events = [
            ("contentBlockDelta", 0, {"delta": {"reasoningContent": {key: thought[key]}}}) for key in thought
        ]
        events += [
            ("contentBlockDelta", 1, {"delta": {"text": word}}) for word in re.findall(r"\s*\S+", text)
        ]
        for at, (id, name, args) in enumerate(calls, 2):
            events.append(("contentBlockStart", at, {"start": {"toolUse": {"toolUseId": id, "name": name}}}))
            events.append(("contentBlockDelta", at, {"delta": {"toolUse": {"input": args}}}))
        frames = [aws_frame(kind, {"contentBlockIndex": at, **event}) for kind, at, event in events]
        return Raw(
            iter(
                [
                    *frames,
                    aws_frame("messageStop", {"stopReason": stop}),
                    aws_frame("metadata", {"usage": usage}),
                ]
            )
        )

    # Gemini

    def _check_gemini(self, model, path, headers, body):
        from google.genai import types
        from pydantic import TypeAdapter, ValidationError

        kinds = {
            "contents": list[types.Content],
            "systemInstruction": types.Content,
            "tools": list[types.Tool],
            "toolConfig": types.ToolConfig,
            "generationConfig": types.GenerationConfig,
            "continuationToken": str,
        }
        for name, value in body.items():
            require(
                name in kinds, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
            )
            try:
                cache(TypeAdapter)(kinds[name]).validate_json(json.dumps(value))
            except ValidationError as invalid:
                raise Refused(f"Invalid JSON payload received. {invalid}") from None
        thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
        require("thinkingBudget" not in thinking, "Thinking budget is not supported for this model.")
        level = thinking.get("thinkingLevel")
        require(
            level in (None, *_GEMINI_LEVELS[model].split()),
            f"Thinking level {str(level).upper()} is not supported for this model.",
        )
        turns = body["contents"]
        for turn, following in zip(turns, [*turns[1:], {"parts": []}], strict=True):
            calls = [part for part in turn["parts"] if "functionCall" in part]
            results = [part for part in following["parts"] if "functionResponse" in part]
            require(
                len(calls) == len(results),
                "The number of function response parts must equal that of the calls.",
            )
            require(
                not calls or calls[0].get("thoughtSignature"), "Function call is missing a thought_signature."
            )
        for node in walk(turns):
            if node.get("mimeType", "").startswith("image/"):
                check_image(node["data"], node["mimeType"])
                require(node["mimeType"] != "image/gif", "Unsupported MIME type: image/gif")

    def _gemini_reply(self, text, calls, model, body, streams):
        parts = [{"text": text}] * bool(text)
        parts += [{"functionCall": {"name": name, "args": json.loads(args)}} for _, name, args in calls]
        if calls:
            parts[bool(text)]["thoughtSignature"] = sign(model)
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
        reply = {
            "candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": usage,
        }
        return Raw(sse(reply) if streams else reply)

    # Ollama

    def _check_ollama(self, model, path, headers, body):
        from ollama._types import ChatRequest

        known = {*ChatRequest.model_fields, "truncate", "shift"}
        require(body.keys() <= known, f"unknown fields {body.keys() - known}")
        # Its Python client takes images as objects of its own, and sends their base64.
        ChatRequest.model_validate(
            {**body, "messages": [{**item, "images": None} for item in body["messages"]]}
        )
        window = body["options"].get("num_ctx", 4096)
        if len(json.dumps(body["messages"])) // 4 > window:
            require(body.get("truncate") is False, "the oldest messages would be dropped without a word")
            raise Refused("the input length exceeds the context length")
        has_images = any(message.get("images") for message in body["messages"])
        require(self.sees or not has_images, "this model is missing data required for image input", 500)
