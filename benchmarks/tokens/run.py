"""What one conversation's input costs with each feature, on a loopback provider that bills as the real ones do.

    python -m benchmarks.tokens.run [--peers [plain window instructions search]]

Each cell gives the share of the input that was read from the prompt cache, and the bill in thousands of tokens at the
full input price. These are counts, so every machine gets the same. With --peers, each peer is installed once into
its own environment under --envs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.tokens import workload
from benchmarks.tokens.provider import Provider
from benchmarks.tokens.subjects import ours

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks" / "overhead"))  # Its `run` installs the peers.

PEERS = {
    "Pydantic AI": ("peer_pydantic_ai", "tokens_pydantic_ai", ["pydantic-ai-slim[openai,anthropic]==2.82.*"]),
    "LangChain": (
        "peer_langchain",
        "tokens_langchain",
        ["langchain==1.7.*", "langchain-openai", "langchain-anthropic"],
    ),
    "Agno": ("peer_agno", "tokens_agno", ["agno==3.1.*", "openai", "anthropic"]),
    "OpenAI Agents": ("peer_openai_agents", "peer_openai_agents", ["openai-agents==0.28.*"]),
}
COMPARED = ("plain", "window", "instructions", "search")
COLUMNS = {
    "Claude, defaults": ("claude", False),
    "Claude, caching on": ("claude", True),
    "GPT, defaults": ("gpt", False),
    "GPT, caching on": ("gpt", True),
}
NO_CLAUDE = {"OpenAI Agents"}
"""It reaches Claude only through another library."""
NO_SWITCH_FOR_GPT = {"LangChain", "Agno", "OpenAI Agents"}


def cell(bills_as: str, script: list, talk: Callable[[str], None]) -> str:
    with Provider(bills_as, script) as provider:
        talk(provider.url)
    if provider.script or provider.refusals:
        sys.exit(f"The conversation did not go as scripted: {provider.refusals or 'it ended early'}")
    return f"{provider.cache.bill.cached_share:.0%}, {provider.cache.bill.cost / 1000:,.0f}"


def run_peer(python: str, module: str, feature: str, provider: str, caching: bool, url: str) -> None:
    from run import QUIET

    program = f"from benchmarks.tokens.subjects.{module} import run; run{feature, provider, url, caching}"
    subprocess.run([python, "-c", program], cwd=ROOT, env={"HOME": os.environ["HOME"], **QUIET}, check=True)


def print_row(*cells: str, is_heading: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + ("\n" + "|---" * len(cells) + "|") * is_heading, flush=True)


def our_cell(feature: str, provider: str) -> str:
    return cell(provider, ours.script(feature), partial(ours.run, feature, provider))


def compare(features: list[str], envs: Path) -> None:
    from run import environment_of

    pythons = {name: environment_of(folder, needs, envs) for name, (_, folder, needs) in PEERS.items()}
    print_row("Feature", "Framework", *COLUMNS, is_heading=True)
    for feature in features:
        print_row(
            ours.FEATURES[feature], "Ferrule", our_cell(feature, "claude"), "", our_cell(feature, "gpt"), ""
        )
        for name, (module, _, _) in PEERS.items():
            cells = []
            for provider, caching in COLUMNS.values():
                talk = partial(run_peer, pythons[name], module, feature, provider, caching)
                is_left_out = name in (
                    NO_CLAUDE if provider == "claude" else NO_SWITCH_FOR_GPT if caching else ()
                )
                cells.append("" if is_left_out else cell(provider, workload.script(feature), talk))
            print_row("", name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", nargs="*", choices=COMPARED)
    parser.add_argument("--envs", type=Path, default=Path(tempfile.gettempdir()) / "ferrule-peers")
    options = parser.parse_args()
    if options.peers is not None:
        compare(options.peers or list(COMPARED), options.envs)
        return
    print_row("Feature", "Claude", "GPT-5.6 and later", "Automatic caching", is_heading=True)
    for feature, title in ours.FEATURES.items():
        print_row(title, *(our_cell(feature, provider) for provider in workload.MODELS))


if __name__ == "__main__":
    main()
