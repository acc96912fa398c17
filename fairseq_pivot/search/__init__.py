"""Decoding. It knows models only by the protocols in `legs.protocol`."""
