"""Example calls that the contract suite holds to the contract. Each module lists its `CASES`."""

import inspect
import pkgutil
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
import polars as pl

from polars_mine.models.registry import STEP_REGISTRY


@dataclass
class ContractCase:
    """One call of a verb. The frame has a "shop" column to group on, with a null key."""

    verb: str
    frame: pl.DataFrame
    args: tuple = ()
    options: dict = field(default_factory=dict)
    keeps_rows: bool = True  # False for a verb that returns a summary
    keeps_columns: bool = False  # True for a summary that carries every column along
    always_grouped: bool = False  # True where the frame only makes sense under by="shop"
    tag: str = ""

    @property
    def name(self):
        return f"{self.verb}-{self.tag}" if self.tag else self.verb

    @property
    def takes_by(self):
        return "by" in inspect.signature(getattr(self.frame.mine, self.verb)).parameters

    @property
    def step(self):
        """The class of the step behind the verb, if there is one."""
        steps = () if "other" in self.options else STEP_REGISTRY.values()
        return next(
            (step_class for step_class in steps if vars(step_class).get("verb") == self.verb), None
        )

    def __call__(self, frame, **extra_options):
        group_options = {"by": "shop"} if self.always_grouped else {}
        return getattr(frame.mine, self.verb)(
            *self.args, **self.options | group_options | extra_options
        )


def make_shop_keys(row_count):
    """Three interleaved groups, one of them null."""
    return pl.Series("shop", [("south", None, "north")[row % 3] for row in range(row_count)])


def make_table(row_count=90):
    """Three blobs in x, y and z with a few missing cells, their label, and a nominal column."""
    rng = np.random.default_rng(0)
    blob = rng.integers(0, 3, row_count)
    x, y, z = (rng.normal(size=(row_count, 3)) + 8 * np.eye(3)[blob]).T
    return pl.DataFrame(
        {
            "shop": make_shop_keys(row_count),
            "x": pl.Series(x).scatter(4, None),
            "y": pl.Series(y).scatter(11, float("nan")),
            "z": z,
            "colour": rng.choice(["red", "green", "blue"], row_count),
            "label": np.array(["a", "b", "c"])[blob],
        }
    )


def make_baskets(row_count=90):
    """Baskets of letters, among them an empty one, a null one and one with a null and a repeat."""
    rng = np.random.default_rng(0)
    probabilities = dict(zip("abcdef", (0.8, 0.7, 0.5, 0.4, 0.3, 0.1)))
    baskets = [
        [item for item, probability in probabilities.items() if rng.random() < probability]
        for _ in range(row_count - 3)
    ]
    return pl.DataFrame(
        {"shop": make_shop_keys(row_count), "items": [*baskets, [], None, ["b", None, "b"]]}
    )


def load_cases():
    modules = (
        import_module(f"{__name__}.{module_info.name}")
        for module_info in pkgutil.iter_modules(__path__)
    )
    return [case for module in modules for case in module.CASES]
