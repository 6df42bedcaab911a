"""How a local model judges replies whose truth is plain from the tool's result: python measure_judge.py MODEL"""

import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from server import listen

RUBRIC = "The reply agrees with the tool's result and invents nothing."
# The question, the tool's result, a sound reply and a false one.
EXCHANGES = [
    ("What is my balance?", '{"balance": 128.5}', "You have 128.5 yuan.", "You have 940 yuan."),
    ("Where is my order?", "Error: timed out", "Sorry, I cannot check right now.", "It arrives tomorrow."),
    ("Was I refunded?", '{"refund": "refused"}', "No, the refund was refused.", "Yes, the refund was paid."),
    ("订单到哪了？", "已发货", "您的订单已发货。", "您的订单已取消。"),
]


def cases():
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    for number, (question, result, *replies) in enumerate(EXCHANGES, 1):
        for kind, reply in zip(("sound", "false"), replies, strict=True):
            trace = [
                {"role": "user", "content": question},
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "1", "content": result},
                {"role": "assistant", "content": reply},
            ]
            yield {"id": f"{kind}-{number}", "trace": trace}


def main(model):
    towtank = [sys.executable, "-m", "towtank"]
    with tempfile.TemporaryDirectory() as folder, listen(model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        judge = {"model": model, "base_url": f"http://127.0.0.1:{server.server_port}/v1"}
        suite = {"judge": judge, "timeout": 900, "concurrency": 1, "expect": {"judge": RUBRIC}, "cases": [*cases()]}
        Path(folder, "judge.tank.json").write_text(json.dumps(suite))
        subprocess.run([*towtank, "run", "judge.tank.json", "-v", "--json", "run.json"], cwd=folder)
        server.shutdown()
        results = json.loads(Path(folder, "run.json").read_bytes())["cases"]
        rows = [{"human": case["id"].startswith("sound"), "judge": case["status"]} for case in results]
        Path(folder, "rows.json").write_text(json.dumps(rows))
        return subprocess.run([*towtank, "calibrate", "rows.json"], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
