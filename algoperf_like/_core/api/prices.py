"""The price of a machine: one that is given, or a table's."""

from algoperf_like._core.api.arguments import PathLike, as_path
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.prices import SHIPPED_TABLE, Price, Prices, is_price, read_prices


def chosen_prices(price_per_hour: float | None, price_table: PathLike | None) -> Prices:
    if price_per_hour is None:
        return read_prices(as_path("--price_table", price_table) if price_table else SHIPPED_TABLE)
    if price_table:
        raise InputError("give either --price_per_hour or --price_table")
    if not is_price(price_per_hour):
        raise InputError(
            f"--price_per_hour must be above 0, not {price_per_hour!r}. "
            "Leave it out if the price is unknown"
        )
    return Prices((({}, Price(price_per_hour, "--price_per_hour")),))
