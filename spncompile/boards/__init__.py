"""Builds C for microcontrollers, measures it, and runs it on emulated boards. Nothing here knows of circuits."""

from spncompile.boards.board import BOARDS, Board, find_board
from spncompile.boards.footprint import Resources, measure
from spncompile.boards.harness import Call, Row, run, stack_used

__all__ = [
    "BOARDS",
    "Board",
    "Call",
    "Resources",
    "Row",
    "find_board",
    "measure",
    "run",
    "stack_used",
]
