"""The attention LSTM: tensors in, tensors out, under the parameter names of fairseq's LSTM."""
