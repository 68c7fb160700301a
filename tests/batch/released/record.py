"""Wrote the folders beside it: python -m tests.batch.released.record PYTHON_WITH_FERRULE_0_1_0

Each is a batch that version 0.1.0 was killed in. Rows 1 and 2 completed, row 3 was cut off, row 4 was refused by the
host, row 5 had made its refund and waited for the next reply, row 6 waited for its first, and 7 and 8 had not begun.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support.provider import Provider, Raw, call, error

HERE = Path(__file__).parent
COMMAND = ["batch", "orders.csv", "--prompt", "Refund {{order}}", "--agent", "refunds.py:agent", "--out"]


def order_of(body):
    return next(message["content"] for message in body["messages"] if message["role"] == "user").split()[1]


def has_result(body):
    return body["messages"][-1]["role"] == "tool"


def answer(body):
    return (
        f"Done: {body['messages'][-1]['content']}"
        if has_result(body)
        else call("refund", order=order_of(body))
    )


def record(python, out):
    waiting, killed = threading.Barrier(3), threading.Event()

    def script(body):
        match order_of(body), has_result(body):
            case "A3", _:
                usage = {"prompt_tokens": 10, "completion_tokens": 5}
                return Raw(
                    {"choices": [{"message": {"content": "I wi"}, "finish_reason": "length"}], "usage": usage}
                )
            case "A4", _:
                return error(400, "bad row")
            case ("A5", True) | ("A6", False):
                waiting.wait(60)
                killed.wait(60)
        return answer(body)

    with Provider(script) as provider, tempfile.TemporaryDirectory() as folder:
        for name in ("orders.csv", "refunds.py"):
            shutil.copy(HERE / name, folder)
        command = [python, "-B", "-m", "ferrule", *COMMAND, out, "--concurrency", "2"]
        process = subprocess.Popen(command, cwd=folder, env={"PATH": os.defpath, **provider.environment})
        try:
            waiting.wait(60)
        finally:
            process.kill()
            process.wait()
            killed.set()
        left_out = shutil.ignore_patterns("orders.csv", "refunds.py")
        shutil.copytree(folder, HERE / out.partition(".")[2], ignore=left_out)


if __name__ == "__main__":
    for out in ("out.jsonl", "out.csv"):
        record(sys.argv[1], out)
