import errno
import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import openpyxl
import pytest

from clsgeo import DataWarning, InputError
from clsgeo._base import imagenet
from clsgeo.data import _archives, _manifest, open_dataset
from clsgeo.data._classes import choose_classes
from clsgeo.data._open import manifests_of

from .conftest import make_folder, picture


def write(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def test_bundled_sample():
    data = open_dataset("fashion-mnist")
    assert (
        len(data.classes) == 10 and set(data.counts().values()) == {100} and set(data.counts("test").values()) == {30}
    )


def test_a_messy_folder(folder):
    (folder / "cat/deep/er").mkdir(parents=True)
    picture(50).save(folder / "cat/deep/er/A.JPEG", "PNG")
    picture(51).save(folder / "cat/no-suffix", "JPEG")
    make_folder(folder, {".ipynb_checkpoints": 1, "__MACOSX": 1, "dog/.ipynb_checkpoints": 1})
    for name in ("dog/._0.png", "dog/Thumbs.db", ".DS_Store", "dog/scan.DCM", "dog/notes.txt", "owl/cut.png"):
        (folder / name).write_bytes(b"x")
    shutil.copy(folder / "cat/0.png", folder / "owl/copy.png")
    (folder / "emu").mkdir()
    (folder / "owl/loop").symlink_to(folder)
    data = open_dataset(folder)
    assert data.counts() == {"cat": 8, "dog": 6, "owl": 8}
    assert set(data.skipped) == {"dog/scan.DCM", "dog/notes.txt", "emu/"} and "DICOM" in data.skipped["dog/scan.DCM"]
    unreadable, duplicates = data.audit()
    assert list(unreadable) == ["owl/cut.png"] and duplicates == [["cat/0.png", "owl/copy.png"]]


def test_splits(tmp_path):
    make_folder(tmp_path, {"Train/a": 3, "Train/b": 2, "validation/a": 1})
    data = open_dataset(tmp_path)
    assert (data.counts(), data.counts("val"), data.counts("all")) == (
        {"a": 3, "b": 2},
        {"a": 1, "b": 0},
        {"a": 4, "b": 2},
    )
    with pytest.raises(InputError, match="'train', 'val'"):
        data.counts("test")


def test_a_class_called_train_is_no_split(tmp_path):
    make_folder(tmp_path, {"train": 2, "train/steam": 1, "bus": 2})
    assert open_dataset(tmp_path).counts() == {"bus": 2, "train": 3}


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives_read_as_their_folder(folder, tmp_path, kind, cache):
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path, "images")
    assert open_dataset(archive).counts() == {"cat": 6, "dog": 6, "owl": 6}
    next(cache.glob("data-v1/archives/*/9")).unlink(missing_ok=True)
    assert open_dataset(archive).audit() == ({}, [])
    assert open_dataset(archive).image("dog/1.png") == open_dataset(folder).image("dog/1.png")


def test_a_damaged_member_is_unpacked_again(folder, tmp_path, cache):
    data = open_dataset(shutil.make_archive(tmp_path / "packed", "zip", folder))
    for path in cache.glob("data-v1/archives/*/*"):
        path.write_bytes(path.read_bytes()[::-1])
    assert data.audit() == ({}, []) and data.image("dog/1.png") == open_dataset(folder).image("dog/1.png")


def test_a_refused_archive_leaves_nothing(folder, tmp_path, cache, monkeypatch):
    archive = Path(shutil.make_archive(tmp_path / "packed", "gztar", folder))
    (tmp_path / "cut.tgz").write_bytes(archive.read_bytes()[:30_000])
    with pytest.raises(InputError, match="Cannot unpack"):
        open_dataset(tmp_path / "cut.tgz")
    monkeypatch.setattr(_archives, "MAX_MEMBERS", 10)
    with pytest.raises(InputError, match="unpacks to over"):
        open_dataset(archive)
    assert not any(path.stat().st_size for path in cache.rglob("*") if path.is_file())


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_cache_that_cannot_be_written(folder, tmp_path, cache, monkeypatch, code):
    archive, real, barred = shutil.make_archive(tmp_path / "packed", "zip", folder), Path.open, [cache]

    def guarded(path, mode="r", *rest, **options):
        if "w" in mode and path.is_relative_to(barred[0]):
            raise OSError(code, os.strerror(code))
        return real(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", guarded)
    with pytest.warns(DataWarning, match="will not be kept"):
        data = open_dataset(archive)
    assert data.counts() == {"cat": 6, "dog": 6, "owl": 6} and data.audit() == ({}, [])
    barred[0] = cache.anchor
    with pytest.warns(DataWarning), pytest.raises(InputError, match=f"{os.strerror(code)}.*CLSGEO_CACHE"):
        open_dataset("fashion-mnist")


def test_archives_cannot_write_outside(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        archive.writestr("../../escaped.png", b"x")
    with pytest.raises(InputError, match="points outside"):
        open_dataset(tmp_path / "up.zip")
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link, absolute = tarfile.TarInfo("a"), tarfile.TarInfo(str(tmp_path / "escaped.png"))
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        for member in (link, absolute, tarfile.TarInfo("a/escaped.png")):
            archive.addfile(member, io.BytesIO())
    open_dataset(tmp_path / "link.tar")
    assert not (tmp_path / "escaped.png").exists()
    monkeypatch.setattr(_archives, "MAX_BYTES", 0)
    with pytest.raises(InputError, match="unpacks to over"):
        open_dataset(tmp_path / "up.zip")


ROWS = [["cat/0.png", "NA", "p1"], ["cat/1.png", "007", "p1"], ["dog/0.png", "café", "p2"], ["dog/1.png", "None", "p3"]]
EXPECTED = {"007": 1, "NA": 1, "None": 1, "café": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_tables_however_saved(folder, separator, encoding):
    lines = [["My labels"], [], [" Path", "LABEL ", "unit"], *ROWS[:2], ["", "", ""], *ROWS[2:]]
    text = (
        "\r\n".join(separator.join(line) for line in lines)
        .replace("cat/0", "cat\\0")
        .replace("dog/0", "C:\\me\\dog\\0")
    )
    data = open_dataset(write(folder / "labels.csv", text, encoding))
    assert data.counts() == EXPECTED and [item.unit for item in data._items] == ["p1", "p1", "p2", "p3"]


@pytest.mark.parametrize(("label", "encoding"), [("кот", "1251"), ("größe", "1252"), ("γάτα", "1253")])
def test_a_guessed_encoding_is_named(folder, label, encoding):
    with pytest.warns(DataWarning, match="t.csv was read as .*, which is a guess"):
        data = open_dataset(write(folder / "t.csv", f"path,label\ncat/0.png,{label}\n\x1a", f"cp{encoding}"))
    assert data.classes == [label]


def test_a_split_however_typed(folder):
    table = write(folder / "t.csv", "path,label,split\ncat/0.png,a,Train.\ncat/1.png,a,ｔｒａｉｎ\ncat/2.png,a,Valid")
    assert (open_dataset(table).counts(), open_dataset(table).splits) == ({"a": 2}, ["train", "val"])


def test_spreadsheet(folder):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("second")
    for row in [
        ["Title"],
        ["path", "label"],
        ["cat/0.png", 7],
        ["cat/1.png", 7.0],
        ["gone.png", "x"],
        ["dog/0.png", None],
    ]:
        sheet.append(row)
    sheet["B3"].number_format = "000"
    book.save(folder / "labels.xlsx")
    data = open_dataset(folder / "labels.xlsx")
    assert data.counts() == {"007": 1, "7": 1} and set(data.skipped) == {"gone.png", "dog/0.png"}


def test_manifests_extend_merge_alias_and_group(folder, tmp_path):
    write(
        tmp_path / "base.yaml",
        "source: images\naliases: {kitty: cat}\ngroups: {furry: [cat, dog], birds: owl}\nunit: '(\\d)\\.png'",
    )
    (tmp_path / "sub").mkdir()
    child = write(
        tmp_path / "sub/pets.yaml",
        "extends:\xa0..\\base.yaml\r\nclasses:\r\n\tno: owl\r\n\t007: [kitty, dog]",
        "utf-16",
    )
    data = open_dataset(child)
    assert list(data.counts().items()) == [("no", 6), ("007", 12)]
    assert data._classes.groups == {"furry": ["007"], "birds": ["no"]} and {i.unit for i in data._items} == set(
        "012345"
    )
    assert open_dataset(tmp_path / "base.yaml", classes="owl, kitty").classes == ["owl", "cat"]
    assert open_dataset(child, classes=7).classes == ["007"]  # as papermill delivers 007


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: images\nclases: [cat]", "Did you mean 'classes'"),
        ("source: images\nclasses: [cat, dogg]", "Did you mean 'dog'"),
        ("source: images\ngroups: {g: [cat, owll]}", "Did you mean 'owl'"),
        ("source: images\nclasses: {x: cat, y: [cat, dog]}", "more than one class"),
        ("source: images\nsource: other", "line 2: 'source' is given twice"),
        ("source: images\nversion: 2", "newer clsgeo"),
        ("source: images\nunit: 'patient(\\d+)'", "does not match 'cat/0.png'"),
        ("source: https://example.org/a.zip", "needs its sha256"),
        ("source: images\nunit: '(a'", "unit: .*regular expression"),
        ("source: nowhere", "does not exist"),
        ("extends: m.yaml", "circle"),
        ("extends: scene15", "figshare"),
        ("- a list", "name: value"),
        pytest.param("a: " + "[" * 3000 + "]" * 3000, "nested over", id="deep"),
        ("a: &a [*a]", "nested over"),
        pytest.param(
            "a0: &a0 {x: y}" + "".join(f"\na{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}" for i in range(9)),
            "aliases",
            id="aliases",
        ),
    ],
)
def test_bad_manifests(folder, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        open_dataset(write(tmp_path / "m.yaml", text))


def test_timm_keeps_its_word_lists_where_we_read_them():
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    assert imagenet.synsets() == info.label_names(), "timm moved data/_info: see _base/imagenet.py"
    assert ", ".join(imagenet.lemmas()["n01558993"]) == info.index_to_description(15)


def test_imagenet_names(tmp_path):
    make_folder(tmp_path, dict.fromkeys(["n01558993", "n02088364", "n02012849", "n03126707"], 1))
    data = open_dataset(tmp_path, classes=["Beagle", 15, "n02012849"])
    assert data.names == {"n02088364": "beagle", "n01558993": "robin", "n02012849": "crane"}
    assert len(set(open_dataset(tmp_path).names.values())) == 4
    with pytest.raises(InputError, match=r"ambiguous.*134.*517"):
        open_dataset(tmp_path, classes="crane")
    with pytest.raises(InputError, match="Did you mean 'beagle'"):
        open_dataset(tmp_path, classes="beagel")


@pytest.mark.parametrize("name", _manifest.shipped())
def test_shipped_manifests(name):
    chain = manifests_of(name)
    manifest = _manifest.merged(chain)
    assert manifest.credit and manifest.description
    if manifest.vocabulary and manifest.classes:
        chosen = choose_classes(imagenet.synsets(), chain, None)
        assert sorted(key for keys in chosen.groups.values() for key in keys) == sorted(chosen.labels)


def test_a_shipped_manifest_on_a_local_copy(tmp_path):
    make_folder(tmp_path, {"n01558993": 2, "beagle": 1})
    data = open_dataset({"extends": "kme-paper", "source": str(tmp_path), "classes": ["robin", "beagle"]})
    assert data.counts() == {"robin": 2, "beagle": 1} and data._classes.groups == {
        "birds": ["robin"],
        "dogs": ["beagle"],
    }


def test_imagewoof_holds_out_only_unseen_images(tmp_path):
    make_folder(tmp_path, {"train/n02086240": 2, "val/n02086240": 2})
    picture(9).save(tmp_path / "val/n02086240/ILSVRC2012_val_1.JPEG")
    data = open_dataset({"extends": "imagewoof", "source": str(tmp_path)})
    assert (data.counts()["n02086240"], data.counts("val")["n02086240"]) == (2, 1)
