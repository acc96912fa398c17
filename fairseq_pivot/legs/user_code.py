"""Models that are defined outside this package.

A checkpoint or a model folder never says which code to run. The user does.
"""

import os
from argparse import Namespace
from pathlib import Path

from fairseq_pivot.errors import UserError

USER_DIR_VARIABLE = "FAIRSEQ_PIVOT_USER_DIR"
HOW_TO_IMPORT = f"name its folder in {USER_DIR_VARIABLE}, or with --user-dir in fairseq's commands"


def import_user_dir() -> None:
    """Do what `--user-dir` does in fairseq's commands, if the variable is set."""
    folder = os.environ.get(USER_DIR_VARIABLE)
    if not folder:
        return
    if not Path(folder).exists():
        raise UserError(f"{USER_DIR_VARIABLE} names {folder}: no such file or folder")

    from fairseq.utils import import_user_module

    import_user_module(Namespace(user_dir=folder))
