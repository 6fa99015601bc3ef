"""The readers are tested on small files written here in each published format."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.io import savemat, wavfile

from invariant_learn import datasets

rng = np.random.default_rng(0)


def in_new_folder(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def test_watch_as_arrays_and_as_a_frame():
    watch, framed = datasets.load_watch(), datasets.load_watch(as_frame=True)
    assert (watch.data.shape, len(set(watch.target)), len(set(watch.groups))) == ((1833, 72), 7, 10)
    assert_array_equal(framed.data, watch.data)
    assert_array_equal(framed.frame["user"], watch.groups)
    assert "Copyright (c) 2018, David M. Burns" in watch.DESCR


def test_windows_are_slices_and_their_features_are_the_obvious_sums():
    recording = rng.normal(size=(300, 2))
    windows = datasets.make_windows(recording, 128, 50)
    assert_array_equal(windows, [recording[i : i + 128].T for i in (0, 50, 100, 150)])
    assert datasets.make_windows(recording, 301).shape == (0, 2, 301)
    row, signal = datasets.window_features(windows, ["a", "b"]).iloc[1], recording[50:178, 1]
    power = sum(
        abs(signal @ np.exp(-2j * np.pi * k * np.arange(128) / 128)) ** 2 for k in (3, 4, 5)
    )
    expected = [signal.mean(), np.log(signal.std()), np.percentile(signal, 75), np.log(power)]
    assert_allclose(row[["b_mean", "b_log_std", "b_q3", "b_log_power_3_5"]], expected, rtol=1e-5)
    assert np.isfinite(datasets.window_features(np.zeros((1, 1, 30)))).all(axis=None)


def test_toy_rotation_and_noise():
    toy = datasets.make_toy_gaussians(2000, random_state=0)
    assert_allclose(toy.data[toy.groups == 2].mean(0), [0, -1], atol=0.02)
    images = rng.random((3, 5, 5))
    rotated = datasets.rotate_images(images, list("abc"), angles=(0, 90))
    assert_allclose(rotated.data[rotated.groups == 90, 0], np.rot90(images, axes=(1, 2)), atol=1e-6)
    assert "".join(rotated.target) == "abcabc"
    clips, noise = np.full((50, 4), 2**13, dtype=np.int16), np.full(9, 0.5)
    added = datasets.mix_noise(clips, noise, (0.1, 0.2), random_state=0) - 0.25
    assert 0.05 <= added.min() < 0.06 < 0.09 < added.max() <= 0.1


def test_a_clips_mfcc_does_not_depend_on_its_neighbours(monkeypatch):
    # On its first import librosa spends half a minute compiling kernels that MFCC do not use.
    for decorator in "guvectorize", "vectorize":
        monkeypatch.setattr(f"numba.{decorator}", lambda *_, **__: lambda function: function)
    clips = rng.uniform(-1, 1, (2, 8000)) * [[1e-5], [1]]
    together = datasets.mfcc(clips, 8000)
    assert together.shape == (2, 1, 33, 40)
    assert_allclose(together[:1], datasets.mfcc(clips[:1], 8000), atol=1e-3)


def test_usc_had(tmp_path):
    readings = rng.normal(size=(70, 6))
    for name in ("Subject2/a1t1.mat", "Subject10/a12t3.mat"):
        savemat(in_new_folder(tmp_path / "USC-HAD" / name), {"sensor_readings": readings})
    in_new_folder(tmp_path / "__MACOSX/Subject2/a1t1.mat").write_text("not data")
    dataset = datasets.read_usc_had(tmp_path, stride=15)
    assert set(zip(dataset.groups, dataset.target, strict=True)) == {
        (2, "walking_forward"),
        (10, "elevator_down"),
    }
    assert_allclose(dataset.data[1], readings[15:45].T, rtol=1e-6)
    assert dataset.recordings.tolist() == [0, 0, 0, 1, 1, 1]


def test_opportunity(tmp_path):
    values = np.tile(np.arange(250.0), (60, 1))
    values[:, -1], values[5, 1] = np.repeat([0, 404519], [40, 20]), np.nan
    for name in ("S1-ADL1.dat", "S4-Drill.dat"):
        text = "\n".join(
            " ".join("NaN" if np.isnan(v) else str(int(v)) for v in row) for row in values
        )
        in_new_folder(tmp_path / "dataset" / name).write_text(text)
    dataset = datasets.read_opportunity(tmp_path)
    quaternions = [*range(46, 50), *range(59, 63), *range(72, 76), *range(85, 89), *range(98, 102)]
    assert dataset.data[0, :, 0].tolist() == [i for i in range(1, 134) if i not in quaternions]
    assert dataset.data.shape == (4, 113, 30)
    assert np.isnan(dataset.data[0, 0, 5])
    assert (dataset.target.tolist(), dataset.groups.tolist()) == (
        ["null", "close_drawer_1"] * 2,
        [1, 1, 4, 4],
    )
    (tmp_path / "dataset/S4-Drill.dat").write_text("1 2 3\n")
    with pytest.raises(ValueError, match="S4-Drill.dat: expected 250 numbers.*found 3"):
        datasets.read_opportunity(tmp_path)


def test_uci_har(tmp_path):
    root = tmp_path / "UCI HAR Dataset"
    in_new_folder(root / "activity_labels.txt").write_text("1 WALKING\n2 SITTING\n")
    signals = [
        f"{kind}_{axis}" for kind in ("total_acc", "body_acc", "body_gyro") for axis in "xyz"
    ]
    for split, wearer in (("train", 1), ("test", 2)):
        np.savetxt(in_new_folder(root / split / f"X_{split}.txt"), np.ones((2, 561)), "%15.7e")
        (root / split / f"y_{split}.txt").write_text("2\n1\n")
        (root / split / f"subject_{split}.txt").write_text(f"{wearer}\n{wearer}\n")
        for i, signal in enumerate(signals):
            path = in_new_folder(root / split / "Inertial Signals" / f"{signal}_{split}.txt")
            np.savetxt(path, np.full((2, 128), i), "%15.7e", newline="\r\n")
    dataset = datasets.read_uci_har(tmp_path)
    assert dataset.data[3, :, 0].tolist() == list(range(9))
    assert (dataset.target.tolist(), dataset.groups.tolist()) == (
        ["SITTING", "WALKING"] * 2,
        [1, 1, 2, 2],
    )
    assert dataset.features.shape == (4, 561)
    (root / "test/y_test.txt").write_text("2\n")
    with pytest.raises(ValueError, match="equal length"):
        datasets.read_uci_har(root)


def test_speech_commands(tmp_path):
    clip = rng.integers(-999, 999, 12_000).astype(np.int16)
    for name in (
        "yes/3cfc6b3a_nohash_2.wav",
        "no/00f0204f_nohash_0.wav",
        "_background_noise_/tap.wav",
    ):
        wavfile.write(in_new_folder(tmp_path / name), 16_000, clip)
    dataset = datasets.read_speech_commands(tmp_path, words=["yes", "no"])
    assert_array_equal(dataset.data[0], np.pad(clip, (0, 4000)))
    assert (dataset.target.tolist(), dataset.groups.tolist()) == (
        ["yes", "no"],
        ["3cfc6b3a", "00f0204f"],
    )
    assert_array_equal(dataset.noises["tap"], clip)
    wavfile.write(tmp_path / "no/00f0204f_nohash_0.wav", 8000, clip)
    with pytest.raises(ValueError, match="at 8000 Hz"):
        datasets.read_speech_commands(tmp_path, words=["no"])


def test_image_folders(tmp_path):
    Image.new("RGB", (9, 5), "red").save(in_new_folder(tmp_path / "photo/dog/1.PNG"))
    Image.new("LA", (4, 4), (0, 0)).save(in_new_folder(tmp_path / "sketch/horse/2.png"))
    (tmp_path / "photo/dog/._1.PNG").write_text("not an image")
    (tmp_path / "photo/dog/Thumbs.db").write_text("not an image")
    dataset = datasets.read_image_folders(tmp_path, size=3)
    assert dataset.data[:, :, 0, 0].tolist() == [[255, 0, 0], [255, 255, 255]]
    assert (dataset.target.tolist(), dataset.groups.tolist()) == (
        ["dog", "horse"],
        ["photo", "sketch"],
    )


@pytest.mark.parametrize("reader", [name for name in datasets.__all__ if name.startswith("read_")])
def test_a_wrong_folder_says_what_was_expected(reader, tmp_path):
    (tmp_path / "download.zip").touch()
    with pytest.raises(FileNotFoundError, match=r"Expected .*/.* holds \['download.zip'\]"):
        getattr(datasets, reader)(tmp_path)
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        getattr(datasets, reader)(tmp_path / "absent")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("missing", [np.nan, np.inf, None, "masked"])
def test_a_dropped_sample_is_interpolated(missing):
    ramp = np.linspace([0, 5], [1, 9], 256)
    holed = (
        np.ma.masked_array(ramp.copy())
        if missing == "masked"
        else ramp.astype(type(missing) if missing else object)
    )
    holed[[50, 51, 200], 0] = np.ma.masked if missing == "masked" else missing
    features, expected = (
        datasets.window_features(datasets.make_windows(r, 128)) for r in (holed, ramp)
    )
    assert_allclose(features, expected, atol=1e-4)


def test_a_channel_that_is_mostly_missing_is_reported_and_harms_no_other():
    windows = np.random.default_rng(0).normal(size=(3, 2, 128))
    windows[1, 0, :40] = np.nan
    with pytest.warns(UserWarning, match="In 1 of 3 windows"):
        table = datasets.window_features(windows)
    assert table.isna().to_numpy().sum() == table.filter(like="c0_").loc[1].isna().sum() == 12
    assert np.isnan(windows).sum() == 40


def test_unequal_recordings_are_explained():
    with pytest.raises(ValueError, match="Cut each on its own"):
        datasets.make_windows([np.zeros((300, 3)), np.zeros((400, 3))], 128)
    with pytest.raises(ValueError, match="differ in length"):
        datasets.window_features([np.zeros((3, 100)), np.zeros((3, 128))])


@pytest.mark.parametrize(
    ("name", "grey"),
    [("1.png", np.uint16(16448)), ("1.tif", np.uint16(16448)), ("1.tif", np.float32(0.25))],
)
def test_deep_grey_images_keep_their_shade(name, grey, tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    Image.fromarray(np.full((4, 4), grey)).save(tmp_path / "a/b" / name)
    assert np.unique(datasets.read_image_folders(tmp_path, size=4).data).tolist() == [64]
