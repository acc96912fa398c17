"""`--print-pivot`. fairseq prints only the output, so the task prints the pivot as it decodes."""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


class PivotLines:
    """Writes `Z-id  score  sentence` for each best translation, with the score in base 2."""

    def __init__(self, destination: str, to_text: Callable[[list[int]], str]) -> None:
        self._path = None if destination == "-" else Path(destination)
        self._to_text = to_text
        if self._path:
            self._path.write_text("")

    def write(self, ids: Sequence[int], hypotheses: Sequence[Sequence[dict[str, Any]]]) -> None:
        pivots = [nbest[0]["pivot"] for nbest in hypotheses]
        lines = [
            f"Z-{index}\t{pivot.score / math.log(2)}\t{self._to_text(pivot.tokens.tolist())}\n"
            for index, pivot in zip(ids, pivots, strict=True)
        ]
        if self._path is None:
            sys.stdout.writelines(lines)
        else:
            with self._path.open("a", encoding="utf-8") as file:
                file.writelines(lines)
