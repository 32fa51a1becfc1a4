"""Unlabeled images and videos that are read from files."""

import tracemalloc

import av
import numpy as np
import pytest
from helpers import run_command
from PIL import Image

import kerasreg as kr

X, Y = np.full((2, 8, 8, 1), 200, "uint8"), np.arange(2)


def write_video(path, frames, codec="ffv1", rotation=0):
    with av.open(str(path), "w") as video:
        stream = video.add_stream(codec, rate=10)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        video.mux(stream.encode())
    return path


def make_uniform_frames(intensities, image_size=32):
    return [np.full((image_size, image_size), intensity, "uint8") for intensity in intensities]


def write_frames(directory, frames):
    directory.mkdir(parents=True)
    for index, frame in enumerate(frames, start=1):
        Image.fromarray(frame).save(directory / f"frame{index}.png")
    return directory


def get_intensity_pairs(dataset):
    """Return the mean intensities of each pair's frames, divided by 10."""
    pairs = np.concatenate([np.stack(inputs["clips"][:2], axis=1) for inputs, _ in dataset])
    return set(map(tuple, np.rint(pairs.reshape(len(pairs), 2, -1).mean(axis=2) / 10).astype(int).tolist()))


def test_mix_reads_videos_and_frame_directories_as_separate_ordered_clips(tmp_path):
    write_frames(tmp_path / "day" / "cat", make_uniform_frames(range(10, 130, 10)))
    write_video(tmp_path / "a.MKV", make_uniform_frames([150, 160, 170]))
    write_video(tmp_path / "b.mp4", make_uniform_frames([200, 210], image_size=64), "mpeg4")
    for ignored_name in ("thumbnail.png", ".DS_Store", "._a.mp4"):
        Image.new("L", (4, 4)).save(tmp_path / ignored_name, "PNG")
    expected = {(intensity, intensity + 1) for intensity in (*range(1, 12), 15, 16, 20)}
    assert get_intensity_pairs(kr.data.mix(X, Y, clips=tmp_path)) == expected


def test_mix_rescales_frames_to_the_range_of_the_labeled_images(tmp_path):
    directory = write_frames(tmp_path / "clip", make_uniform_frames([51, 51]))
    inputs, _ = next(iter(kr.data.mix(X / 255, Y, unlabeled=directory, clips=[directory])))
    np.testing.assert_allclose([inputs["unlabeled"][0], inputs["clips"][0][0]], 0.2, atol=1e-6)


def test_mix_rejects_image_files_with_normalized_labeled_images(tmp_path):
    directory = write_frames(tmp_path / "clip", make_uniform_frames([51, 51]))
    with pytest.raises(kr.KerasregError, match="normalize inside the model"):
        kr.data.mix(X - 201.0, Y, unlabeled=directory)


def test_mix_applies_the_display_rotation_of_a_video(tmp_path):
    white_top_image = np.repeat([[255], [0]], 16, axis=0).repeat(64, axis=1).astype("uint8")
    path = write_video(tmp_path / "phone.mp4", [white_top_image] * 2, "mpeg4", rotation=90)
    frame = next(iter(kr.data.mix(X, Y, clips=[path])))[0]["clips"][0][0, ..., 0]
    assert frame[:, 0].min() > 200 > 50 > frame[:, -1].max()


def test_memory_does_not_grow_with_the_length_of_the_video(tmp_path):
    images = np.zeros((2, 64, 64, 3), "uint8")

    def measure_peak_memory(frame_count):
        path = write_video(tmp_path / f"{frame_count}.mkv", make_uniform_frames([0], 64) * frame_count)
        tracemalloc.start()
        assert sum(1 for _ in kr.data.mix(images, Y, clips=[path], batch_size=9)) == (frame_count - 1) // 9
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(100) + 0.05 * 900 * images[0].nbytes > measure_peak_memory(1000)


def test_mix_errors_name_the_invalid_file(tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video" * 100)
    write_video(tmp_path / "other.mkv", make_uniform_frames([0, 0]))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    mixed_size_frames = make_uniform_frames([0]) + make_uniform_frames([0], 16)
    messages = {
        tmp_path / "broken.mp4": r"Cannot read the video .*broken\.mp4",
        tmp_path / "list.mp4": r"Cannot read the video .*list\.mp4",
        tmp_path / "absent.mp4": r"absent\.mp4 does not exist",
        write_video(tmp_path / "still.mkv", make_uniform_frames([0])): r"still\.mkv has one frame",
        write_frames(tmp_path / "mixed", mixed_size_frames): r"frame1\.png is 32x32 and frame2\.png is 16x16",
    }
    for path, message in messages.items():
        with pytest.raises(kr.KerasregError, match=message):
            kr.data.mix(X, Y, clips=[path])


@pytest.mark.slow
def test_train_command_subsamples_labels_and_uses_image_and_video_directories(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=np.repeat(X, 20, axis=0), y=np.arange(40) % 2)
    write_frames(tmp_path / "photos", make_uniform_frames([1, 2, 3]))
    (tmp_path / "videos").mkdir()
    write_video(tmp_path / "videos" / "a.mkv", make_uniform_frames([10, 20, 30]))
    sources = ["--data", tmp_path / "data.npz", "--unlabeled", tmp_path / "photos", "--videos", tmp_path / "videos"]
    options = ["--labels-per-class", 3, "--set", "training.epochs=1", "--out", tmp_path / "run"]
    assert run_command("train", *sources, *options) == 0
    assert "6 train, 3 validation, 8 test, 26 unlabeled, 1 clips with 3 frames" in capsys.readouterr().out
    assert {"consistency", "temporal_coherence"} <= set((tmp_path / "run" / "history.csv").read_text().split(","))
    (tmp_path / "videos" / "a.mkv").unlink()
    assert run_command("evaluate", tmp_path / "run") == 0
    message = run_command("train", "convnet.fashion_sample.default", *sources, "--out", tmp_path / "unused")
    assert "No technique in the recipe uses data.unlabeled" in message


@pytest.mark.parametrize("names", [("t0.25", "t0.5", "t1.0"), ("take3.1", "take3.2", "take3.10")])
def test_frames_are_ordered_by_timestamp_or_index(tmp_path, names):
    for name, frame in zip(names, make_uniform_frames([10, 20, 30]), strict=True):
        Image.fromarray(frame).save(tmp_path / f"{name}.png")
    assert get_intensity_pairs(kr.data.mix(X, Y, clips=[tmp_path])) == {(1, 2), (2, 3)}


@pytest.mark.parametrize("suffix", ["mkv", "avi"])
def test_mix_warns_about_a_truncated_video(tmp_path, suffix):
    frames = np.random.default_rng(0).integers(256, size=(60, 32, 32), dtype="uint8")
    path = write_video(tmp_path / f"clip.{suffix}", frames, "mpeg4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(UserWarning, match="may be truncated"):
        kr.data.mix(X, Y, clips=[path])
