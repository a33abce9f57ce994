"""Data as people have it, and the tasks that are drawn from it."""

import functools
import hashlib
import http.server
import io
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image

import maml_analysis as ma
from maml_analysis.data import omniglot
from maml_analysis.envs.labelled import Sinusoid
from tests.labelled.data import clusters, patterns, pictures


def few_shot(path, **settings):
    return ma.make_family("few-shot", data=path, **settings)


def numbered(path, sizes):
    """Each sample is its class's number and its own."""
    x = np.array([(name, k) for name, size in enumerate(sizes) for k in range(size)], dtype=float)
    np.savez(path, x=x, y=x[:, 0])
    return path


def test_classes_are_split_and_samples_are_drawn_afresh_and_apart(tmp_path):
    family = few_shot(numbered(tmp_path / "d.npz", [7, 9, 30] * 14), shots=2, queries=2)
    seen = {split: set() for split in ("train", "validation", "test")}
    for split, own in seen.items():
        for task in family.sample_tasks(150, split=split):
            support, *queries = family.batches(task, 4)
            held = set(map(tuple, support.x))
            assert len(held) == 10 and list(support.y) == list(np.arange(5).repeat(2))
            for query in queries:
                assert not held & set(map(tuple, query.x))
                assert set(zip(query.x[:, 0], query.y, strict=True)) == set(
                    zip(support.x[:, 0], support.y, strict=True)
                )
            assert np.array_equal(family.support(task).x, support.x)
            own |= held
    classes = [{name for name, _ in own} for own in seen.values()]
    assert sum(map(len, classes)) == len(set.union(*classes)) == 42
    assert {k for _, k in seen["test"]} == set(range(30))


def test_a_sinusoid_is_the_papers():
    family = Sinusoid(name="sinusoid")
    params = np.array([task.params for task in family.sample_tasks(2000)])
    assert np.allclose([params.min(0), params.max(0)], [[0.1, 0], [5, np.pi]], atol=0.02)
    support, query = family.batches(ma.Task("sinusoid", [2, 1]), 1)
    assert len(support.x) == 5 and not set(support.x.ravel()) & set(query.x.ravel())
    assert np.allclose(query.y, 2 * np.sin(query.x - 1), atol=1e-6)


FORMS = {
    "channels last": lambda x, y: (np.moveaxis(x, 1, -1), y),
    "floats to 1": lambda x, y: (x / 255, y),
    "floats to 255": lambda x, y: (x.astype("f"), y),
    "names": lambda x, y: (x, np.array([f"class {k:02}" for k in y])),
    "bytes": lambda x, y: (x, np.array([b"%02d" % k for k in y])),
    "a column of floats": lambda x, y: (x, y[:, None] * 1.0),
    "one-hot": lambda x, y: (x, np.eye(18)[y]),
    "each split from 0": lambda x, y: (x, y - y.min()),
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_in_any_usual_form_give_the_same_tasks(form, tmp_path):
    clean = dict(np.load(pictures(tmp_path / "a.npz", channels=3)))
    clean["x_train"][0, 0, 0, 0] = 255
    np.savez(tmp_path / "a.npz", **clean)
    other = {}
    for split in ("train", "test"):
        other[f"X_{split}"], other[f"y_{split}"] = FORMS[form](
            clean[f"x_{split}"], clean[f"y_{split}"]
        )
    np.savez(tmp_path / "b.npz", **other)
    first, second = (few_shot(tmp_path / f"{name}.npz") for name in "ab")
    (task,) = first.sample_tasks(1, split="test")
    assert np.allclose(first.query(task).x, second.query(task).x, atol=1e-6)


def test_folders_of_mixed_images_with_stray_files_are_read(tmp_path):
    kinds = [("RGB", ".png"), ("L", ".JPG"), ("RGBA", ".png"), ("P", ".png"), ("CMYK", ".jpeg")]
    for name in range(12):
        (folder := tmp_path / f"class é {name:02}").mkdir()
        grey = 20 * name
        for k, (mode, suffix) in enumerate(kinds[: 3 + name % 3]):
            Image.new("L", (40 + 9 * k, 50), grey).convert(mode).save(folder / f"{k}{suffix}")
        Image.fromarray(np.full((8, 8), grey * 257, np.uint16)).save(folder / "deep.png")
        for stray in ("Thumbs.db", ".DS_Store", "._0.png", "notes.txt"):
            (folder / stray).write_bytes(b"no image")
    (tmp_path / ".ipynb_checkpoints").mkdir()
    family = few_shot(tmp_path, ways=3)
    assert family.observation_shape == (1, 32, 32)
    for task in family.sample_tasks(9):
        support, *queries = family.batches(task, 5)
        assert all(np.allclose(each.x, support.x, atol=0.005) for each in queries)
        assert len(set(support.x.mean(axis=(1, 2, 3)).round(2))) == 3
    (tmp_path / "class é 03/cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(ma.InputError, match=r"cut\.png is not an image"):
        few_shot(tmp_path, ways=3)


def test_a_class_that_is_too_small_or_in_two_splits_is_named(tmp_path):
    with pytest.raises(ma.InputError, match="class '13' has 2 samples, and a task needs 3"):
        few_shot(numbered(tmp_path / "d.npz", [5] * 13 + [2]), shots=2)
    data = dict(np.load(clusters(tmp_path / "c.npz")))
    np.savez(tmp_path / "c.npz", **data | {"y_test": data["y_test"] - 1})
    with pytest.raises(ma.InputError, match="class '29' is in both the train and the test"):
        few_shot(tmp_path / "c.npz")
    x, y = patterns(10).reshape(60, 10, 10), np.arange(10).repeat(6)
    np.savez(tmp_path / "m.npz", x_train=x[::2], y_train=y[::2], x_test=x[1::2], y_test=y[1::2])
    with pytest.raises(ma.InputError, match="class '0' is in both"):
        few_shot(tmp_path / "m.npz")
    for split, name in [(s, k) for s in ("train", "Test") for k in (s + "1", "Cat")]:
        (tmp_path / "f" / split / name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / "f" / split / name / "0.png")
    with pytest.raises(ma.InputError, match="class 'Cat' is in both"):
        few_shot(tmp_path / "f")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y_train": np.array([None] * 360)}, "dtype=str"),
        ({"y_train": np.arange(5)}, "360 samples, and y_train has 5"),
        ({"y_train": np.linspace(0, 1, 360)}, "one class"),
        ({"x_test": np.full((120, 20), np.nan)}, "sample 0 of x_test is not finite"),
        ({"x_test": np.zeros((120, 3))}, "differ in shape"),
        ({"x_val": np.zeros((4, 20))}, "no array y_val"),
    ],
)
def test_unsound_arrays_are_refused(changes, cause, tmp_path):
    with pytest.raises(ma.InputError, match=cause):
        few_shot(clusters(tmp_path / "c.npz", **changes))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Archives laid out as the makers', on a server of our own."""
    (folder := tmp_path / "served").mkdir()
    for number, name in enumerate(omniglot.CHECKSUMS):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for character, drawings in enumerate(patterns(12, 3, 105, seed=number)):
                for k, drawing in enumerate(drawings):
                    Image.fromarray(drawing[0] > 60).save(png := io.BytesIO(), "png")
                    place = f"{name[:-4]}/Alphabet_{number}/character{character:02}/{k}.png"
                    archive.writestr(place, png.getvalue())
    sums = {k: hashlib.sha256((folder / k).read_bytes()).hexdigest() for k in omniglot.CHECKSUMS}
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(omniglot, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(omniglot, "CHECKSUMS", sums)
        monkeypatch.setenv("MAML_ANALYSIS_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_omniglot_is_fetched_once_and_each_turn_of_a_training_class_is_a_class(served, tmp_path):
    family = ma.make_family("omniglot")
    for archive in served.iterdir():
        zipfile.ZipFile(archive).extractall(tmp_path / "unpacked")
        archive.unlink()
    assert ma.make_family("omniglot").code_digest == family.code_digest
    assert ma.make_family("omniglot", data=tmp_path / "unpacked").code_digest == family.code_digest
    assert [len(family.class_numbers(k)) for k in family.splits] == [4 * 7, 5, 12]
    images = {
        tuple(family.support(ma.Task("omniglot", [0, 1, 2, 3, 4, seed])).x[0].ravel())
        for seed in range(30)
    }
    support = family.support(ma.Task("omniglot", [0, 1, 2, 3, 4, 0]))
    assert support.x.shape == (5, 1, 28, 28) and support.x.mean() < 0.5
    assert all(tuple(np.rot90(support.x[k, 0], -k).ravel()) in images for k in range(4))
    assert list(support.y) == [0, 1, 2, 3, 4]


def test_a_download_that_is_not_the_makers_is_refused(served):
    (served / "images_background.zip").write_bytes(b"something else")
    with pytest.raises(ma.InputError, match=r"(?s)could not be downloaded.*SHA256.*--data"):
        ma.make_family("omniglot")
