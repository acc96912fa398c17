"""The start-up hook, in fresh interpreters outside the checkout."""

import argparse
import shutil
import sys

import pytest
from fairseq.utils import import_user_module
from support import ROOT, process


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


def test_user_dir_loads_the_copy_that_it_names(data, tmp_path):
    copy = shutil.copytree(ROOT / "fairseq_pivot", tmp_path / "elsewhere/fairseq_pivot")
    with (copy / "plugin/__init__.py").open("a") as file:
        file.write('print("the copy")\n')
    flags = "--user-dir", copy, "--task", "pivot_joint", "--max-tokens", 99
    done = process(
        sys.executable, "-m", "fairseq_cli.train", data, *flags, cwd=tmp_path, check=False
    )
    assert "the copy" in done.stdout.splitlines()
    # The languages are missing, which also shows how a real command reports a mistake.
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("train.py: error: --task pivot_joint needs")


def test_a_user_dir_that_cannot_be_loaded_is_refused(tmp_path):
    folder = tmp_path / "fairseq_pivot"
    with pytest.raises(SystemExit, match="is not the package's folder"):
        import_user_module(argparse.Namespace(user_dir=str(folder)))
    folder.mkdir()
    (folder / "__init__.py").touch()
    with pytest.raises(SystemExit, match=r"has imported .* already"):
        import_user_module(argparse.Namespace(user_dir=str(folder)))
