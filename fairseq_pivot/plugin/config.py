"""The plugin's flags. fairseq reads these annotations at run time, so they say `Optional`."""

from dataclasses import dataclass, field
from typing import Any, List, Optional

from fairseq.data.indexed_dataset import get_available_dataset_impl
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from omegaconf import II

from fairseq_pivot.legs.fast.precision import PRECISIONS

TASK_NAMES = ("pivot_joint", "pivot_direct")
DatasetImpl: Any = ChoiceEnum(get_available_dataset_impl())
LegName: Any = ChoiceEnum(["source-pivot", "pivot-target"])
Precision: Any = ChoiceEnum(list(PRECISIONS))


def corpus_name(leg: Optional[LegName]) -> Optional[str]:
    """The flags write `source-pivot` where the code writes `source_pivot`."""
    return str(leg).replace("-", "_") if leg else None


def flag(default: Any, help_text: str, **metadata: str) -> Any:
    return field(default=default, metadata={"help": help_text, **metadata})


# These two belong to two configs each. fairseq gives both fields the one flag's value.
def precision_flag() -> Any:
    return flag(
        "auto", "auto is the fastest that the hardware has; float32 gives fairseq's results"
    )


def connection_flag() -> Any:
    return flag(
        "none",
        "what joins the legs: none, hard, soft, likelihood, unfiltered-likelihood, or your own",
    )


@dataclass
class TaskConfig(FairseqDataclass):
    # Data and training
    data: Optional[str] = flag(None, "folder made by fairseq-pivot prepare or fairseq-preprocess")
    source_lang: Optional[str] = flag(None, "source language", argparse_alias="-s")
    pivot_lang: Optional[str] = flag(None, "pivot language")
    target_lang: Optional[str] = flag(None, "target language", argparse_alias="-t")
    source_pivot_data: Optional[str] = flag(None, "folder of the source-pivot corpus, if not DATA")
    pivot_target_data: Optional[str] = flag(None, "folder of the pivot-target corpus, if not DATA")
    bridge_data: Optional[str] = flag(None, "folder of the source-target corpus, if not DATA")
    bridge_share: float = flag(0.25, "the bridge's batch, as a share of --max-tokens, --batch-size")
    synthetic_data: Optional[str] = flag(None, "folder of more training pairs, for any translator")
    upsample_primary: int = flag(1, "times to repeat the real pairs beside synthetic ones")
    subword_dropout: float = flag(0.0, "in training, the chance that an input piece is cut in two")
    pivot_subwords: Optional[str] = flag(
        None, "the second leg's subword model of the pivot, if the first leg's is another"
    )
    freeze_leg: Optional[LegName] = flag(None, "keep this trained leg as it is")
    max_source_positions: int = flag(1024, "most tokens on the input side of any pair")
    max_target_positions: int = flag(1024, "most tokens on the output side of any pair")
    pivot_precision: Precision = precision_flag()

    # Decoding
    pivot_beam: Optional[int] = flag(None, "beam of the first leg; by default --beam")
    pivot_nbest: int = flag(1, "decode by equation 8, summed over this many pivots")
    pivot_leg: Optional[LegName] = flag(None, "decode this leg alone")
    pivot_margin: Optional[float] = flag(
        None, "drop hypotheses this many nats behind the best; inf is fairseq's own search"
    )
    print_pivot: Optional[str] = flag(
        None,
        "print each sentence's pivot on a Z- line, or write those to a file",
        argparse_const="-",
    )

    # Validation, with the flags of fairseq's translation task
    eval_bleu: bool = flag(False, "validate with the BLEU and chrF of each leg and of the cascade")
    eval_bleu_args: str = flag("{}", "generation options for that, as JSON: '{\"beam\": 4}'")
    eval_bleu_detok: str = flag("space", "detokenizer to apply first, such as moses")
    eval_bleu_detok_args: str = flag("{}", "options of the detokenizer, as JSON")
    eval_bleu_remove_bpe: Optional[str] = flag(
        None, "subword marks to remove first, such as sentencepiece", argparse_const="@@ "
    )
    eval_tokenized_bleu: bool = flag(
        False, "score the text as it is, without sacreBLEU's tokenizer"
    )
    eval_bleu_print_samples: bool = flag(False, "log one translation from each validation batch")

    # Read from fairseq's own flags
    train_subset: str = II("dataset.train_subset")
    dataset_impl: Optional[DatasetImpl] = II("dataset.dataset_impl")
    update_freq: List[int] = II("optimization.update_freq")
    post_process: Optional[str] = II("common_eval.post_process")


@dataclass
class CriterionConfig(FairseqDataclass):
    connection: str = connection_flag()
    connection_weight: float = flag(1.0, "λ, the weight of the connection term")
    label_smoothing: float = flag(0.0, "label smoothing of the two legs' losses")
    pivot_top_k: int = flag(10, "pivots that stand for all of them in the cascade's likelihood")
    pivot_sampling: bool = flag(False, "sample those pivots instead of taking the best")
    sentence_avg: bool = II("optimization.sentence_avg")
