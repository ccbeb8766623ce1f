"""JPEGs as a camera or a network may change them."""

import numpy as np

from support.pictures import saved

END = b"\xff\xd9"
SCAN = b"\xff\xda"
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
WHOLE = {
    "baseline": saved(NOISE, "JPEG", quality=95),
    "restarts": saved(NOISE, "JPEG", quality=95, restart_marker_rows=4),
    "progressive": saved(NOISE, "JPEG", quality=95, progressive=True),
}


def before(marker: bytes, file: bytes, extra: bytes) -> bytes:
    """With `extra` before the last of these markers."""
    at = file.rindex(marker)
    return file[:at] + extra + file[at:]


def padded(file: bytes) -> list[bytes]:
    paddings = [bytes(1), bytes(63), b"\xff" * 500, bytes(20) + b"\xff" * 20]
    return [*(before(END, file, padding) for padding in paddings), file + b"after the end" * 100]


BASELINE = WHOLE["baseline"]
WITH_LEFTOVER = {
    "a zeroed tail": BASELINE[:1500] + bytes(len(BASELINE) - 1502) + END,
    "a zeroed hole": BASELINE[:1000] + bytes(1500) + BASELINE[2500:],
    "a repeated packet": BASELINE[:2000] + BASELINE[1500:],
    "before a restart": before(b"\xff\xd0", WHOLE["restarts"], b"leftover" * 4),
    "between scans": before(b"\xff\xc4", WHOLE["progressive"], b"leftover" * 4),
    "after the last scan": before(END, WHOLE["progressive"], b"leftover" * 4),
}
WITHOUT_LAST_SCAN = WHOLE["progressive"].rpartition(SCAN)[0] + END
