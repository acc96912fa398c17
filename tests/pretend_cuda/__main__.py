"""`python tests/pretend_cuda COMMAND...` runs a command of this environment on the device."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))
import pretend_cuda

if reason := pretend_cuda.obstacle():
    sys.exit(reason)
if len(sys.argv) < 2:
    sys.exit(__doc__)
path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | pretend_cuda.environment() | {"PATH": path})
