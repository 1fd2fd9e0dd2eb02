"""The layered schedule: levels of independent steps, which a team of workers shares out and then waits for."""

from collections import defaultdict
from itertools import groupby

from spncompile.kernel import Buffer
from spncompile.lowering.dataflow import Dataflow, Task

Step = list[int]  # tasks of one kernel, for one worker
Level = list[Step]

LONE_BYTES = 640  # per row. With more, too few lone workers fit on a chip to hide each other's latency
LONE_WORK = 20_000  # with more, a small batch waits too long for a lone worker
CHIP_BYTES = 2048  # per row. A workspace beyond this lies in device memory, where its size matters less
CHIP_WINDOW, MEMORY_WINDOW = 128, 1024  # slots
STEP_WORK = 96  # enough to pay for finding and dispatching a step


def bytes_per_row(workspace: dict[Buffer, int]) -> int:
    return sum(count * buffer.type.bits // 8 for buffer, count in workspace.items())


def suits_one_worker(flow: Dataflow, order: list[int], workspace: dict[Buffer, int]) -> bool:
    rooms = [room for number in order if (room := (task := flow.tasks[number]).op.scratch(task.arity))]
    scratch = max((count * type.bits // 8 for type, count in rooms), default=0)
    is_compact = bytes_per_row(workspace) + scratch <= LONE_BYTES
    return is_compact and sum(_work(flow.tasks[number]) for number in order) <= LONE_WORK


def layered(
    flow: Dataflow, order: list[int], needs: list[list[int]], kernel_of: list[int], row_bytes: int
) -> list[Level]:
    """`order` is depth first, and needs a workspace of `row_bytes`.

    Running every task as early as possible would keep all the leaves alive. So none may overtake the tasks that are
    more than a window of slots before it in that order.
    """
    window = CHIP_WINDOW if row_bytes <= CHIP_BYTES else max(MEMORY_WINDOW, row_bytes // 4)
    window = max(window, 3 * max(len(flow.tasks[number].outputs) for number in order))
    level_of = [0] * len(needs)
    members: dict[int, list[int]] = defaultdict(list)
    floor = oldest = written = 0
    for number in order:
        while written > window:
            floor = max(floor, level_of[order[oldest]])
            written -= len(flow.tasks[order[oldest]].outputs)
            oldest += 1
        written += len(flow.tasks[number].outputs)
        level_of[number] = max([floor, *(level_of[earlier] + 1 for earlier in needs[number])])
        members[level_of[number]].append(number)
    return [_steps(flow, members[level], kernel_of) for level in sorted(members)]


def _steps(flow: Dataflow, tasks: list[int], kernel_of: list[int]) -> Level:
    """The longest come first, so that dealing them out in turn is fair."""
    work = {number: _work(flow.tasks[number]) for number in tasks}
    enough = min(STEP_WORK, sum(work.values()) / flow.setting.machine.team)
    steps: Level = []
    for _, alike in groupby(sorted(tasks, key=kernel_of.__getitem__), kernel_of.__getitem__):
        so_far = enough
        for number in alike:
            if so_far >= enough:
                steps.append([])
                so_far = 0
            steps[-1].append(number)
            so_far += work[number]
    return sorted(steps, key=lambda step: -sum(map(work.__getitem__, step)))


def _work(task: Task) -> int:
    """Roughly, in accesses to slots. Four multiply-adds from registers take as long as one."""
    return 2 + len(task.outputs) + len(task.inputs) + task.arity * task.op.accumulators // 4
