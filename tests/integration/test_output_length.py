"""The penalty on ending a sentence: stored with a model, and tuned on validation text."""

from support import lines_of

import fairseq_pivot
from fairseq_pivot.formats.model_folder import read_model, write_model
from fairseq_pivot.recipes import output_length


def test_a_stored_penalty_lengthens_the_target_and_leaves_the_pivot(model, text, tmp_path):
    write_model(tmp_path, read_model(model)._replace(end_penalty=8), {})
    sources = lines_of(text / "test.es")[:20]
    plain, longer = (
        [best for (best,) in fairseq_pivot.load(folder).candidates(sources)]
        for folder in (model, tmp_path)
    )
    assert [entry.pivot for entry in longer] == [entry.pivot for entry in plain]
    assert sum(len(entry.text) for entry in longer) > sum(len(entry.text) for entry in plain)


def test_tuning_stops_where_the_score_that_tells_stops_rising(model, monkeypatch):
    chrf = {0: 15, 1: 17, 2: 18, 3: 18.05, 4: 30}

    def scores(candidate, pairs, device):
        return {"BLEU": 1 - candidate.end_penalty / 10, "chrF": chrf[candidate.end_penalty]}

    monkeypatch.setattr(output_length, "validation_scores", scores)
    tuned = output_length.with_tuned_length(read_model(model), [], device=None, report=print)
    assert tuned.end_penalty == 2
