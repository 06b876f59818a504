"""The work that guides the optimized build."""

import os
import subprocess

from harness import BINARY, ROOT


def test_the_training_runs_to_its_end_and_merges_a_profile(tmp_path):
    # This binary is not instrumented, so `echo` stands in for the merge.
    environment = os.environ | {"LLVM_PROFDATA": "echo", "TMPDIR": str(tmp_path), "FLIGHTGATE_USER": "other"}
    command = [ROOT / "deploy/train.sh", BINARY, "profile"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("merge --sparse --output profile ")
    assert list(tmp_path.iterdir()) == []
