"""Turns a query on a circuit into a dataflow graph of tasks, each an operation on a few slots."""
