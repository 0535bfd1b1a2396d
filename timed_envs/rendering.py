"""Text as an image, for the `rgb_array` render mode."""

import textwrap

import numpy as np
from numpy.typing import NDArray

from timed_envs.extras import require_extra

_IMAGE_SIZE, _LINE_LENGTH, _LINE_COUNT = (640, 480), 85, 26


def draw_text(text: str) -> NDArray[np.uint8]:
    """Return an image of the last lines of `text`. Its size is fixed, as a video needs."""
    with require_extra("sb3"):
        from PIL import Image, ImageDraw

    tail = text[-_LINE_LENGTH * _LINE_COUNT :].encode("ascii", "replace").decode()
    lines = [part for line in tail.splitlines() for part in textwrap.wrap(line, _LINE_LENGTH)]
    image = Image.new("RGB", _IMAGE_SIZE, "white")
    ImageDraw.Draw(image).text((8, 8), "\n".join(lines[-_LINE_COUNT:]), "black", font_size=14)
    return np.array(image)
