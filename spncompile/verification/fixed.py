"""Holds a fixed-point model to its proved bounds, against the reference evaluator on the quantised rows."""

from __future__ import annotations

import numpy as np

from spncompile import reference
from spncompile.arrays import Array, Floats
from spncompile.compiled.fixed_model import FixedModel
from spncompile.fixed.grid import leaves_by_variable
from spncompile.fixed.queries import CLASS_NATS
from spncompile.reference.trials import log_evidence


class FixedComparison:
    """One method per query. Each gives the errors as shares of the bound; a needless flag is an infinite error."""

    def __init__(self, model: FixedModel, x: Array, label: int | None) -> None:
        self.model, self.circuit, self.x, self.label = model, model.circuit, x, label
        self.quantised = np.where(np.isinf(x), x, model.quantised(x))

    def log_likelihood(self) -> Array:
        got, proof = self.model.log_likelihood(self.x), self.model.proof()
        expected = reference.log_likelihood(self.circuit, self.quantised)
        return np.where(got == -np.inf, _faults(expected > proof.floor), abs(got - expected) / proof.error)

    def mpe(self) -> Array:
        """Ties may go either way, so a completion is judged by its score."""
        got, proof, is_missing = self.model.mpe(self.x), self.model.proof("mpe"), np.isnan(self.quantised)
        best = reference.max_product(self.circuit, self.quantised)
        score = reference.max_product(self.circuit, np.where(is_missing, self._exact_modes(got), self.quantised))
        is_gap, is_modelled = np.isnan(got), np.isin(np.arange(self.circuit.variables), self.circuit.scope)
        is_filled, is_left = ((is_gap == gaps).all(axis=1) for gaps in (is_missing & ~is_modelled, is_missing))
        is_kept = ((got == self.x) | is_missing).all(axis=1)
        errors = np.where(is_filled & (best > -np.inf), (best - score) / proof.error, np.inf)
        return np.where(is_left & (best <= proof.floor), 0, errors) + _faults(~is_kept)

    def predict_proba(self) -> Array:
        got, proof = self.model.predict_proba(self.x, self.label), self.model.proof("predict_proba", self.label)
        expected = reference.predict_proba(self.circuit, self.quantised, self.label)
        is_sure = log_evidence(self.circuit, self.quantised, self.label) > proof.floor
        is_negligible = np.maximum(got, expected) <= np.exp(proof.error - CLASS_NATS)
        errors = np.where(is_negligible, 0, abs(np.log(got / expected)) / proof.error)
        return np.where(np.isnan(got), _faults(is_sure), errors)

    def _exact_modes(self, completed: Floats) -> Floats:
        """With each value that is a leaf's mode on the grid replaced by the mode itself."""
        exact = completed.copy()
        for variable, groups in leaves_by_variable(list(self.circuit.leaf_groups())).items():
            modes = np.concatenate([group.family.mode(group.parameters) for group in groups])
            rows = np.zeros((len(modes), self.circuit.variables))
            rows[:, variable] = modes
            by_value = dict(zip(self.model.quantised(rows)[:, variable].tolist(), modes.tolist(), strict=True))
            exact[:, variable] = [by_value.get(value, value) for value in completed[:, variable].tolist()]
        return exact


def _faults(where: Array) -> Floats:
    return np.where(where, np.inf, 0.0)
