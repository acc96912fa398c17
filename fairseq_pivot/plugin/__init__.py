"""Everything that fairseq sees. Importing this registers the task, the model and the criterion."""

from fairseq_pivot.plugin import arguments, criterion, model, task  # noqa: F401

arguments.install()
