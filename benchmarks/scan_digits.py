"""How many test digits a detector finds and labels in 320×240 frames, with default options.

    python benchmarks/scan_digits.py MODEL DATA [FRAMES]

Each frame has up to 8 digits at 1 to 3 times their size. A detection is correct if it has a
digit's label and an IoU of at least 0.5 with its box; every other detection is a false alarm.
"""

import sys
import time

import numpy as np
from PIL import Image
from scipy import ndimage

from patchwire.model import load_data, load_model
from patchwire.model.scanning import scan
from patchwire.model.scanning.boxes import Detections, compute_intersection
from patchwire.model.scanning.matching import match_detections
from patchwire.model.scanning.synthesis import AnnotatedFrame

WIDTH, HEIGHT, DIGITS_PER_FRAME = 320, 240, 8


def paste_digits(images, labels, rng):
    """Return a frame of digits on black, whose boxes do not overlap."""
    frame, boxes = Image.new("L", (WIDTH, HEIGHT)), np.empty((0, 4))
    for image in images:
        side = round(len(image) * rng.uniform(1, 3))
        for _ in range(200):
            box = np.array([*rng.integers([WIDTH - side + 1, HEIGHT - side + 1]), side, side])
            if not compute_intersection(boxes, box).any():
                digit = Image.fromarray(image[..., 0]).resize(
                    (side, side), Image.Resampling.BILINEAR
                )
                frame.paste(digit, tuple(box[:2].tolist()))
                boxes = np.vstack([boxes, box])
                break
        else:
            break
    return AnnotatedFrame(np.asarray(frame), boxes, labels[: len(boxes)])


def render_on_black(annotated, images, rng):
    return annotated.frame


def render_with_noise(annotated, images, rng):
    return (30 + 0.8 * annotated.frame + rng.normal(0, 10, annotated.frame.shape)).clip(0, 255)


def render_with_clutter(annotated, images, rng):
    """Add 100 squares of 8×8 pixels from other digits, which may overlap the frame's digits."""
    frame = annotated.frame.copy()
    for index, top, left, y, x in rng.integers(
        [len(images), 21, 21, HEIGHT - 7, WIDTH - 7], size=(100, 5)
    ):
        region = frame[y : y + 8, x : x + 8]
        np.maximum(region, images[index, top : top + 8, left : left + 8, 0], out=region)
    return frame


def render_on_paper(annotated, images, rng):
    """Dark ink in uneven light."""
    light = ndimage.zoom(rng.uniform(130, 240, (3, 4)), 80, order=1)
    return (light * (1 - 0.7 * annotated.frame / 255) + rng.normal(0, 3, light.shape)).clip(0, 255)


RENDERERS = render_on_black, render_with_noise, render_with_clutter, render_on_paper


def measure_detector(model, images, labels, frames):
    for render in RENDERERS:
        frame_limit = frames if render is render_on_black else -(-frames // 5)
        rng, digit_count, correct_count, false_alarm_count, seconds = (
            np.random.default_rng(0),
            0,
            0,
            0,
            0.0,
        )
        for start in range(0, min(frame_limit * DIGITS_PER_FRAME, len(images)), DIGITS_PER_FRAME):
            annotated = paste_digits(
                images[start:][:DIGITS_PER_FRAME], labels[start:][:DIGITS_PER_FRAME], rng
            )
            frame = render(annotated, images, rng).astype(np.uint8)
            seconds -= time.process_time()
            detections = scan(model, frame)
            seconds += time.process_time()
            boxes = np.array([detection.box for detection in detections]).reshape(-1, 4)
            classes = np.array([model.classes.index(detection.label) for detection in detections])
            matches = match_detections(
                Detections(boxes, classes, np.zeros(len(detections))), annotated
            )
            digit_count += len(annotated.labels)
            correct_count, false_alarm_count = (
                correct_count + (matches >= 0).sum(),
                false_alarm_count + (matches < 0).sum(),
            )
        count = start // DIGITS_PER_FRAME + 1
        print(
            f"{render.__name__:19} {correct_count / digit_count:.2%} of {digit_count:,} digits, "
            f"{false_alarm_count / count:.3f} false alarms and "
            f"{1000 * seconds / count:.0f} CPU ms per frame"
        )


if __name__ == "__main__":
    detector = load_model(sys.argv[1])
    test = load_data(sys.argv[2]).scoring(detector)
    measure_detector(detector, test.images, test.labels, int(sys.argv[3]) if sys.argv[3:] else 1250)
