"""Audits several agents, and prints a table of probes by agent.

python benchmarks/audit_table.py FOLDER    # every module in FOLDER that defines `agent`

A failure is bold, and two entries are plain / streamed. The figures in docs/benchmarks.md are of one shop assistant
with two string tools, written the ordinary way with default settings. `openai` is a hand-written loop.
"""

import json
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

# The distribution behind each import, a framework before the SDK below it.
PACKAGES = {
    "langgraph": "langgraph",
    "langchain": "langchain",
    "agents": "openai-agents",
    "pydantic_ai": "pydantic-ai-slim",
    "smolagents": "smolagents",
    "google.adk": "google-adk",
    "autogen_agentchat": "autogen-agentchat",
    "agno": "agno",
    "anthropic": "anthropic",
    "openai": "openai",
}


def audit(module: Path) -> dict[str, dict]:
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("towtank"), "audit", f"{module}:agent", "--json", "audit.json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            sys.exit(f"{module.name}: {done.stderr}")
        return {row["id"]: row for row in json.loads(Path(folder, "audit.json").read_text("utf-8"))["probes"]}


def version(module: Path) -> str:
    imported = re.findall(r"^(?:from|import) ([\w.]+)", module.read_text("utf-8"), re.MULTILINE)
    for name, package in PACKAGES.items():
        if any(f"{each}.".startswith(f"{name}.") for each in imported):
            return f"{package} {metadata.version(package)}"
    return ""


def cell(row: dict) -> str:
    """Plain, then streamed where that differs. A failure is bold."""
    modes = [row["modes"][mode] for mode in ("plain", "streamed") if mode in row["modes"]] or [row]
    return " / ".join(dict.fromkeys(f"**{m['seen']}**" if m["status"] == "fail" else m["seen"] for m in modes))


def main(folder: Path) -> None:
    modules = [
        path for path in sorted(folder.glob("*.py")) if re.search(r"^(def )?agent\b", path.read_text("utf-8"), re.M)
    ]
    audits = [audit(module.absolute()) for module in modules]
    lines = [["Probe", *(module.stem.partition("_")[2] or module.stem for module in modules)]]
    lines += [["---"] * len(lines[0]), ["Version", *map(version, modules)]]
    for probe in audits[0]:
        if any(rows[probe]["applies"] for rows in audits):
            lines.append([f"`{probe}`", *(cell(rows[probe]) for rows in audits)])
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
