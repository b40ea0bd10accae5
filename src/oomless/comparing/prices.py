"""Reads the prices that the user gives."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from ..errors import UserError
from ..virtual.spec import parse_spec

_PRICE = re.compile(r"\s*[$€£¥]?\s*(\d{1,9}(?:\.\d+|,\d{1,2})?|\.\d+)\s*[$€£¥]?\s*(?:/\s*h(?:r|our)?)?\s*", re.ASCII)
_HOW = "Write --price SPEC=PER_HOUR, such as --price h100=2.49."


def split_prices(texts: Sequence[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise UserError(f"--price {text!r} has no '='.", _HOW)
    return dict(text.split("=", 1) for text in texts)


def hourly_prices(specs: Sequence[str], given: Mapping[str, float | str]) -> dict[str, float]:
    """The price of each SPEC that has one: its own, or the sum of those of its single GPUs."""
    prices = {tuple(parse_spec(spec)): _number(spec, price) for spec, price in given.items()}
    machines = {spec: tuple(parse_spec(spec)) for spec in specs}
    for spec, priced in zip(given, map(tuple, map(parse_spec, given)), strict=True):
        if not any(priced == gpus or (len(priced) == 1 and priced[0] in gpus) for gpus in machines.values()):
            raise UserError(
                f"There is a price for {spec!r}, which is not being compared.", f"Add --gpu {spec}, or drop it."
            )
    found = {
        spec: prices.get(gpus, sum(prices.get((gpu,), math.nan) for gpu in gpus)) for spec, gpus in machines.items()
    }
    return {spec: price for spec, price in found.items() if not math.isnan(price)}


def _number(spec: str, price: float | str) -> float:
    match = _PRICE.fullmatch(str(price))
    if match is None:
        hint = " A shell removes `$2` from `$2.49`, so leave the sign out." * (not str(price).strip())
        raise UserError(f"The price of {spec!r} is {price!r}, which is no amount for an hour.", _HOW + hint)
    return float(match[1].replace(",", "."))
