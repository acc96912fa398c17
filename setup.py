"""Installs the start-up hook's .pth file, which pyproject.toml has no way to declare."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = "fairseq_pivot_startup.pth"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        install = self.get_finalized_command("install")
        root = install.install_lib if self.editable_mode else self.build_lib
        self.mkpath(root)
        self.copy_file(HOOK, str(Path(root, HOOK)))


setup(cmdclass={"build_py": BuildWithHook})
