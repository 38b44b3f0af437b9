import json
import sys

from support.processes import execute


def test_changed_models_give_the_right_result_or_an_error():
    done = execute([sys.executable, "-m", "support.fuzz", 0, 150], timeout=500)
    *lines, last = done.stdout.splitlines()
    assert done.returncode == 0, [*(line for line in lines if "wrong" in line), last, done.stderr]
    counts = json.loads(last)
    assert counts["compared"] >= 50
    assert counts["fell back"] >= 3
    assert counts.get("only ours raised", 0) <= 3
