"""The model's flags. fairseq reads these annotations at run time, so they say `Optional`."""

import argparse
from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from fairseq_pivot.plugin.config import Precision, connection_flag, flag, precision_flag


@dataclass
class ModelConfig(FairseqDataclass):
    """`--arch` fills in what is None. Sizes apply to both legs."""

    dropout: Optional[float] = flag(None, "dropout probability")
    encoder_embed_dim: Optional[int] = flag(None, "size of input embeddings")
    encoder_hidden_size: Optional[int] = flag(None, "size of the encoder's state in one direction")
    encoder_layers: Optional[int] = flag(None, "number of encoder layers")
    encoder_bidirectional: Optional[bool] = flag(None, "read both ways, as every --arch does")
    decoder_embed_dim: Optional[int] = flag(None, "size of output embeddings")
    decoder_hidden_size: Optional[int] = flag(None, "size of the decoder's state")
    decoder_layers: Optional[int] = flag(None, "number of decoder layers")
    decoder_out_embed_dim: Optional[int] = flag(None, "size of the input to the output layer")
    encoder_ffn_embed_dim: Optional[int] = flag(None, "a Transformer encoder's inner size")
    decoder_ffn_embed_dim: Optional[int] = flag(None, "a Transformer decoder's inner size")
    encoder_attention_heads: Optional[int] = flag(None, "a Transformer encoder's heads")
    decoder_attention_heads: Optional[int] = flag(None, "a Transformer decoder's heads")
    share_decoder_input_output_embed: Optional[bool] = flag(
        None, "use the output embeddings as the output layer"
    )
    additive_attention: Optional[bool] = flag(None, "RNNsearch's attention instead of Luong's")

    source_pivot_checkpoint: Optional[str] = flag(
        None, "checkpoint or model folder to start the first leg from"
    )
    pivot_target_checkpoint: Optional[str] = flag(
        None, "checkpoint or model folder to start the second leg from"
    )
    encoder_checkpoint: Optional[str] = flag(
        None, "checkpoint or model folder to start a direct encoder from"
    )
    decoder_checkpoint: Optional[str] = flag(
        None, "checkpoint or model folder to start a direct decoder from"
    )
    connection: str = connection_flag()
    pivot_precision: Precision = precision_flag()
    pivot_plain_forward: Optional[bool] = flag(
        None, "always run the modules' own forward passes, never the plugin's faster network"
    )

    # Written by the plugin, so that a checkpoint describes itself: each leg's kind, as JSON.
    leg_shapes: Optional[str] = flag(None, argparse.SUPPRESS)
    source_lang: Optional[str] = II("task.source_lang")
    target_lang: Optional[str] = II("task.target_lang")
