"""Class folders, flat folders, tables of paths and files of texts."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

from auditkit.errors import InputError
from auditkit_images import files
from pictures import class_folders, noise, pixels, save, small_cnn, subject_of


def test_a_case_is_the_position_of_its_sorted_path(tmp_path, read):
    names = ["dog/b.png", "cat/2.png", "cat/10.png", "dog/a/deep.png", "cat/Ü.png", "cat/B.png"]
    for seed, name in enumerate(names):
        save(noise(seed=seed), tmp_path / "set" / name)
    source = read(tmp_path / "set")
    assert [source.images.name(row) for row in range(6)] == sorted(names)
    assert list(source.frame[source.target]) == ["cat"] * 4 + ["dog"] * 2
    expected = [noise(seed=names.index(name)) for name in sorted(names)]
    assert np.array_equal(pixels(source.images), np.stack(expected))


def test_stray_files_change_nothing(tmp_path, read):
    folder = class_folders(tmp_path / "set")
    clean = read(folder).digest
    strays = [".DS_Store", "cat/._0.png", "cat/Thumbs.db", "LICENSE.txt", "dog/0.png.json"]
    for name in [*strays, "__MACOSX/cat/0.png", ".ipynb_checkpoints/0.png", "dog/desktop.ini"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"\0\1")
    assert read(folder).digest == clean


def test_any_folder_name_is_a_class_as_it_would_be_typed(tmp_path, read):
    source = read(class_folders(tmp_path / "set", ["License", "ble\u0301", "notes.txt"], each=1))
    assert list(source.frame["label"]) == ["License", "bl\u00e9", "notes.txt"]


def test_the_digest_follows_pictures_and_labels_but_not_the_place(tmp_path, read):
    folder = class_folders(tmp_path / "set")
    digests = [read(folder).digest]
    assert read(shutil.copytree(folder, tmp_path / "moved")).digest == digests[0]
    (folder / "cat/2.png").rename(folder / "dog/!.png")  # the same order, another label
    digests.append(read(folder).digest)
    save(noise(seed=99), folder / "cat/0.png")
    assert len({*digests, read(folder).digest}) == 3


def test_linked_folders_are_read_and_a_loop_is_refused(tmp_path, read):
    folder = class_folders(tmp_path / "set")
    (folder / "fox").symlink_to(class_folders(tmp_path / "other") / "cat")
    assert len(read(folder).images) == 9
    (folder / "cat/again").symlink_to(folder)
    with pytest.raises(InputError, match="a link that leads back"):
        read(folder)


def test_pictures_beyond_the_memory_budget_are_read_again(tmp_path, read, monkeypatch):
    folder = class_folders(tmp_path / "set", size=(90, 80))
    expected = pixels(read(folder).images)
    monkeypatch.setattr(files, "_PIXELS_KEPT", 8000)
    images = read(folder).images
    assert np.array_equal(pixels(images), expected)
    assert np.array_equal(images.take(np.array([5, 0, 5])), expected[[5, 0, 5]])
    assert np.array_equal(pixels(pickle.loads(pickle.dumps(images))), expected)
    assert len(pickle.dumps(images)) < 2000
    save(noise(), folder / "dog/2.png")
    with pytest.raises(InputError, match=r"'dog/2\.png' in set: it changed during the audit"):
        pixels(images)


def test_drawing_on_a_picture_does_not_change_the_data(tmp_path, read):
    images = read(class_folders(tmp_path / "set")).images
    images.take(np.array([0]))[0].paste("red", (0, 0, 9, 9))
    assert np.array_equal(pixels(images)[0], noise())


def test_a_flat_folder_serves_as_a_concept_but_not_as_test_data(tmp_path, read):
    flat = class_folders(tmp_path) / "cat"
    assert (len(read(flat).images), read(flat).target) == (3, None)
    with pytest.raises(InputError, match="the pictures in cat have no labels"):
        subject_of(small_cnn(), data={"test": str(flat)})


def test_pictures_outside_the_class_folders_are_not_dropped(tmp_path, read):
    save(noise(), class_folders(tmp_path / "set") / "lost.png")
    with pytest.raises(InputError, match=r"also files outside them: 'lost\.png'"):
        read(tmp_path / "set")


def test_folders_map_to_outputs(tmp_path):
    data = {"test": str(class_folders(tmp_path / "set"))}
    assert subject_of(small_cnn(), data=data).task.classes == ("cat", "dog")
    with pytest.raises(InputError, match="the model has 5 classes, but there are 2"):
        subject_of(small_cnn(classes=5), data=data)
    mapped = subject_of(small_cnn(classes=5), data=data, spec={"classes": {"cat": 4, "dog": 1}})
    assert mapped.test.labels.tolist() == [4, 4, 4, 1, 1, 1]


def test_numbered_folders_whose_order_is_in_doubt_need_the_classes(tmp_path):
    """torchvision's ImageFolder trains with "10" before "2"."""
    names = [str(n) for n in range(11)]
    data = {"test": str(class_folders(tmp_path / "set", names, each=1))}
    with pytest.raises(InputError, match=r"by number or as text.*\[model\] classes"):
        subject_of(small_cnn(classes=11), data=data)
    subject = subject_of(small_cnn(classes=11), data=data, spec={"classes": sorted(names)})
    assert subject.test.labels.tolist() == list(range(11))


def test_large_photos_make_small_batches(tmp_path):
    data = {"test": str(class_folders(tmp_path / "set", each=1, size=(1024, 1024)))}
    subject = subject_of(small_cnn(), data=data, spec={"preprocess": {"resize": 8}})
    assert subject.model.batch_size == 32


def test_a_table_of_paths_brings_labels_and_groups(tmp_path):
    class_folders(tmp_path / "scans")
    table = tmp_path / "test.csv"
    table.write_text("Path,y,site\nscans/dog/1.png,ill,north\nscans\\cat\\0.png,well,south\n")
    data = {"image": "path", "target": "y", "groups": ["site"]}
    test = subject_of(small_cnn(), data=data | {"test": str(table)}).test
    assert np.array_equal(pixels(test.inputs), np.stack([noise(seed=4), noise(seed=0)]))
    assert (test.labels.tolist(), list(test.table["site"])) == ([0, 1], ["north", "south"])

    frame = pd.read_csv(table).assign(Path=lambda rows: f"{tmp_path}/" + rows["Path"])
    assert subject_of(small_cnn(), frame, data=data).test.inputs.digest == test.inputs.digest
    save(noise(seed=99), tmp_path / "scans/dog/1.png")
    changed = subject_of(small_cnn(), data=data | {"test": str(table)}).test
    assert changed.identity.digest != test.identity.digest


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,y\na.png,1\nb.png,0\n", r"'a\.png' in t\.csv: there is no such file; nor 'b\.png'"),
        ("path,y\n,1\n", "data row 1: there is no path in 'path'"),
        ("paths,y\na.png,1\n", r"\[data\] image needs; did you mean 'paths'"),
    ],
)
def test_faults_in_a_table_of_paths_are_named(tmp_path, read, rows, message):
    (tmp_path / "t.csv").write_text(rows)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv", image="path")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_of_texts_has_one_a_line(tmp_path, read, ending):
    texts = ['"quoted, and', "NA", "tab\there\u2028too", "007"]
    path = tmp_path / "polite.txt"
    path.write_bytes(("\ufeff" + ending.join([*texts, "", " "])).encode())
    assert read(path, text="message").frame["text"].tolist() == texts


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_texts_in_another_encoding_need_its_name(tmp_path, read, encoding):
    (tmp_path / "a.txt").write_text("très bien", encoding=encoding)
    with pytest.raises(InputError, match=r"\[data\] encoding"):
        read(tmp_path / "a.txt", text="t")
    assert read(tmp_path / "a.txt", text="t", encoding=encoding).frame["text"][0] == "très bien"
