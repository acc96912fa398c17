"""Everything that fairseq sees. Importing this registers the tasks, models and criteria."""

from fairseq_pivot.plugin import criterion, model, muon, patches, task  # noqa: F401

patches.install()
