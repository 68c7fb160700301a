"""The embedded model: llama.cpp on this machine, with no key and no server to set up.

`weights` finds the file, `process` runs it and `engine` talks to it. The model's chat template decides which
profile writes a reply: `stepwise` where calls are JSON in <tool_call> tags (Qwen3, SmolLM3), `templated` where they
have another form, and `prompted` where the template knows nothing of tools (SmolLM2).
"""

from ferrule.models.local.model import Local
from ferrule.models.local.weights import gguf_path

__all__ = ["Local", "gguf_path"]
