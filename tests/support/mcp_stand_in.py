"""An MCP server with no SDK, so that it starts fast and can misbehave. Its one argument is its JSON settings."""

import json
import os
import signal
import subprocess
import sys
import time

NAMES = [
    "echo",
    "pid",
    "environment",
    "reply",
    "die",
    "hang",
    "cancelled",
    "grow",
    "flood",
    "refuse",
    "untidy",
]


def command(**settings):
    return [sys.executable, "-S", __file__, json.dumps(settings)]


def definition(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def main(settings):
    pages = settings.get("pages") or {"": {"tools": [definition(name) for name in NAMES]}}
    cancelled = []
    if "banner" in settings:
        print(settings["banner"], flush=True)
    if "fail" in settings:
        print(settings["fail"], file=sys.stderr)
        sys.exit(3)
    if "stubborn" in settings:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(settings["stubborn"], shell=True)
    for line in sys.stdin:
        request = json.loads(line)
        method, id, params = request["method"], request.get("id"), request.get("params") or {}
        name, args = params.get("name"), params.get("arguments")
        if settings.get("mute"):
            continue
        if method == "initialize":
            info = {"name": "depot", "version": "1"}
            send(
                id=id,
                result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
            )
        elif method == "tools/list":
            endless = {"tools": [], "nextCursor": str(id)}
            send(id=id, result=endless if settings.get("endless") else pages[params.get("cursor", "")])
        elif method == "notifications/cancelled":
            cancelled.append(params["requestId"])
        elif method != "tools/call" or name == "hang":
            continue
        elif name == "die":
            print(
                "x" * args.get("noise", 0), "db missing", os.environ.get("DEPOT_TOKEN", ""), file=sys.stderr
            )
            sys.exit(1)
        elif name == "refuse":
            send(id=id, error={"code": -32602, "message": "no such shelf"})
        elif name == "untidy":
            send(id=id, result=text("cut \ud83d"))
        elif name == "reply":
            send(id=id, result=args)
        else:
            if name == "grow":
                pages[""]["tools"].append(definition("grown"))
                send(method="notifications/tools/list_changed")
            answers = {"pid": os.getpid(), "environment": dict(os.environ), "cancelled": len(cancelled)}
            answer = "x" * args["size"] if name == "flood" else answers.get(name, [name, args])
            send(id=id, result=text(answer))
    if "stubborn" in settings:
        time.sleep(170)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
