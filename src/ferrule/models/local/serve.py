"""The engine's own process: it serves one model on loopback until its standard input closes.

It runs as a script and imports nothing of Ferrule. Settings come on standard input, where, unlike on the
command line, other users cannot read the key.
"""

import json
import os
import sys
import threading
import time
from typing import Any


def _exit_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def _start(settings: dict[str, Any]) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.n_ctx = settings["context_window"]
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [settings["key"]]
    params.slot_save_path = settings["prefixes"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    params.chat_template = settings["template"]
    # With a GPU, the engine puts as many layers on it as fit. Without one, working that out only takes time.
    params.n_gpu_layers = -1
    params.fit_params = any(device["name"] != "CPU" for device in xllamacpp.get_device_info())
    params.n_parallel = 1
    # A cancelled prompt stops at the end of a batch.
    params.n_batch = params.n_ubatch = 128
    params.cache_ram_mib = 2048
    params.ui = params.warmup = False
    params.verbosity = 1
    return xllamacpp.Server(params)


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    # Only the address may reach the parent's pipe; whatever llama.cpp prints goes to the log.
    answer = os.dup(1)
    os.dup2(2, 1)
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    try:
        server = _start(settings)
    except Exception as error:
        time.sleep(0.5)  # llama.cpp logs the real reason from a thread, which Python has no way to flush.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os.write(answer, f"{server.listening_address}\n".encode())
    watcher.join()


if __name__ == "__main__":
    main()
