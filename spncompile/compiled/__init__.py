"""What Python calls: models and kernels that check their arguments, and feed rows to built code."""
