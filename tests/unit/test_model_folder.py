"""A model folder's manifest is checked before anything that it names is opened."""

import json
import shutil
from dataclasses import dataclass
from unittest import mock

import pytest
from support import ROOT, refusal
from torch.testing import assert_close

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import decode_architectures
from fairseq_pivot.formats.model_folder import read_model, write_model
from fairseq_pivot.legs import registry
from fairseq_pivot.legs.folder_files import LegFiles
from fairseq_pivot.legs.kind import LegKind, StoredLeg
from fairseq_pivot.legs.transformer import Transformer

SAMPLE = ROOT / "tests/stored/v2/model"


@pytest.fixture(params=["version 2", "current"])
def folder(request, tmp_path):
    if request.param == "version 2":
        return shutil.copytree(SAMPLE, tmp_path / "model")
    (tmp_path / "model").mkdir()
    write_model(tmp_path / "model", read_model(SAMPLE), curves={})
    return tmp_path / "model"


def places_in(content):
    """Each (container, key) in some JSON."""
    keys = content if isinstance(content, dict) else range(len(content))
    for key in list(keys):
        yield content, key
        if isinstance(content[key], dict | list):
            yield from places_in(content[key])


def save(folder, manifest):
    (folder / "model.json").write_text(json.dumps(manifest))


def test_no_name_leads_out_of_the_folder(folder, tmp_path):
    manifest = json.loads((folder / "model.json").read_bytes())
    outside = shutil.copytree(folder, tmp_path / "outside")
    names = [
        (container, key)
        for container, key in places_in(manifest["legs"])
        if key in ("weights", "dictionary", "subwords", "language")
    ]
    assert len(names) == 14
    for container, key in names:
        name = container[key]
        for escape in (f"../outside/{name}", str(outside / name)):
            container[key] = escape
            save(folder, manifest)
            assert "model.json" in refusal("export", folder, "--stock", "--out", tmp_path / "legs")
        container[key] = name
    manifest["files"]["../outside/words.json"] = manifest["files"]["words.json"]
    save(folder, manifest)
    with pytest.raises(UserError, match="outside its folder"):
        read_model(folder)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "outside"]


def test_any_key_missing_or_mistyped_is_refused_or_harmless(folder):
    text = (folder / "model.json").read_text()
    refused = set()
    for index, (_, key) in enumerate(places_in(json.loads(text))):
        for change in ("remove", "mistype"):
            manifest = json.loads(text)
            container, _ = list(places_in(manifest))[index]
            if change == "remove":
                del container[key]
            else:
                container[key] = [[]]
            save(folder, manifest)
            try:
                assert read_model(folder).languages == ("de", "en", "fr")
                assert change == "remove"
            except UserError as error:
                assert "\n" not in str(error)
                if change == "remove":
                    refused.add(key)
    assert refused >= {"version", "legs", "routes", "weight", "longest", "copies", "files"}
    assert refused >= {"weights", "source", "target", "language", "dictionary", "subwords"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "lack `arch`"),
        ({"arch": "transformer"}, "lack `encoder_attention_heads`"),
        ({"arch": "fconv", "encoder_embed_path": "../vectors"}, "names a file"),
        ({"arch": "fconv", "encoder_layers": "[(8, len('abc'))]"}, "holds Python code"),
    ],
)
def test_fairseqs_settings_are_checked(tmp_path, settings, message):
    folder = shutil.copytree(SAMPLE, tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_bytes())
    manifest["legs"][0]["settings"] = settings
    save(folder, manifest)
    with pytest.raises(UserError, match=message):
        read_model(folder)


def test_an_older_folder_is_written_again_whole(folder):
    for leg, original in zip(read_model(folder).legs, read_model(SAMPLE).legs, strict=True):
        assert leg.kind == original.kind and leg.target.is_like(original.target)
        assert_close(leg.weights, original.weights)


def test_a_version_2_transformer_keeps_its_kind(tmp_path):
    sizes = {"encoder_layers": 1, "decoder_layers": 2}
    (leg,) = decode_architectures(json.dumps([{"fairseq": {"arch": "transformer", **sizes}}]), "")
    assert isinstance(leg, Transformer) and leg.flags.items() >= sizes.items()

    folder = shutil.copytree(SAMPLE, tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_bytes())
    manifest["legs"][0]["settings"] = leg.settings
    save(folder, manifest)
    assert read_model(folder).legs[0].kind == leg


def test_a_new_kind_may_store_a_folder_of_files(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Notes(LegKind):
        name = "notes"
        prompt: str

        def store(self, leg, folder):
            path = folder.new_path(leg.direction)
            path.mkdir()
            (path / "notes.txt").write_text(self.prompt)
            source, target = folder.copy_end(leg.source), folder.copy_end(leg.target)
            return LegFiles(weights=path.name, source=source, target=target)

        def load(self, files, folder):
            assert (folder.path(files.weights) / "notes.txt").read_text() == self.prompt
            return StoredLeg(folder.end(files.source), folder.end(files.target), {}, self)

        def network(self, leg, device, precision):
            raise NotImplementedError

    model = read_model(SAMPLE)
    first, second = model.legs
    routes = [[first, second._replace(weights={}, kind=Notes(prompt="translate"))]]
    write_model(tmp_path, model._replace(routes=routes), curves={})
    with pytest.raises(UserError, match="'notes', whose code is not loaded"):
        read_model(tmp_path)
    with mock.patch.dict(registry._KINDS):
        registry.register_kind(Notes)
        assert read_model(tmp_path).legs[1].kind == Notes(prompt="translate")
        (tmp_path / "en-fr/notes.txt").write_text("changed")
        with pytest.raises(UserError, match=r"notes\.txt is cut short, or is not"):
            read_model(tmp_path)
