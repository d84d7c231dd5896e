"""What a model is for: a class, several findings or a mask. Whatever differs between those is asked of its `Task`."""

from collections.abc import Sequence

from demur.schema import TaskName
from demur.tasks.classes import ClassTask
from demur.tasks.findings import FindingsTask
from demur.tasks.mask import MaskTask
from demur.tasks.task import Task

__all__ = ["TASKS", "ClassTask", "FindingsTask", "MaskTask", "Task", "task_for"]

TASKS: dict[TaskName, type[Task]] = {task.name: task for task in (ClassTask, FindingsTask, MaskTask)}


def task_for(name: TaskName, labels: Sequence[str]) -> Task:
    """Enough to judge answers and readings, though not to run a network."""
    return TASKS[name](tuple(labels))
