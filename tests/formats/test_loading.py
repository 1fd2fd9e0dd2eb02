"""Files that hold no model."""

import gc
import gzip
import io
import pickle
import zipfile
from fractions import Fraction

import pytest

import spncompile as spn
from spncompile.formats import limits


def test_a_missing_file_and_a_directory_are_named(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with pytest.raises(spn.FormatError, match=f"{path}: cannot be read"):
            spn.load(path)


def test_a_live_model_is_sent_to_convert():
    with pytest.raises(spn.InputError, match="convert"):
        spn.load(spn.Bernoulli(p=0.5, scope=0))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"\xef\xbb\xbf \n", "the file is empty"),
        (b"a,b\n1,2\n", "not a model in a known format .* starts with 'a,b"),
        (b"[1, 2]", "valid JSON, but not a model"),
        (b"[" * 100_000, "line 1, column 100001: invalid JSON: the file ends too early"),
        (b"[" + b"9" * 5000 + b"]", "thousands of digits"),
        ("{}".encode("utf-16"), "line 1 is not UTF-8"),
        (b"\x1f\x8b\x08 not gzip at all", "gzip data is cut or damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_refused(load, content, message):
    with pytest.raises(spn.FormatError, match=message):
        load(content)
    assert gc.isenabled()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("value", [Fraction(1, 3), {"a": 1}, [1]])
def test_a_pickle_is_refused_with_the_line_that_converts_it(load, tmp_path, protocol, value):
    with pytest.raises(spn.FormatError, match="trust") as refusal:
        load(pickle.dumps(value, protocol))
    line = f"""spn.save(spn.convert(pickle.load(open('{tmp_path / "model"}', "rb"))), "model.spnz")"""
    assert str(refusal.value).endswith(line)


def test_a_packed_pickle_gets_a_line_that_unpacks_it(load):
    with pytest.raises(spn.FormatError, match=r"pickle\.load\(gzip\.open\("):
        load(gzip.compress(pickle.dumps({})))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    with pytest.raises(spn.FormatError, match=r"torch\.load\("):
        load(content.getvalue())


def test_compressed_content_has_a_lower_limit(load, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 1 << 20)
    padded = b"Bernoulli(V0|p=0.5)" + b" " * (1 << 20)
    assert load(padded).nodes == 1
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("parameters.f8", padded)
    for content in (gzip.compress(padded), zipped.getvalue()):
        with pytest.raises(spn.FormatError, match="exceeds the limit of 1 MiB"):
            load(content)
