"""Online Bayesian moment matching: a belief about a Gaussian circuit's parameters, and the kernel that updates it."""
