import shutil
import subprocess

import pytest

from support.processes import python

# Like Triton, this library calls an LLVM function that it also exports.
LIBRARY = """
long LLVMContextCreate(void) { return ANSWER; }
long ask(void) { return LLVMContextCreate(); }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_triton_keeps_its_own_llvm_beside_the_drivers(tmp_path):
    (package := tmp_path / "triton/_C").mkdir(parents=True)
    drivers, tritons = tmp_path / "driver.so", package / "libtriton.so"
    for answer, file in enumerate((drivers, tritons)):
        command = ["cc", "-shared", "-fPIC", f"-DANSWER={answer}", "-o", file, "-xc", "-"]
        subprocess.run(command, input=LIBRARY, text=True, check=True)
    code = f"""
        import ctypes, importlib.util, sys
        GLDelegate()
        ctypes.CDLL({str(drivers)!r}, ctypes.RTLD_GLOBAL)  # in case this machine's has no LLVM
        sys.path.insert(0, {str(tmp_path)!r})
        print(ctypes.CDLL(importlib.util.find_spec("triton._C.libtriton").origin).ask())
    """
    assert python(code) == "1\n"
