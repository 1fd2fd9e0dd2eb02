"""Trains a HyperSPN, or the same circuit with its weights stored and decayed, through the PyTorch layer."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, ranges
from spncompile.circuit import Circuit, Product, as_circuit
from spncompile.errors import InputError
from spncompile.frameworks.torch import CircuitLayer, NetworkModule, array, parameter, torch
from spncompile.hyper import HyperSPN, Regions
from spncompile.hyper.regions import check_size
from spncompile.learn.descent import fit
from spncompile.learn.stopping import Score, Split, generator
from spncompile.learn.table import BINARY, Table, Types
from spncompile.learn.units import table_for
from spncompile.leaves import Bernoulli
from spncompile.network import Network
from spncompile.rows import as_rows, whole_number, within

EMBEDDING, FIRST_HIDDEN = 5, 20
BATCH, RATES = 256, (0.01, 0.002)


class Pace(NamedTuple):
    spread: float  # of the first embeddings, or stored logits
    gain: float  # of the decoder's first output weights
    boost: float  # of the rate of the embeddings
    least_steps: int  # of an epoch


# From a narrow start a region's units take thousands of steps to part. A wide one can overfit, or settle badly.
NARROW, WIDE, CAUTIOUS = Pace(0.5, 1, 2, 50), Pace(1.75, 10, 5, 50), Pace(0.5, 1, 1, 20)
AMPLE_ROWS_PER_REPLICA, RACE_STEPS = 100, 300


def hyperspn(
    data: Any,
    *,
    types: Types = None,
    replicas: int = 50,
    units: int = 5,
    hidden: int = 20,
    weight_decay: float | None = None,
    epochs: int = 30,
    patience: int = 3,
    held_out: float = 0.1,
    validation: Any = None,
    seed: int = 0,
    threads: int | None = None,
) -> Circuit:
    """A density over binary columns, whose `compact` is its `HyperSPN`. `hidden` is the decoder's second width.

    With a `weight_decay` it is the baseline instead, which stores every logit and has no compact form. Training stops
    early on the rows of `validation`, or else on a share of the data that is `held_out`.
    """
    table, rng = table_for(data, types, None), generator(seed)
    if other := next((column for column in table.columns if column.type != BINARY), None):
        name = other.position if other.name is None else other.name
        raise InputError(f"a HyperSPN is for binary columns, but column {name!r} is of type {other.type}")
    replicas, units = whole_number("replicas", replicas, least=1), whole_number("units", units, least=2)
    hidden, decay = whole_number("hidden", hidden, least=1), within("the weight decay", weight_decay or 0, 0, 1e6)
    check_size(replicas, count := len(table.columns), units)
    named = table.named(as_circuit(Product([Bernoulli(0.5, at) for at in range(count)])))
    x, split = _rows(table, named, held_out, validation, rng)
    regions = Regions(rng.permuted(np.tile(np.arange(count), (replicas, 1)), axis=1), units)
    pace = NARROW if len(split.learning) >= AMPLE_ROWS_PER_REPLICA * replicas else CAUTIOUS
    model = Sectors(regions, hidden if weight_decay is None else None, rng, threads, pace)

    def train(pace: Pace, rates: Sequence[float], epochs: int) -> Score:
        return fit(
            model,
            lambda at: model.layer.total(x[at], *model()),
            lambda at: model.layer(x[at], *model()),
            split,
            rng,
            batch=BATCH,
            rates=rates,
            epochs=epochs,
            patience=patience,
            title="HyperSPN",
            decay=decay,
            least_steps=pace.least_steps,
            boosts={"table": pace.boost},
        )

    def race(pace: Pace) -> tuple[Score, Pace, dict[str, torch.Tensor]]:
        model.start(pace, rng)
        return train(pace._replace(least_steps=RACE_STEPS), RATES[:1], 1), pace, deepcopy(model.state_dict())

    if whole_number("epochs", epochs) and model.decoder and pace is NARROW:
        _, pace, state = max(map(race, (NARROW, WIDE)), key=lambda entrant: entrant[0])
        model.load_state_dict(state)
    train(pace, RATES, epochs)
    return model.circuit(named)


def _rows(
    table: Table, named: Circuit, held_out: float, validation: Any, rng: np.random.Generator
) -> tuple[Array, Split]:
    if validation is None:
        return table.x, Split.of(len(table), held_out, rng)
    judged = as_rows(named, validation, "validation")[0][:, named.scope]
    if not len(judged) or not (np.isin(judged, (0, 1)) | (judged != judged)).all():
        raise InputError("validation needs at least one row, and its values must be 0, 1 or missing")
    return np.vstack([table.x, judged]), Split(*np.split(np.arange(len(table) + len(judged)), [len(table)]))


def _decoder(hidden: int, units: int, gain: float, rng: np.random.Generator) -> NetworkModule:
    *first, last = Network.random([EMBEDDING, FIRST_HIDDEN, hidden, units**2], rng).layers
    return NetworkModule(Network.of([*first, (gain * last.weights, last.biases)]))


class Sectors(torch.nn.Module):
    """A circuit over regions, whose logits are stored as `table` or, with a decoder, come from its embeddings."""

    def __init__(
        self, regions: Regions, hidden: int | None, rng: np.random.Generator, threads: int | None, pace: Pace = WIDE
    ) -> None:
        super().__init__()
        self.regions, self.hidden = regions, hidden
        self.start(pace, rng)
        uniform = regions.circuit(np.zeros((*regions.slots, regions.units, regions.units)), np.zeros(len(self.mixture)))
        self.layer = CircuitLayer(uniform, threads)
        self.layer.logits = self.layer.leaves = None  # every call brings them
        core, nodes = self.layer.core, np.concatenate([uniform.leaves, uniform.sums])
        counts, sources = uniform.parameter_count[nodes], np.empty(len(core.initial), np.int64)
        sources[ranges(core.positions(nodes), counts)] = ranges(np.concatenate(regions.sources()), counts)
        self._sources = torch.from_numpy(sources)

    def start(self, pace: Pace, rng: np.random.Generator) -> None:
        """Draws all parameters afresh."""
        slots, units, hidden = self.regions.slots, self.regions.units, self.hidden
        self.decoder = _decoder(hidden, units, pace.gain, rng) if hidden else None
        self.table = parameter(rng.uniform(-pace.spread, pace.spread, (*slots, EMBEDDING if hidden else units**2)))
        self.mixture = parameter(rng.random(slots[0]))

    def forward(self) -> tuple[torch.Tensor, ...]:
        """The layer's logits and leaves."""
        sectors = self.decoder(self.table.flatten(0, 1)) if self.decoder else self.table
        free = torch.cat([sectors.flatten(), self.mixture]).index_select(0, self._sources)
        return free.tensor_split([self.layer.core.logit_count])

    def circuit(self, named: Circuit) -> Circuit:
        """Over the columns of the other."""
        regions = Regions(named.scope[self.regions.orders], self.regions.units)
        table, mixture = (array(tensor).astype(float) for tensor in (self.table, self.mixture))
        columns: dict[str, Any] = {name: getattr(named, name) for name in ("variables", "features", "category_names")}
        if self.decoder:
            return HyperSPN(regions, table, self.decoder.network, mixture).circuit(**columns)
        return regions.circuit(table.reshape(*regions.slots, regions.units, -1), mixture, **columns)
