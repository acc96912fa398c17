"""Raw text in, raw text out, from a model folder. Nothing here imports fairseq."""
