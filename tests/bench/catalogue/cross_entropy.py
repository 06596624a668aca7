"""Cross-entropy and its gradient over Llama 3's vocabulary."""

import torch

import tilejit
from catalogue.case import Case, Run, Tensors, Tiling, distance, launching
from options import sizes


class CrossEntropy(Case):
    name = "cross_entropy"
    settings = "shape=4096x128256"
    small = "shape=3x1000"
    tilings = (
        {"blocks": 8, "threads": 256},
        {"blocks": 8, "threads": 512},
        {"blocks": 8, "threads": 128},
        {"blocks": 4, "threads": 512},
    )
    peer_tilings = ({"chunk": 32768, "threads": 1024}, {"chunk": 8192, "threads": 512})
    peer_name = "TileLang, ours"

    def __init__(self, shape: str) -> None:
        rows, self.vocabulary = sizes(shape)
        self.logits = self.normal(rows, self.vocabulary, scale=2)
        self.labels = torch.randint(self.vocabulary, (rows,), dtype=torch.int32, device=self.device)
        self.labels[1::100] = -100
        self.bytes_moved = 2 * self.logits.nbytes

    def reference(self) -> Tensors:
        logits = self.logits.float().requires_grad_()
        losses = torch.nn.functional.cross_entropy(logits, self.labels.long(), reduction="none")
        return [losses.detach(), *torch.autograd.grad(losses.sum(), logits)]

    def error(self, outputs: Tensors, wanted: Tensors) -> float:
        return max(distance(outputs[0], wanted[0]), distance(outputs[1], wanted[1], floor=1 / self.vocabulary))

    def ours(self, tiling: Tiling) -> Run:
        function = tilejit.Function("catalogue_cross_entropy", vocabulary=self.vocabulary, **tiling)
        outputs = [self.empty(len(self.labels), dtype=torch.float32), torch.empty_like(self.logits)]
        return launching(function, [self.logits, self.labels], outputs)

    def peer(self, tiling: Tiling) -> Run:
        from catalogue.peers.cross_entropy import cross_entropy

        kernel = cross_entropy(*self.logits.shape, **tiling)
        return lambda: kernel(self.logits, self.labels)
