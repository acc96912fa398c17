"""Raw text to ids and back, the same way in training and in translation."""
