"""The row of `tensorfs serve` with many readers."""

import http.client
import queue
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np

from bench import memory, results
from bench.race import race
from bench.subjects import LLAMA
from bench.timing import Arrays, Sample, timed
from harness import same
from harness.serve import Server, served


def serve_readers() -> None:
    """16 readers at once take every tensor from tensorfs serve, over TCP"""

    def contender(readers: int) -> Sample:
        with served(LLAMA.file) as server:
            sample, sizes = memory.sample(server.pid, lambda: timed(lambda: _read_all(server, readers)))
        results.limit("peak RssAnon", max(sizes), 256, "MiB")
        return sample

    race({"tensorfs": lambda: contender(16), "one reader": lambda: contender(1)}, LLAMA.digests, {"one reader": 1.0})


def _read_all(server: Server, readers: int) -> Arrays:
    arrays = {name: np.empty(len(span), np.uint8) for name, span in LLAMA.spans.items()}
    pending: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    for item in (*arrays, *[None] * readers):
        pending.put(item)
    url = urlsplit(server.url)

    def read(_: int) -> None:
        connection = http.client.HTTPConnection(url.netloc)
        for name in iter(pending.get, None):
            connection.request("GET", f"{url.path}{name}.bin")
            same(f"the length of {name}", connection.getresponse().readinto(arrays[name].data), arrays[name].size)
        connection.close()

    with ThreadPoolExecutor(readers) as pool:
        list(pool.map(read, range(readers)))
    return arrays


JOBS = (serve_readers,)
