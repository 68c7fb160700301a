"""CPU that Ferrule and its peers spend on the same runs, over HTTP against one scripted loopback server.

    python benchmarks/overhead/run.py [--rounds 3] [--only Floor,Ferrule] [--long] [--chart FILE.svg]
    python benchmarks/overhead/run.py --durable [--rounds 3]

Each peer is installed once into its own environment under --envs. Subjects take turns within each round, every
answer is checked, and the table gives the median of the rounds. With --durable, each subject stores its runs in
SQLite, and its disk syncs are counted if strace is installed.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from chart import draw
from measure import MARK

HERE = Path(__file__).parent
PEERS = {
    "Agno": ("peer_agno", ["agno==3.1.*", "openai"]),
    "LangGraph": ("peer_langgraph", ["langgraph==1.3.*", "langchain-openai"]),
    "Pydantic AI": ("peer_pydantic_ai", ["pydantic-ai-slim[openai]==2.82.*"]),
    "OpenAI Agents": ("peer_openai_agents", ["openai-agents==0.28.*"]),
}
DURABLE_PEERS = {
    "Agno, at the end": ("durable_agno", ["agno[sqlite]==3.1.*", "openai"]),
    "Agno, each step": ("durable_agno_steps", ["agno[sqlite]==3.1.*", "openai"]),
    "LangGraph": ("durable_langgraph", [*PEERS["LangGraph"][1], "langgraph-checkpoint-sqlite"]),
    "Pydantic AI on DBOS": ("durable_pydantic_ai", ["pydantic-ai-slim[openai,dbos]==2.82.*"]),
}
OURS = {
    "Floor": "floor",
    "Ferrule": "ferrule_async",
    "blocking": "ferrule_blocking",
    "SQLite": "ferrule_sqlite",
}
ROWS = {
    "start": "Process start to first answer",
    "one_call": "One call, then the answer",
    "steps_100": "100 steps",
    "chunks": "2,000 streamed chunks",
    "at_once": "500 runs at once, each",
    "peak_mb": "Peak MB, 500 at once",
    "build": "Building an agent",
}
DURABLE_ROWS = {
    "one_call": "One call, CPU ms",
    "steps_100": "100 steps, CPU ms",
    "one_call_elapsed": "One call, elapsed ms",
    "steps_100_elapsed": "100 steps, elapsed ms",
    "one_call_syncs": "One call, disk syncs",
    "steps_100_syncs": "100 steps, disk syncs",
}
# Nothing of the caller's environment goes along, so no key, proxy or tracing setting can.
QUIET = {"AGNO_TELEMETRY": "false", "LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}

Subjects = dict[str, tuple[str, str]]
"""By name, the Python and the module of each."""


def environment_of(module: str, requirements: list[str], envs: Path) -> str:
    python, done = envs / module / "bin" / "python", envs / module / "installed"
    if not done.exists():
        print(f"Installing {' '.join(requirements)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", envs / module], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        done.touch()
    return str(python)


def measure(
    python: str, module: str, workload: str, url: str, *, under: tuple[str, ...] = ()
) -> dict[str, float]:
    command = [*under, python, HERE / "measure.py", module, workload, url]
    done = subprocess.run(command, env={"HOME": os.environ["HOME"], **QUIET}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{module} failed on {workload}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def count_syncs(python: str, module: str, url: str) -> dict[str, float]:
    if not (strace := shutil.which("strace")):
        return {}
    with tempfile.NamedTemporaryFile("r") as log:
        tracing = (strace, "-f", "--seccomp-bpf", "-o", log.name, "-e", "trace=/^f(data)?sync$|access")
        measure(python, module, "syncs", url, under=tracing)
        _, one_call, steps_100, _ = log.read().split(MARK)
    return {"one_call_syncs": one_call.count("sync("), "steps_100_syncs": steps_100.count("sync(")}


def help_ms() -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "ferrule", "--help"], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def shown(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(medians: dict[str, dict[str, float]], rows: dict[str, str], corner: str) -> None:
    peers = medians.keys() - OURS.keys() if "Ferrule" in medians else ()
    print(f"| {corner} | {' | '.join(medians)} |{' Best peer ÷ Ferrule |' if peers else ''}")
    print("|---" * (len(medians) + 1 + bool(peers)) + "|")
    for key, title in rows.items():
        cells = [shown(figures.get(key)) for figures in medians.values()]
        if peers and key.endswith("_syncs"):
            cells.append("")
        elif peers:
            cells.append(f"{min(medians[peer][key] for peer in peers) / medians['Ferrule'][key]:.1f}")
        print(f"| {title} | {' | '.join(cells)} |")


def take_turns(subjects: Subjects, workloads: tuple[str, ...], url: str) -> dict[str, dict[str, float]]:
    """Each subject's median of each figure."""
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in subjects}
    for subject in subjects.values():
        measure(*subject, "start", url)  # Compiles and caches what it imports.
    for workload in workloads:
        for name, subject in subjects.items():
            if (name, workload) != ("blocking", "at_once"):
                for key, value in measure(*subject, workload, url).items():
                    samples[name][key].append(value)
    return {name: {k: statistics.median(v) for k, v in found.items()} for name, found in samples.items()}


def durable_contest(options: argparse.Namespace, url: str) -> None:
    subjects = {"Ferrule": (sys.executable, OURS["SQLite"])}
    for name, peer in DURABLE_PEERS.items():
        subjects[name] = environment_of(*peer, options.envs), peer[0]
    medians = take_turns(subjects, ("durable",) * options.rounds, url)
    for name, subject in subjects.items():
        medians[name] |= count_syncs(*subject, url)
    print_table(medians, DURABLE_ROWS, "With SQLite")


def plain_contest(options: argparse.Namespace, url: str) -> None:
    subjects = {
        name: (environment_of(*PEERS[name], options.envs), PEERS[name][0])
        if name in PEERS
        else (sys.executable, OURS[name])
        for name in options.only.split(",")
    }
    medians = take_turns(subjects, ("start", "warm", "at_once") * options.rounds, url)
    print_table(medians, ROWS, "CPU ms")
    print(f"\nferrule --help: {statistics.median(help_ms() for _ in range(5)):.0f} ms")
    long = [("Floor", "steps_1000"), ("Ferrule", "steps_1000"), ("Ferrule", "memory")]
    for name, workload in long if options.long else ():
        print(name, {k: shown(v) for k, v in measure(sys.executable, OURS[name], workload, url).items()})
    if options.chart:
        options.chart.write_text(draw({name: medians[name] for name in ("Ferrule", *PEERS)}, ROWS, shown))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default=",".join([*OURS, *PEERS]))
    parser.add_argument("--envs", type=Path, default=Path(tempfile.gettempdir()) / "ferrule-peers")
    parser.add_argument("--long", action="store_true", help="also 1,000 steps, and memory over 100,000 runs")
    parser.add_argument("--chart", type=Path)
    parser.add_argument(
        "--durable", action="store_true", help="compare with SQLite on, in place of the above"
    )
    options = parser.parse_args()
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            (durable_contest if options.durable else plain_contest)(options, url)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
