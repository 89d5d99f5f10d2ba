"""Filters a Zarr image that is several times larger than the memory of the workers that filter it.

    python examples/filter_zarr.py output/zarr

By default the image is 4 GiB, and two worker processes may use 512 MiB each. Needs the `dask` and `examples` extras.
"""

import argparse
import resource
import sys
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import pyconv.dask
from pyconv import filters

LAPLACE = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], np.float32)
WORKER_COUNT = 2


def make_rings(chunk: NDArray[np.float32], block_info: Any = None) -> NDArray[np.float32]:
    """Concentric rings around the top left corner, which cross the chunk boundaries at every angle."""
    rows, columns = (np.arange(*span, dtype=chunk.dtype) for span in block_info[0]["array-location"])
    return np.floor(np.hypot(rows[:, None], columns) / 100) * 10


def get_peak_memory_bytes() -> int:
    """The peak resident memory of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "output_directory", type=Path, help="the directory in which to create image.zarr and edges.zarr"
    )
    parser.add_argument("--side", type=int, default=32768, help="height and width of the float32 image, in pixels")
    parser.add_argument("--chunk", type=int, default=1024, help="height and width of a chunk, in pixels")
    parser.add_argument("--memory", type=int, default=512, help="each worker's limit, in MiB")
    args = parser.parse_args()
    image_path = args.output_directory / "image.zarr"
    edges_path = args.output_directory / "edges.zarr"
    if image_path.exists() or edges_path.exists():
        parser.error(
            f"{args.output_directory} already contains {image_path.name} or {edges_path.name}; choose another directory"
        )

    cluster = LocalCluster(
        n_workers=WORKER_COUNT,
        threads_per_worker=1,
        memory_limit=args.memory * 2**20,
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster) as client:
        template = da.empty((args.side, args.side), chunks=args.chunk, dtype=np.float32)
        template.map_blocks(make_rings, dtype=np.float32).to_zarr(str(image_path))

        image = da.from_zarr(str(image_path))
        pyconv.dask.correlate(image, LAPLACE).to_zarr(str(edges_path))

        peak_mebibytes = ", ".join(f"{peak / 2**20:.0f}" for peak in client.run(get_peak_memory_bytes).values())
        print(f"Filtered {image.nbytes / 2**20:.0f} MiB in {image.npartitions} chunks into {edges_path}")
        print(f"{WORKER_COUNT} workers, limited to {args.memory} MiB each, peaked at {peak_mebibytes} MiB")

        # Around the corner of four chunks, the result must equal that of the unchunked filter.
        corner = (slice(0, args.chunk + 64),) * 2
        expected = filters.correlate(image[corner].compute(), LAPLACE)
        np.testing.assert_allclose(da.from_zarr(str(edges_path))[corner][:-1, :-1], expected[:-1, :-1], atol=1e-3)
        print("The result is correct across chunk boundaries")


if __name__ == "__main__":
    main()
