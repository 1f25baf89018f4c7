"""The flags that give a machine its price."""

from absl import flags

from algoperf_like._core.api.prices import chosen_prices
from algoperf_like._core.records.prices import Prices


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
        "A JSON file of dated prices by hardware.",
        values,
    )


def prices_from_flags(values: flags.FlagValues) -> Prices:
    return chosen_prices(values.price_per_hour, values.price_table)
