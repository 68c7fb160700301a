"""Code mode: the model writes one script in place of many calls. See docs/code-mode.md.

`tools` offers `run_code`, with the `signatures` of what a script may call. A `script` is a nested run whose turns
are the script's calls. The `interpreter` carries the code out, after `checks` have refused what would fail late.
"""

from ferrule.errors import needs_extra

with needs_extra("code", "CodeMode"):
    from ferrule.toolkits.code.tools import CodeMode

__all__ = ["CodeMode"]
