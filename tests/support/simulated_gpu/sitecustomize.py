"""Gives a whole process the simulated GPU. FAULT_ONCE names a file: while it exists, one faults."""

import os
import sys
import traceback

from tests.support import simulated_gpu

simulated_gpu.install()
simulated_gpu.faults.wrong_sums = "WRONG_SUMS" in os.environ


def fault_once():
    in_a_job = any(
        frame.f_code.co_name == "_within_memory" for frame, _ in traceback.walk_stack(None)
    )
    if in_a_job and os.path.exists(flag := os.environ.get("FAULT_ONCE", "")):
        os.remove(flag)
        simulated_gpu.faults.on_launch = fault  # A real fault lasts as long as its process.
        fault()


def fault():
    kind = sys.modules["cupy"].cuda.runtime.CUDARuntimeError
    raise kind.__new__(kind, "cudaErrorIllegalAddress")


simulated_gpu.faults.on_launch = fault_once
