"""Computes the logits of a 16-bit model in float32, as vLLM's `head_dtype` does."""

import torch

# The weights are converted a slice at a time, so that no float32 copy of the head stays in memory.
ROWS_PER_SLICE = 16_384


class Float32Head(torch.nn.Module):
    def __init__(self, head: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = head.weight, head.bias

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        slices = self.weight.split(ROWS_PER_SLICE)  # type: ignore[no-untyped-call]
        logits = torch.cat([hidden.float() @ rows.float().T for rows in slices], dim=-1)
        return logits if self.bias is None else logits + self.bias.float()
