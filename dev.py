"""Set up Ferrule in ./.venv, then run it or its checks. Needs nothing but Python 3.11 or later.

python3 dev.py run "What is 23 * 47?"    any ferrule command
python3 dev.py test [pytest options]     the tests
python3 dev.py lint                      ruff, mypy and import-linter
python3 dev.py docs [build]              serve the manual on loopback, or build it in ./site/html
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
USUAL = "local,documents,code"
EXTRAS = {
    "test": "dev",
    "lint": "dev",
    "docs": "docs",
    "serve": f"{USUAL},server",
    "studio": f"{USUAL},server",
}
MANUAL = [
    *("README.md", "ARCHITECTURE.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE"),
    *("docs/*.md", "docs/*.css", "docs/images/*"),
    *("examples/*.md", "examples/*.yaml", "examples/*.py", "examples/support/*.py"),
]


def install(extras: str) -> None:
    """Does nothing when these extras were already installed from the same requirements."""
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(wanted).hexdigest()[:16]
    if any((VENV / f"installed-{name}-{digest}").exists() for name in (extras, "dev")):
        return
    print(f"Installing ferrule[{extras}] in {VENV}. This takes a few minutes, once.", file=sys.stderr)
    has_pip = any(BIN.glob("pip*"))
    if not has_pip and subprocess.call([sys.executable, "-m", "venv", str(VENV)], stdout=sys.stderr):
        sys.exit("Cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv")
    pip = [str(BIN / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "-c", "constraints.txt", "-e", f".[{extras}]"], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's reason is above. Run the same command again to retry.")
    (VENV / f"installed-{extras}-{digest}").touch()


def call(program: str, *args: str, cwd: "Path | None" = None) -> int:
    with subprocess.Popen([str(BIN / program), *args], cwd=cwd) as child:
        # Ctrl-C reaches the child by itself, and what it means is the child's business.
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    signal.signal(signal.SIGINT, previous)
    return child.returncode


def copy_manual(folder: Path) -> None:
    """The site keeps the repository's layout, so that one relative link works in both."""
    shutil.rmtree(folder, ignore_errors=True)
    for path in (path for pattern in MANUAL for path in ROOT.glob(pattern)):
        target = folder / path.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def main(args: "list[str]") -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is what tells them)
        sys.exit(f"Ferrule needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if not args:
        sys.exit(__doc__)
    install(EXTRAS.get(args[0], USUAL))
    if args[0] == "test":
        return call("pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup", *args[1:], cwd=ROOT)
    if args[0] == "lint":
        checks = [("ruff", "check"), ("ruff", "format", "--check"), ("mypy",), ("lint-imports",)]
        return max(call(*check, cwd=ROOT) for check in checks)
    if args[0] == "docs":
        copy_manual(ROOT / "site/pages")
        command = ["build", "--strict", "--clean"] if args[1:] == ["build"] else ["serve", *args[1:]]
        return call("zensical", *command, cwd=ROOT)
    return call("ferrule", *args)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
