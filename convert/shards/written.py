"""What the receipts of all shards add up to."""

from dataclasses import dataclass

import numpy as np

from convert.prepare.log import told_losses
from convert.reports import Skipped
from convert.shards.plan import SplitPlan
from convert.shards.task import Receipt
from convert.values.fields import widen_all
from readers.errors import DatasetError
from readers.manifest import SplitEntry
from readers.schema import Indices


@dataclass(frozen=True)
class Written:
    """`receipts` are in the plan's order. `resumed` counts the shards that were kept from an earlier run."""

    plans: list[SplitPlan]
    receipts: list[Receipt]
    resumed: int

    def splits(self) -> list[SplitEntry]:
        """Each split as the manifest will have it, but for its fingerprint."""
        return [_entry(plan, [item for item in self.receipts if item.slug == plan.slug]) for plan in self.plans]

    def skipped(self) -> list[Skipped]:
        return [item for receipt in self.receipts for item in receipt.skipped]

    def dropped(self) -> int:
        """How many samples the user's function left out."""
        kept = sum(receipt.entry.count for receipt in self.receipts if receipt.entry)
        return sum(receipt.taken - len(receipt.skipped) for receipt in self.receipts) - kept

    def positions(self, plan: SplitPlan) -> Indices:
        """The place in the source of each sample that was written."""
        positions = plan.positions(0, len(plan.samples))
        left_out = [place for receipt in self.receipts if receipt.slug == plan.slug for place in receipt.left_out]
        return positions[~np.isin(positions, left_out)]

    def modes(self) -> dict[str, str]:
        return self.plans[0].preparation.modes

    def warnings(self) -> list[str]:
        """One for each thing that images lost on the way."""
        return told_losses(receipt.losses for receipt in self.receipts)


def _entry(plan: SplitPlan, receipts: list[Receipt]) -> SplitEntry:
    name, fields = plan.preparation.split, plan.preparation.fields
    for receipt in receipts:
        fields = widen_all(fields, receipt.fields, f"shard {receipt.number} of {name!r}")
    shards = tuple(receipt.entry for receipt in receipts if receipt.entry)
    if not shards:
        raise DatasetError(f"no sample of {name!r} is left to write.")
    return SplitEntry(name, plan.slug, sum(shard.count for shard in shards), "", fields, shards)
