"""Makes fairseq 0.12.2 work on Python 3.10–3.13 and current torch.

fairseq's commands import fairseq before any plugin, so a .pth file calls `install` when Python
starts. That only adds an import finder: a repair runs when, and if, its module is imported.
Nothing slow may be imported at the top of this file, which is why annotations are strings.
The patches that can wait for the plugin's own import are in `fairseq_pivot/plugin/patches.py`.

Each repair is given a module that has not run yet, and `execute`, which runs it.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

    Execute = Callable[[Any], None]


def _allow_dataclass_defaults(execute: "Execute", module: "Any") -> None:
    """Python 3.11 refuses an unhashable default, and these configs are each other's defaults."""
    import dataclasses

    original = dataclasses.dataclass

    def hashable(cls: "Any" = None, **options: "Any") -> "Any":
        if cls is None:
            return lambda cls: hashable(cls, **options)
        cls = original(cls, **options)
        if cls.__module__ == module.__name__:
            cls.__hash__ = object.__hash__
        return cls

    dataclasses.dataclass = hashable
    try:
        execute(module)
    finally:
        dataclasses.dataclass = original
        # The module, and any that it imported meanwhile, took the wrapper by name.
        for loaded in list(sys.modules.values()):
            if getattr(loaded, "__dict__", {}).get("dataclass") is hashable:
                loaded.__dict__["dataclass"] = original


def _restore_find_module(execute: "Execute", module: "Any") -> None:
    """Python 3.12 dropped `find_module`, through which hydra loads its own plugins."""
    import importlib
    import pkgutil
    from types import SimpleNamespace

    loader = SimpleNamespace(load_module=importlib.import_module)

    def walk_packages(*args: "Any", **kwargs: "Any") -> "Iterator[tuple[Any, str, bool]]":
        for module_info in pkgutil.walk_packages(*args, **kwargs):
            find_spec = module_info.module_finder.find_spec  # which later hydras use
            finder = SimpleNamespace(find_module=lambda name: loader, find_spec=find_spec)
            yield finder, module_info.name, module_info.ispkg

    execute(module)
    module.pkgutil = SimpleNamespace(walk_packages=walk_packages)


def _restore_print_exception(execute: "Execute", module: "Any") -> None:
    """hydra passes the removed `etype` argument, which buries the error that it reports."""
    import traceback

    execute(module)
    module.print_exception = lambda etype, value, tb: traceback.print_exception(etype, value, tb)


def _restore_typing_io(execute: "Execute", module: "Any") -> None:
    """Python 3.13 dropped `typing.io`, which hydra's parser imports."""
    import typing

    if "typing.io" in sys.modules:
        execute(module)
        return
    sys.modules["typing.io"] = typing
    try:
        execute(module)
    finally:
        del sys.modules["typing.io"]


def _allow_checkpoint_classes(execute: "Execute", module: "Any") -> None:
    """Name the plain data classes in fairseq's checkpoints, so that `weights_only` can stay on."""
    execute(module)
    import argparse
    import collections
    import typing

    import numpy
    import omegaconf
    import torch
    from fairseq.distributed.utils import _TensorPlaceholder

    settings: list[Any] = [argparse.Namespace]
    meters = "AverageMeter", "StopwatchMeter", "TimeMeter"  # of fairseq 0.9, and never read again
    settings += [type(name, (), {"__module__": "fairseq.meters"}) for name in meters]
    rebuild_array = numpy.empty(0).__reduce__()[0]  # a private function, which has moved before
    bleu_counts: list[Any] = [numpy.ndarray, numpy.dtype, rebuild_array]
    bleu_counts += [numpy.dtypes.Int64DType, numpy.dtypes.Float64DType]
    sent_to_workers = [dict, list, int, collections.defaultdict, typing.Any, _TensorPlaceholder]
    sent_to_workers += [omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.AnyNode]
    sent_to_workers += [omegaconf.base.ContainerMetadata, omegaconf.base.Metadata]
    torch.serialization.add_safe_globals([*settings, *bleu_counts, *sent_to_workers])


def _avoid_encoder_shortcut(execute: "Execute", module: "Any") -> None:
    """A loaded Transformer encoder calls a private torch function, whose arguments have changed."""
    execute(module)
    never = property(lambda layer: False, lambda layer, value: None)
    module.TransformerEncoderLayerBase.load_to_BT = never


def _find_plugin_by_name(execute: "Execute", module: "Any") -> None:
    """Let `--user-dir fairseq_pivot` mean the installed package, from any folder."""
    from pathlib import Path

    execute(module)
    stock_import = module.import_user_module

    def import_user_module(args: "Any") -> None:
        user_dir = str(getattr(args, "user_dir", None) or "")
        if Path(user_dir).name != "fairseq_pivot":
            stock_import(args)
            return
        if user_dir.rstrip("/") != "fairseq_pivot":
            _import_package_from(user_dir)
        __import__("fairseq_pivot.plugin")

    module.import_user_module = import_user_module


def _import_package_from(user_dir: str) -> None:
    """A path names one copy of the package, which need not be the installed one."""
    from pathlib import Path

    folder = Path(user_dir).absolute()
    if not (folder / "__init__.py").is_file():
        raise SystemExit(
            f"--user-dir {user_dir} is not the package's folder, which has an __init__.py: "
            "for the installed package, pass --user-dir fairseq_pivot"
        )
    if "fairseq_pivot" not in sys.modules:
        sys.path.insert(0, str(folder.parent))  # spawned workers inherit the path
    imported = __import__("fairseq_pivot").__path__[0]
    if not folder.samefile(imported):
        raise SystemExit(
            f"--user-dir {user_dir} cannot be loaded, because this process has imported "
            f"{imported} already: put {folder.parent} on PYTHONPATH"
        )


def _register_waiting_plugin(execute: "Execute", module: "Any") -> None:
    """`import fairseq_pivot` leaves slow fairseq unimported, and registers once it arrives."""
    execute(module)
    if "fairseq_pivot" in sys.modules:
        __import__("fairseq_pivot.plugin")


_REPAIRS = {
    "antlr4.Lexer": _restore_typing_io,
    "antlr4.Parser": _restore_typing_io,
    "fairseq": _register_waiting_plugin,
    "fairseq.checkpoint_utils": _allow_checkpoint_classes,
    "fairseq.dataclass.configs": _allow_dataclass_defaults,
    "fairseq.models.transformer.transformer_config": _allow_dataclass_defaults,
    "fairseq.modules.transformer_layer": _avoid_encoder_shortcut,
    "fairseq.utils": _find_plugin_by_name,
    "hydra._internal.utils": _restore_print_exception,
    "hydra.conf": _allow_dataclass_defaults,
    "hydra.core.plugins": _restore_find_module,
    "hydra.grammar.gen.OverrideLexer": _restore_typing_io,
}


class _Finder:
    """Has the other finders locate a module, then wraps its execution in its repair."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "Any" = None
    ) -> "ModuleSpec | None":
        if name not in _REPAIRS:
            if sys.meta_path[0] is not cls and cls in sys.meta_path:
                # pytest puts a finder first that claims hydra's modules. Get ahead of it.
                sys.meta_path.remove(cls)
                sys.meta_path.insert(0, cls)
            return None
        import copy

        other_finders = [finder for finder in sys.meta_path if finder is not cls]
        specs = (finder.find_spec(name, path, target) for finder in other_finders)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            loader: Any = copy.copy(spec.loader)  # a finder may share one among its modules
            spec.loader = loader
            execute = loader.exec_module
            loader.exec_module = lambda module: _REPAIRS[name](execute, module)
        return spec


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
