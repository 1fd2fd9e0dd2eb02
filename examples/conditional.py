"""Predicts a bicycle stand's day from the weather, with a conditional circuit. Needs PyTorch to learn."""

import numpy as np

import spncompile as spn

rng = np.random.default_rng(0)
warmth, sky = rng.uniform(0, 30, 3000), rng.choice(["clear", "rain"], 3000)
fair = rng.random(3000) < 0.3  # a fair is in town. That is not recorded, and it moves both columns to predict
table = {
    "warmth": warmth,
    "sky": sky,
    "rentals": rng.poisson(np.exp(1 + warmth / 15 - (sky == "rain") + fair)),
    "minutes": rng.normal(10 + warmth / 2 + 20 * fair, 2),
}

circuit = spn.learn.conditional(table, given=["warmth", "sky"], structure="learnt")
model = spn.compile(circuit)
print(circuit)
for minutes in None, 20, 40:
    means = model.expectation({"warmth": 20, "sky": "clear", "rentals": None, "minutes": minutes})
    print(f"expected rentals on a clear day of 20 degrees, with rides of {minutes or 'any'} minutes: {means[2]:.1f}")
