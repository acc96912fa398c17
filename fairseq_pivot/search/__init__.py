"""Decoding. It sees models only as `Translator`s."""
