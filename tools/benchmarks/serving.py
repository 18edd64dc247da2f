"""The service under many clients, beside the same photos read from a folder."""

import http.client
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from benchmarks.inputs import Setup, table
from darknet_py import Detector

CLIENTS = 32
PHOTOS = 24
MOST_IMAGES = 2048  # in one measurement
THRESH = 0.4
FORM_START = b'--boundary\r\nContent-Disposition: form-data; name="image"; filename="image"\r\n\r\n'
FORM_END = b"\r\n--boundary--\r\n"


class Measurement(NamedTuple):
    rate: float  # images a second
    cpu_ms: float  # for each image
    detections: int


def report(setup: Setup) -> None:
    """Print each network's throughput both ways, and the server's memory after each round."""
    photos = sorted(setup.pictures((640, 480), PHOTOS).iterdir())
    rows = [_compare(setup, cfg, photos) for cfg in setup.models]
    header = ["network", "folder", "service", "share", "CPU ms, folder", "CPU ms, service", "one client, ms", "MB"]
    table(f"The service under {CLIENTS} clients: images a second", header, rows)


def _compare(setup: Setup, cfg: Path, photos: list[Path]) -> list[object]:
    detector = Detector(cfg, cfg.with_suffix(".weights"))
    forms = {photo: FORM_START + photo.read_bytes() + FORM_END for photo in photos}

    def from_folder(paths: Sequence[Path]) -> int:
        return sum(len(found) for found in detector.stream(paths, THRESH))

    with _server(cfg) as (server, address):

        def from_clients(paths: Sequence[Path]) -> int:
            shares = [[forms[path] for path in paths[client::CLIENTS]] for client in range(CLIENTS)]
            with ThreadPoolExecutor(CLIENTS) as pool:
                return sum(pool.map(lambda share: _post(address, share), shares))

        paths = list(islice(cycle(photos), 2 * CLIENTS))
        from_folder(paths)
        warm = _measure(from_clients, paths, server)
        count = min(max(len(paths), round(5 * setup.seconds * warm.rate)), MOST_IMAGES)
        paths = list(islice(cycle(photos), count))

        folder_rounds = []
        service_rounds = []
        memory = []
        for _ in range(setup.rounds):
            folder_rounds.append(_measure(from_folder, paths, psutil.Process()))
            service_rounds.append(_measure(from_clients, paths, server))
            memory.append(f"{server.memory_info().rss / 1e6:.0f}")
        alone = _measure(lambda paths: _post(address, [forms[path] for path in paths]), photos, server)

    folder = Measurement(*map(statistics.median, zip(*folder_rounds)))
    service = Measurement(*map(statistics.median, zip(*service_rounds)))
    if abs(service.detections - folder.detections) > 0.01 * folder.detections:
        sys.exit(f"The service found {service.detections} objects, and the folder has {folder.detections}.")
    figures = [f"{figure:.1f}" for figure in (folder.cpu_ms, service.cpu_ms, 1000 / alone.rate)]
    share = f"{service.rate / folder.rate:.0%}"
    return [cfg.stem, f"{folder.rate:.1f}", f"{service.rate:.1f}", share, *figures, ", ".join(memory)]


def _measure(work: Callable[[Sequence[Path]], int], paths: Sequence[Path], process: psutil.Process) -> Measurement:
    cpu_before = sum(process.cpu_times()[:2])
    start = time.perf_counter()
    detections = work(paths)
    seconds = time.perf_counter() - start
    cpu_seconds = sum(process.cpu_times()[:2]) - cpu_before
    return Measurement(len(paths) / seconds, 1000 * cpu_seconds / len(paths), detections)


@contextmanager
def _server(cfg: Path) -> Iterator[tuple[psutil.Process, str]]:
    """`darknet-py serve` on a free loopback port: its process, and its host and port."""
    model = [cfg, cfg.with_suffix(".weights")]
    command = [sys.executable, "-m", "darknet_py", "serve", *model, "--port", 0, "-thresh", THRESH]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            words = process.stdout.readline().split()
            if not words:
                sys.exit("The server did not start.")
            yield psutil.Process(process.pid), urlsplit(words[1]).netloc
        finally:
            process.terminate()


def _post(address: str, forms: Sequence[bytes]) -> int:
    """Send each form on a new connection, as DeepStack's clients do, and count the detections.

    The standard library's client takes the least of the cores, which it shares with the server.
    """
    detections = 0
    for form in forms:
        with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
            headers = {"Content-Type": "multipart/form-data; boundary=boundary"}
            connection.request("POST", "/v1/vision/detection", form, headers)
            detections += len(json.load(connection.getresponse())["predictions"])
    return detections
