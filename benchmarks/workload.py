"""What the speed benchmarks run on, and the flags that give both systems the same work."""

import argparse
from pathlib import Path

from fairseq_pivot.legs.transformer import Transformer
from fairseq_pivot.plugin.shapes import PRESETS, flag_name, kind_of_preset

MAX_TOKENS = 1500
TRAINING = [
    *("--optimizer", "adam", "--adam-betas", "(0.9,0.98)", "--lr", "0.001", "--clip-norm", "1"),
    *("--label-smoothing", "0.1", "--max-tokens", str(MAX_TOKENS)),
]


class Workload:
    def __init__(self, args: argparse.Namespace) -> None:
        self.data, self.arch, self.precision = args.data, args.arch, args.precision
        self.source, self.pivot, self.target = args.langs.split(",")
        self.legs = (self.source, self.pivot), (self.pivot, self.target)
        self.device = ["--fp16"] if args.gpu else ["--cpu"]

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("data", type=Path, help="binarised folder with all three pairs")
        parser.add_argument("--langs", required=True, help="source,pivot,target")
        parser.add_argument("--arch", choices=PRESETS, default="pivot_lstm_small")
        parser.add_argument("--precision", default="auto", help="our --pivot-precision")
        parser.add_argument("--gpu", action="store_true", help="run both systems with --fp16")

    def ours(self) -> list[str]:
        return [
            *(str(self.data), "--user-dir", "fairseq_pivot", "--task", "pivot_joint"),
            *("-s", self.source, "--pivot-lang", self.pivot, "-t", self.target),
            *("--pivot-precision", self.precision, *self.device),
        ]

    def stock(self, leg: int) -> list[str]:
        source, target = self.legs[leg]
        return [str(self.data), "-s", source, "-t", target, *self.device]

    def stock_model(self) -> list[str]:
        """fairseq's model at the same sizes. Its LSTM has only Luong's attention."""
        settings = dict(PRESETS[self.arch])
        if kind_of_preset(self.arch) is Transformer:
            settings |= Transformer.preset_layout
        else:
            settings |= {"arch": "lstm", "additive_attention": False}
        flags = ["--criterion", "label_smoothed_cross_entropy"]
        for field, value in settings.items():
            if value is True:
                flags.append(flag_name(field))
            elif value is not False:
                flags += [flag_name(field), str(value)]
        return flags
