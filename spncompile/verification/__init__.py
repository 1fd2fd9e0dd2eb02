"""Holds built code against the reference evaluator."""

from spncompile.verification.checks import Report, check, verify

__all__ = ["Report", "check", "verify"]
