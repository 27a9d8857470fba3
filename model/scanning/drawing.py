"""Drawing detections' boxes and labels on an image."""

import colorsys
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from .detection import Detection

_REFERENCE_SIDE = 640  # lines and text scale with larger images
_MAX_LABEL_LENGTH = 40
_HUE_STEP = 0.382  # the golden angle, which separates the hues of consecutive classes


def draw_detections(
    image: Image.Image, detections: Sequence[Detection], classes: Sequence[str], zoom: int = 1
) -> Image.Image:
    output = image.convert("RGB").resize(
        (image.width * zoom, image.height * zoom), Image.Resampling.NEAREST
    )
    canvas, line_width = ImageDraw.Draw(output), max(round(max(output.size) / _REFERENCE_SIDE), 1)
    font = ImageFont.load_default(11 * line_width)
    for detection in reversed(detections):  # the best is drawn last
        hue = classes.index(detection.label) * _HUE_STEP % 1
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.65, 1))
        x, y, width, height = (zoom * value for value in detection.box)
        canvas.rectangle((x, y, x + width - 1, y + height - 1), outline=colour, width=line_width)
        text = " ".join(detection.label.split())[:_MAX_LABEL_LENGTH]
        text_width, text_height = (
            round(canvas.textlength(text, font)) + 4 * line_width,
            13 * line_width,
        )
        x, y = max(min(x, output.width - text_width), 0), max(y - text_height, 0)
        canvas.rectangle((x, y, x + text_width, y + text_height), fill=colour)
        canvas.text((x + 2 * line_width, y), text, fill="black", font=font)
    return output
