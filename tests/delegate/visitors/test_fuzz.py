import re
import sys

from support.processes import execute


def test_changed_models_give_the_right_result_or_an_error():
    done = execute([sys.executable, "-m", "support.fuzz", 0, 300])
    assert done.returncode == 0, done.stdout[-300:] + done.stderr[-1000:]
    assert int(re.search(r"(\d+) survived", done.stdout)[1]) > 200
