#!/usr/bin/env python3
"""Prints the first GPU's cuBLAS SGEMM rate in TFLOP/s: the ceiling that prefill is held to.

Needs PyTorch with CUDA. Tensor cores are off, since a K80 has none.
"""

import statistics
import sys

import torch

SIZE = 8192
RUNS = 9


def product_seconds(left: torch.Tensor, right: torch.Tensor) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    start.record()
    torch.mm(left, right)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    torch.set_float32_matmul_precision("highest")
    left, right = torch.randn(2, SIZE, SIZE, device="cuda")
    seconds = statistics.median(product_seconds(left, right) for _ in range(RUNS))
    print(f"{torch.cuda.get_device_name()}: SGEMM at {2 * SIZE**3 / seconds / 1e12:.1f} TFLOP/s")


if __name__ == "__main__":
    main()
