"""Running fairseq-train for one stage, and saying why it failed if it does."""

import re
import shlex
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from fairseq_pivot.errors import UserError
from fairseq_pivot.recipes.progress import PaceListener, StageProgress
from fairseq_pivot.recipes.training_log import LOG

_CAUSES = {
    "No space left": "the disk is full; make room and run the command again",
    "quota exceeded": "the disk quota is used up; make room and run the command again",
    "FloatingPointError": "the loss is no longer a number; try a lower --lr and a new --out",
}


def run_trainer(
    arguments: Sequence[str], updates: int, folder: Path, lock: int, on_pace: PaceListener
) -> None:
    """The trainer holds `lock` too, so that no second run starts while a stray one lives."""
    (folder / "command.sh").write_text(shlex.join(["fairseq-train", *arguments]) + "\n", "utf-8")
    command = [sys.executable, "-u", "-m", "fairseq_pivot.recipes.child", *arguments]
    last_lines: deque[str] = deque(maxlen=100)
    with (
        (folder / LOG).open("a", encoding="utf-8", buffering=1) as log,
        StageProgress(folder.name, updates, on_pace) as progress,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            pass_fds=[lock],
        ) as trainer,
    ):
        try:
            for line in trainer.stdout or ():
                log.write(line)
                if line.strip():
                    last_lines.append(line.strip())
                progress.show(line)
            trainer.wait()
        except BaseException:
            trainer.terminate()
            raise
    if trainer.returncode:
        cause = _cause(trainer.returncode, last_lines)
        raise UserError(f"fairseq-train stopped: {cause} (see {folder / LOG})")


def _cause(status: int, last_lines: Sequence[str]) -> str:
    if status < 0:
        return f"it was killed by signal {-status}, perhaps for lack of memory"
    for sign, cause in _CAUSES.items():
        if any(sign in line for line in last_lines):
            return cause
    if not last_lines:
        return f"status {status}"
    return re.sub(r"^\S*(Error|Exception|: error): ", "", last_lines[-1])
