"""Fixed-point logarithms: inference in integers alone, with a proved bound on the error."""
