"""Our transformer with token merging (arXiv 2210.09461): each block joins its most alike tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vlmuq.encoders.vit import Vit


def merged(x: Tensor, sizes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Joins `count` odd tokens to their most alike even ones, by size. The class token is left."""
    unit = F.normalize(x, dim=2)  # the paper compares attention's keys, which did no better here
    likeness, partner = (unit[:, 1::2] @ unit[:, 2::2].mT).max(2)
    order = likeness.argsort(1, descending=True)
    leaving, place = order[:, :count], torch.arange(x.shape[1]).repeat(len(x), 1)
    place.scatter_(1, 2 * leaving + 1, 2 * partner.gather(1, leaving) + 2)
    stays = place == torch.arange(x.shape[1])
    place = (stays.cumsum(1) - 1).gather(1, place)[..., None]
    kept = x.shape[1] - leaving.shape[1]
    totals = x.new_zeros(len(x), kept, x.shape[2]).scatter_add_(1, place.expand_as(x), x * sizes)
    sizes = sizes.new_zeros(len(x), kept, 1).scatter_add_(1, place, sizes)
    return totals.div_(sizes), sizes


class MergingVit(Vit):
    """Float32 only. Its last states are two: the class token's, and the mean of the patches'."""

    counts: list[int]  # of the tokens that each block takes away

    def states(self, tokens: Tensor) -> Tensor:
        x = self._norm("first_norm", tokens + self._rest["positions"])
        x, sizes = x - x.mean(2, keepdim=True), torch.ones(*x.shape[:2], 1)
        for block, count in zip(self._blocks, self.counts, strict=True):
            qkv = block._read("qkv", x).unflatten(2, (3, self.design.heads, -1))
            q, k, v = qkv.permute(2, 0, 3, 1, 4)
            if block is self._blocks[-1] and self.design.class_token_only:
                q, x, count = q[:, :, :1], x[:, :1], 0
            weights = sizes.log().mT[:, None]  # a joined token draws the attention of all its parts
            mixed = F.scaled_dot_product_attention(q, k, v, weights, scale=1.0)
            x = x + block.floats["out"](mixed.transpose(1, 2).flatten(2))
            if count:
                x, sizes = merged(x, sizes, count)
            x += block.floats["down"](block._read("up", x))
        x = self._norm("last_norm", x)
        if self.design.class_token_only:
            return x
        mean = (x * sizes)[:, 1:].sum(1) / sizes[:, 1:].sum(1)
        return torch.stack([x[:, 0], mean], 1)
