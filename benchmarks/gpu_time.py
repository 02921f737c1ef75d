"""Timing by CUDA events, for the other benchmarks."""

import statistics


def milliseconds(*actions, before=None, repeats=15):
    """The median time of each action. They take turns, so drift falls on all alike.

    `before`, by default the action itself, keeps the GPU busy while the timed launch is queued.
    """
    import torch  # Late, since processes that time their own start import this module.

    samples = [[] for _ in actions]
    for _ in range(repeats + 2):
        for action, times in zip(actions, samples, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            (before or action)()
            start.record()
            action()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end))
    return [statistics.median(times[2:]) for times in samples]
