"""What a run shows: a bar on a terminal or Darknet's log lines elsewhere, a CSV, a chart and its first batch."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch
from tqdm import tqdm

from darknet_py._utils.files import discard_output, explained, write_text
from darknet_py.boxes import to_xyxy
from darknet_py.dialect import PJREDDIE
from darknet_py.errors import DarknetError
from darknet_py.images.drawing import class_colour, draw_boxes
from darknet_py.images.io import write_image
from darknet_py.notices import notice
from darknet_py.training.backup import Backup
from darknet_py.training.data.loader import MiniBatch
from darknet_py.training.history import History, Step

CHART_SECONDS = 60


class Progress:
    def __init__(self, backup: Backup, history: History, verbose: bool) -> None:
        self.backup, self.network, self.history, self.verbose = backup, backup.network, history, verbose
        self.score_name = "mAP" if self.network.box_heads else "top-1 accuracy"
        self.score, self.charted = "", time.monotonic()
        self.unheard = False  # whoever read the log has gone
        self.failed: set[Path] = set()
        self._write_log()
        total, start = self.network.options.max_batches, self.network.context.iteration
        self.bar = tqdm(
            total=total or None, initial=start, disable=not (verbose and sys.stdout.isatty()), file=sys.stdout
        )

    def say(self, text: str) -> None:
        try:
            if self.verbose and not self.unheard:
                tqdm.write(text, sys.stdout)
                sys.stdout.flush()
        except OSError as error:
            self.unheard = True
            discard_output(sys.stdout)
            if not isinstance(error, BrokenPipeError):
                notice(f"The log lines cannot be written: {error.strerror}.")

    def show(self, step: Step, head_lines: Sequence[str], report: str) -> None:
        if self.backup.log not in self.failed:
            with self._writing(self.backup.log), self.backup.log.open("a") as file:
                file.write(step.csv)
        if self.bar.disable:
            self.say("\n".join(filter(None, [*head_lines, self._line(step), report])))
        if not math.isnan(step.score):
            self.score = f", {self.score_name} {step.score:.1%}"
        self.bar.set_postfix_str(f"loss {step.average:.4g}, rate {step.rate:.2g}{self.score}", refresh=False)
        self.bar.update()
        if time.monotonic() > self.charted + CHART_SECONDS:
            self._chart()

    def _line(self, step: Step) -> str:
        values = step._asdict()
        if not self.network.box_heads:  # one format in both Darknets
            values["iteration"] = f"{step.iteration}, {step.images / self.backup.images:.3f}"
            return PJREDDIE.progress_line.format(**values)
        recent = [self.history[-back].seconds for back in range(1, min(len(self.history), 20) + 1)]
        left = (self.network.options.max_batches - step.iteration) * sum(recent) / len(recent) / 3600
        return self.network.dialect.progress_line.format(**values, hours_left=left)

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        """A report that cannot be written, as when a spreadsheet holds it open, must not cost the run."""
        try:
            with explained(path, "write it"):
                yield
            self.failed.discard(path)
        except DarknetError as error:
            if path not in self.failed:
                notice(f"{error} Training goes on.")
            self.failed.add(path)

    def _write_log(self) -> None:
        with self._writing(self.backup.log):
            write_text(self.backup.log, self.history.csv)

    def _chart(self) -> None:
        if self.backup.log in self.failed:
            self._write_log()
        with self._writing(self.backup.chart):
            self.history.chart(self.backup.chart, self.backup.base, self.score_name, self.network.options.max_batches)
        self.charted = time.monotonic()

    def close(self) -> None:
        self.bar.close()
        if len(self.history):
            self._chart()

    def save_batch(self, batches: Sequence[MiniBatch], names: Sequence[str]) -> None:
        """Up to 16 images as the network gets them, with their truths."""
        tiles = []
        for sample in [sample for batch in batches for sample in batch.split(1)][:16]:
            rgb = sample.images(torch.device("cpu"))[0].expand(3, -1, -1).mul(255).round().byte()
            zoom = 320 / max(rgb.shape[1:])
            image = cv2.resize(rgb.flip(0).permute(1, 2, 0).contiguous().numpy(), None, fx=zoom, fy=zoom)
            classes, boxes = sample.truths[:, 1].int().tolist(), sample.truths[:, 2:6].numpy()
            xyxy = np.where(boxes[:, 2:3] > 0, to_xyxy(boxes), (0, 0, 1, 1)) * (image.shape[1::-1] * 2)
            # In a crowd, one caption for each class is enough.
            captions = [
                "" if label in classes[:row] else names[label] if label < len(names) else str(label)
                for row, label in enumerate(classes)
            ]
            tile = draw_boxes(image, xyxy, list(map(class_colour, classes)), captions)
            tiles.append(cv2.copyMakeBorder(tile, 2, 2, 2, 2, cv2.BORDER_CONSTANT, value=(255, 255, 255)))
        columns = math.ceil(math.sqrt(len(tiles)))
        tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % columns)
        rows = [np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)]
        with self._writing(self.backup.batch):
            write_image(self.backup.batch, np.vstack(rows))
