"""Runs one stage, and prints each row as soon as it is known."""

import json
import sys

from bench.gpu_stages import STAGES

try:
    for name, cells in STAGES[sys.argv[1]].run(sys.argv[2:]):
        print(json.dumps({"Name": name, **cells}), flush=True)
except ImportError as error:
    print(json.dumps({"Name": "not run", "Note": str(error)}))
