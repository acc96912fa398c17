"""The start-up hook, in fresh interpreters outside the checkout."""

import sys

from support import process


def test_the_hook_imports_nothing_at_start(tmp_path):
    code = "import sys; print(*sys.modules)"
    loaded = set(process(sys.executable, "-c", code, cwd=tmp_path).stdout.split())
    assert "fairseq_pivot_startup" in loaded
    assert not loaded & {"torch", "fairseq", "fairseq_pivot", "dataclasses", "numpy"}


def test_repairs_stay_inside_fairseq_and_the_plugin_registers_once(tmp_path):
    code = """
import argparse, dataclasses, fractions, pickle, sys
original = dataclasses.dataclass
import fairseq_pivot
assert "fairseq" not in sys.modules
import fairseq, torch
assert "pivot_joint" in fairseq.tasks.TASK_REGISTRY
for folder in ("fairseq_pivot", fairseq_pivot.__path__[0]):
    fairseq.utils.import_user_module(argparse.Namespace(user_dir=folder))
assert dataclasses.dataclass is original is fairseq.dataclass.configs.dataclass
torch.save({"model": fractions.Fraction(1)}, "odd.pt")
try:
    fairseq.checkpoint_utils.load_checkpoint_to_cpu("odd.pt")
except pickle.UnpicklingError:
    print("refused")
"""
    assert process(sys.executable, "-c", code, cwd=tmp_path).stdout.endswith("refused\n")
