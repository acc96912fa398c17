"""Faster computations of the models that the plugin recognises. None needs fairseq."""
