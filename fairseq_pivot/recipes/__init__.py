"""Training in stages with fairseq's trainer, and exporting the result."""
