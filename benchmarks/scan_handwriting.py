"""How many digits a detector labels in photographs and scans of handwriting, with default options.

    python benchmarks/scan_handwriting.py MODEL DIRECTORY

DIRECTORY holds clones of the GitHub repositories below, as OWNER/NAME. The digits are
model-labelled and have no boxes, so each image's labels are compared as a multiset.
"""

import sys
from collections import Counter
from pathlib import Path

from patchwire.model import load_model
from patchwire.model.scanning import scan

LABELS = {
    "opensourcesblog/tensorflow-mnist": {"img/test_2.png": "01234567890137486952"},
    "bikz05/digit-recognition": {
        "photo_1.jpg": "05221859",
        "photo_2.jpg": "123456879888886666677777",
    },
    "niraj-dudani/mnist-multiple-digits": {
        "data/wild/1.jpeg": "7899777743",
        "data/wild/2.jpeg": "8341032750",
        "data/wild/3.jpeg": "3446785512",
        "data/wild/4.jpeg": "8374787080",
    },
    "sshekhar336/photo-ocr-python": {"photo_1.jpg": "2137"},
    "pavitrakumar78/Python-Custom-Digit-Recognition": {
        "test_image.png": "8125134607789",
        "custom_train_digits.jpg": "1234567890" * 10,
    },
}

if __name__ == "__main__":
    detector = load_model(sys.argv[1])
    for repository, images in LABELS.items():
        for path, expected in images.items():
            detections = scan(detector, Path(sys.argv[2], repository, path))
            matched = Counter(expected) & Counter(detection.label for detection in detections)
            print(
                f"{repository}/{path}: {matched.total()} of {len(expected)} digits, "
                f"{len(detections)} boxes"
            )
