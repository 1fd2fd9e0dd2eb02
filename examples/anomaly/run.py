"""An anomaly detector on an emulated Cortex-M0. It learns 30 measurements of benign cells, and flags the others."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.mixture import GaussianMixture

import spncompile as spn
from spncompile import boards

BOARD, MAX_ERROR = "cortex-m0", 0.05

cells = load_breast_cancer()
normal, anomalous = cells.data[cells.target == 1], cells.data[cells.target == 0]
train, test = normal[::2], normal[1::2]
circuit = spn.convert(GaussianMixture(3, covariance_type="diag", random_state=0).fit(train))
model = spn.compile(circuit, max_error=MAX_ERROR)


def without(rows: np.ndarray, sensors: list[int]) -> np.ndarray:
    return np.where(np.isin(range(rows.shape[1]), sensors), np.nan, rows)


def in_units(nats: float) -> str:
    return str(round(nats / model.proof().format.unit))


scores = model.log_likelihood(train)
shifts = [np.mean(model.log_likelihood(without(train, [sensor])) - scores) for sensor in range(circuit.variables)]
levels = f"#define ALARM_LEVEL {in_units(np.quantile(scores, 0.02))}\n"
levels += f"#define WITHOUT_SENSOR {{{', '.join(map(in_units, shifts))}}}\n"
with tempfile.TemporaryDirectory() as folder:
    exported = spn.export(circuit, folder, name="normal", max_error=MAX_ERROR, board=BOARD)
    files = {path.name: path.read_text() for path in [*exported, *Path(__file__).parent.glob("detector.*")]}
print(exported.report)

row, alarm = boards.Row(np.int32, circuit.variables), boards.Row(np.int32, 1)
call = boards.Call("detector.h", "is_anomalous", "normal_workspace", [row], alarm, returns=True)
for dead in [], [23], list(range(0, 30, 3)):
    readings = model.integers(without(np.vstack([test, anomalous]), dead))
    alarms, counts = boards.run(BOARD, files | {"alarm_levels.h": levels}, "detector.c", call, [readings], "size")
    false, caught = alarms[: len(test)].sum(), alarms[len(test) :].sum()
    print(f"{len(dead)} dead sensors, at most {counts.max():,} instructions:", end=" ")
    print(f"caught {caught} of {len(anomalous)} anomalies, with {false} false alarms in {len(test)}")
