"""Runs a model over a large array on a Dask cluster.

    python examples/batch.py examples/digits/model.onnx rows.npy outputs.npy [--scheduler ADDRESS]

The rows go to the model's only input. With no scheduler it starts a local cluster, which listens only on loopback.
"""

import argparse
from pathlib import Path

import numpy as np
import tenon
from distributed import Client, LocalCluster

ROWS_PER_TASK = 1024


def predict(rows: np.ndarray, session: tenon.InferenceSession) -> np.ndarray:
    return session.run(None, {session.get_inputs()[0].name: rows})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "rows", "outputs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scheduler")
    arguments = parser.parse_args()

    # A session made from bytes carries the model with it, so the workers need no shared folder.
    session = tenon.InferenceSession(arguments.model.read_bytes(), threads=1)
    rows = np.load(arguments.rows, mmap_mode="r")
    batches = [rows[start : start + ROWS_PER_TASK] for start in range(0, max(len(rows), 1), ROWS_PER_TASK)]
    with Client(arguments.scheduler or LocalCluster(host="127.0.0.1", dashboard_address=None)) as client:
        # Each worker then compiles it once, and not once for each task.
        [shared] = client.scatter([session], broadcast=True, hash=False)
        outputs = client.gather(client.map(predict, client.scatter(batches, hash=False), session=shared))
    np.save(arguments.outputs, np.concatenate(outputs))


if __name__ == "__main__":
    main()
