"""The transform of the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from blr_dask.arrays.block import Block, Flags

TransformName = Literal["log", "log1p"]

_DOMAINS = {
    "log": (
        "`transform: log` needs a target above 0. Use `log1p` if it can be 0, or leave such rows out with `where`"
    ),
    "log1p": "`transform: log1p` needs a target above -1. Leave such rows out with `where`, or use no transform",
}


@dataclass(frozen=True)
class Transform:
    """The model is of log(t + `offset`) for each of the `targets`."""

    name: TransformName
    targets: tuple[str, ...]

    @property
    def offset(self) -> float:
        return 1.0 if self.name == "log1p" else 0.0

    def faults(self, block: Block) -> Iterator[tuple[str, Flags, str]]:
        """Each target, its rows outside the domain, and the remedy."""
        for target in self.targets:
            yield target, block.numbers[target] <= -self.offset, _DOMAINS[self.name]

    def applied(self, block: Block) -> Block:
        """The block with its targets transformed, and as they were under the names that `original` gives."""
        function = np.log1p if self.name == "log1p" else np.log
        with np.errstate(divide="ignore", invalid="ignore"):  # where the pipeline tolerates any target
            transformed = {target: function(block.numbers[target]) for target in self.targets}
        originals = {self.original(target): block.numbers[target] for target in self.targets}
        return replace(block, numbers={**block.numbers, **transformed, **originals})

    def original(self, target: str) -> str:
        """The name of the column that keeps a target's own values."""
        return f"{target} before {self.name}"
