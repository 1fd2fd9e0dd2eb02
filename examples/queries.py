"""Asks the wine classifier about a bottle of which only three measurements are known."""

from pathlib import Path

import numpy as np

import spncompile as spn

ALCOHOL, MAGNESIUM, HUE, PROLINE, CULTIVAR = 0, 4, 10, 12, 13

model = spn.compile(spn.load(Path(__file__).with_name("wine.json")))
bottle = np.full(14, np.nan)
bottle[[ALCOHOL, MAGNESIUM, HUE]] = 13.2, 100, 1.05

print("log density:", model.log_likelihood(bottle))
print("of its hue, given the rest:", model.log_conditional(bottle, given=[ALCOHOL, MAGNESIUM]))
print("cultivar probabilities:", model.predict_proba(bottle, label=CULTIVAR))
print("most probable cultivar and proline:", model.mpe(bottle)[[CULTIVAR, PROLINE]])
mean, variance = model.moments(bottle)
print(f"proline: {mean[PROLINE]:.0f} +- {np.sqrt(variance[PROLINE]):.0f}")
print("three draws of it:", model.sample(3, evidence=bottle, seed=0)[:, PROLINE])

lower, upper = np.full((2, 14), np.nan)
lower[ALCOHOL] = 14
print("share of wines with 14% alcohol or more:", np.exp(model.log_probability(lower, upper)))
