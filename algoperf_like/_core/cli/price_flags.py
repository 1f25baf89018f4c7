"""The flags that give a machine its price."""

from absl import flags

from algoperf_like._core.cli.console import path_flag
from algoperf_like._core.errors import InputError
from algoperf_like._core.records.prices import SHIPPED_TABLE, Price, Prices, is_price, read_prices


def define_price_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_float(
        "price_per_hour",
        None,
        "US dollars an hour for the whole machine, which its workers share. Without a price, "
        "costs are unknown.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "price_table",
        None,
        f"A JSON file of dated prices by hardware, in place of {SHIPPED_TABLE}.",
        values,
    )


def prices_from_flags(values: flags.FlagValues) -> Prices:
    if values.price_per_hour is None:
        return read_prices(
            path_flag(values, "price_table") if values.price_table else SHIPPED_TABLE
        )
    if values.price_table:
        raise InputError("give either --price_per_hour or --price_table")
    if not is_price(values.price_per_hour):
        raise InputError(
            f"--price_per_hour must be above 0, not {values.price_per_hour:g}. "
            "Leave it out if the price is unknown"
        )
    return Prices((({}, Price(values.price_per_hour, "--price_per_hour")),))
