"""Matching a recipe's rules: the samples, and then each join in turn."""

from dataclasses import dataclass

import numpy as np

from convert.sources.build.items import Matched, Share, marked
from convert.sources.build.joins import Joined, join_items
from convert.sources.build.samples import Samples, samples_of
from convert.sources.inventory import Inventory
from convert.sources.ledger import Ledger
from convert.sources.recipe import Recipe, RecipeError
from convert.values.columns import Coded


@dataclass(frozen=True)
class Gathered:
    """The samples with all that was joined to them. `values` are their placeholders and their fields of text.

    `rules` are those that matched something: the samples' first, and then one for each of `joins`.
    """

    ledger: Ledger
    rules: list[Matched]
    samples: Samples
    joins: list[Joined]
    values: dict[str, Coded]

    @property
    def sampling(self) -> list[Matched]:
        return self.rules[: len(self.rules) - len(self.joins)]


def gather(inventory: Inventory, recipe: Recipe) -> Gathered:
    ledger = Ledger(inventory, recipe)
    sampling, joining = _match(ledger, recipe)
    samples = samples_of(sampling, recipe.order)
    values, joins = dict(samples.values), []
    for matched in joining:
        joins.append(_joined(matched, samples, values))
        for share in joins[-1].shares:
            if share.text is not None and not samples.differ_within(share):
                values[share.name] = _overlaid(share, values.get(share.name))
    return Gathered(ledger, sampling + joining, samples, joins, values)


def _joined(matched: Matched, samples: Samples, values: dict[str, Coded]) -> Joined:
    if not matched.rule.table:
        return join_items(matched, samples, values)
    from convert.sources.build.table_joins import join_tables

    return join_tables(matched, samples, values)


def _match(ledger: Ledger, recipe: Recipe) -> tuple[list[Matched], list[Matched]]:
    """The `[[samples]]` and the `[[join]]` rules that match something."""
    if not recipe.samples:
        raise RecipeError("the recipe needs a [[samples]] rule, which says what the samples are.")
    rules, count = list(recipe.rules()), len(recipe.samples)
    # What a join takes is not a sample, so that `*.png` need not spell out that it is not `*_mask.png`.
    joining = [Matched.of(place, rule, ledger, recipe, again=True) for place, rule in rules[count:]]
    sampling = [Matched.of(place, rule, ledger, recipe, again=False) for place, rule in rules[:count]]
    has_samples = any(matched.found for matched in sampling)
    for matched in sampling + joining:
        if not matched.found and not (matched.rule.optional and has_samples):
            raise ledger.no_match(matched.pattern)
    return [own for own in sampling if own.found], [own for own in joining if own.found]


def _overlaid(share: Share, below: Coded | None) -> Coded:
    """Each sample's text from `share`, or where that is blank, from `below`."""
    column = Coded.joined([part for _, part in share.parts if isinstance(part, Coded)])
    count = len(share.at)
    at = np.where(marked(column.where(bool), share.at), share.at, len(column) + np.arange(count))
    return Coded.joined([column, below or Coded.constant(None, count)]).at(at)
