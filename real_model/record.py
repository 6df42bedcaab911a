"""Records the demo's real-model suite, with a local model as the agent's and as the judge: python record.py MODEL"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from server import listen

DEMO = Path(__file__).parent.parent / "src" / "towtank" / "cli" / "demo_files"
SUITE = "real.tank.yaml"


def run(folder, mode, **variables):
    """The status of each check, by case. Failed cases are welcome: the model's mistakes are what the demo shows."""
    command = [sys.executable, "-m", "towtank", "run", SUITE, "--mode", mode, "--json", f"{mode}.json"]
    if subprocess.run(command, cwd=folder, env=os.environ | variables).returncode not in (0, 1):
        sys.exit(f"The {mode} run broke, so the committed recording was kept.")
    cases = json.loads((folder / f"{mode}.json").read_bytes())["cases"]
    return {case["id"]: [check["status"] for check in case["trials"][0]["checks"]] for case in cases}


def main(model):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in (SUITE, "demo_shop.py"):
            shutil.copy(DEMO / name, folder)
        with listen(model) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            live = run(folder, "record", DEMO_MODEL_URL=f"http://127.0.0.1:{server.server_port}/v1")
            server.shutdown()
        if any("error" in statuses for statuses in live.values()):
            sys.exit("A check could not be carried out, so the committed recording was kept.")
        if (replayed := run(folder, "replay")) != live:
            sys.exit(f"The replay gave {replayed}, not {live}, so the committed recording was kept.")
        shutil.rmtree(DEMO / "recordings", ignore_errors=True)
        shutil.copytree(folder / "recordings", DEMO / "recordings")
    print(f"Recorded {model}. The replay agrees: {live}\nNow check that `towtank demo` still tells the truth.")


if __name__ == "__main__":
    main(sys.argv[1])
