"""Unlabeled images and videos, decoded once at the model's input size."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kerasreg.data.file_access import check_exists, list_files, sort_naturally
from kerasreg.data.preprocessing.images import ImageTransform, check_pixel_count, list_image_files, read_image_header
from kerasreg.data.readers import image_directory
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
}
# An allowlist of container formats. FFmpeg would otherwise follow playlists to other files or to servers.
_VIDEO_FORMATS = "avi,flv,gif,matroska,webm,mov,mp4,m4a,3gp,mpeg,mpegts,mpegvideo,m4v,h264,hevc,ogg,asf,yuv4mpegpipe"


def find_images(directory: Path) -> list[Path]:
    """Return the image files under `directory`. Raise if there are none."""
    directory = check_exists(directory)
    files = list_image_files(directory) if directory.is_dir() else []
    if not files:
        raise KerasregError(f"There are no image files under {directory}.")
    return files


def read_images(directory: Path, shape: Sequence[int]) -> lazy_arrays.Array:
    """Read all images under `directory`, converted to `shape`."""
    return image_directory.decode_images(find_images(directory), ImageTransform(tuple(shape[:2]), shape[2]))


def find_clips(path: Path) -> list[Path]:
    """Return the video files and frame directories at any depth of a directory, or `path` itself if it is a file."""
    path = check_exists(path)
    if not path.is_dir():
        return [path]
    videos = list_files(path, VIDEO_SUFFIXES)
    # Images in the same directory as a video are thumbnails, not frames.
    frame_directories = {file.parent for file in list_image_files(path)} - {video.parent for video in videos}
    if not videos and not frame_directories:
        raise KerasregError(f"There are no videos or directories of frames under {path}.")
    return sort_naturally([*videos, *frame_directories])


def read_clips(paths: Sequence[Path], shape: Sequence[int]) -> list[lazy_arrays.Array]:
    """Read the frames of each video file or frame directory, converted to `shape`."""
    transform, offsets = ImageTransform(tuple(shape[:2]), shape[2]), [0]

    def generate_frames() -> Iterator[np.ndarray]:
        for path in map(check_exists, paths):
            offsets.append(offsets[-1])
            read_frames = _read_directory_frames if path.is_dir() else _read_video_frames
            for frame in read_frames(path, transform):
                offsets[-1] += 1
                yield frame
            check_frame_count(offsets[-1] - offsets[-2], f"The clip {path}")

    # All clips use one file, since their number may exceed the limit on open files.
    frames = lazy_arrays.DiskArray(generate_frames(), shape)
    return [lazy_arrays.RowSubset(frames, range(start, stop)) for start, stop in itertools.pairwise(offsets)]


def check_frame_count(frame_count: int, description: str) -> None:
    if frame_count < 2:
        raise KerasregError(f"{description} has {'one frame' if frame_count else 'no frames'}. Expected at least two.")


def _read_directory_frames(directory: Path, transform: ImageTransform) -> Iterator[np.ndarray]:
    files = _sort_by_timestamp([file for file in list_image_files(directory) if file.parent == directory])
    first_size = None
    for file in files:
        frame, size = transform.read_file(file), read_image_header(file)[0]
        first_size = first_size or size
        if size != first_size:
            raise KerasregError(
                f"The frames of {directory} differ in size: {files[0].name} is {first_size[1]}x{first_size[0]} and "
                f"{file.name} is {size[1]}x{size[0]}. Use a separate directory for each clip."
            )
        yield frame


def _sort_by_timestamp(files: list[Path]) -> list[Path]:
    """Sort names such as `t0.25` and `t0.5` as decimals, but keep the order of `take3.2` and `take3.10`."""
    timestamps = [float(match[1]) for file in files if (match := re.fullmatch(r"\D*(\d+\.\d+)\D*", file.stem))]
    if not timestamps or len(set(timestamps)) < len(files) or 1 <= int(min(timestamps)) == int(max(timestamps)):
        return files
    return [files[index] for index in np.argsort(timestamps)]


def _read_video_frames(path: Path, transform: ImageTransform) -> Iterator[np.ndarray]:
    try:
        import av
    except ImportError as error:
        raise KerasregError(f"Reading {path} requires PyAV: pip install 'kerasreg[video]'") from error
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", container_options={"format_whitelist": _VIDEO_FORMATS}) as video,
        ):
            if not video.streams.video:
                raise KerasregError(f"Cannot read the video {path}: it has no video stream.")
            stream, time_span = video.streams.video[0], list[float]()
            for frame in video.decode(stream):
                check_pixel_count(frame.width * frame.height, path)
                time_span = [*time_span[:1], frame.time or 0.0]
                yield _convert_frame(frame, transform)
            duration = max((video.duration or 0) / av.time_base, stream.frames / (stream.average_rate or math.inf))
            if time_span and (decoded_seconds := time_span[-1] - time_span[0]) < 0.9 * duration - 0.5:
                warnings.warn(
                    f"{path} may be truncated: its frames end after {decoded_seconds:.1f} of {float(duration):.1f} s.",
                    stacklevel=2,
                )
    except (av.FFmpegError, OSError) as error:
        raise KerasregError(f"Cannot read the video {path}: {error.strerror or error}") from error


def _convert_frame(frame: "av.VideoFrame", transform: ImageTransform) -> np.ndarray:
    """Resize a frame with FFmpeg, which is much faster than Pillow, and apply its rotation metadata."""
    assert transform.size
    quarter_turns = round(frame.rotation / 90) % 4
    height, width = transform.size[::-1] if quarter_turns % 2 else transform.size
    pixels = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="BILINEAR")
    return transform.transform_image(np.ascontiguousarray(np.rot90(pixels, quarter_turns)))
