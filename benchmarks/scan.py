"""GPU time of examples/scan.py on 2**27 int32, with the clearing of its flags, beside torch.cumsum.

Needs a GPU and PyTorch. Exits with 1 if the target is missed.
"""

import runpy
import sys
from pathlib import Path

import torch
from gpu_time import milliseconds

SIZE, TARGET = 2**27, 1.1


def main():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "scan.py"))
    torch.manual_seed(0)
    x = torch.randint(-100, 100, (SIZE,), dtype=torch.int32, device="cuda")
    out, expected = torch.empty_like(x), torch.empty_like(x)
    scratch = example["make_scratch"](SIZE)
    ours, theirs = milliseconds(
        lambda: example["cumsum"](x, out, *scratch),
        lambda: torch.cumsum(x, 0, dtype=torch.int32, out=expected),
    )
    assert torch.equal(out, expected), "the sums differ"
    print(f"{torch.cuda.get_device_name()}\n{'':14}{'ms':>8}{'GB/s':>8}")
    for name, time in ("ours", ours), ("torch.cumsum", theirs):
        print(f"{name:14}{time:8.3f}{2 * x.nbytes / time / 1e6:8.0f}")
    print(f"ratio {ours / theirs:.3f}, target {TARGET}")
    return ours > TARGET * theirs


if __name__ == "__main__":
    sys.exit(main())
