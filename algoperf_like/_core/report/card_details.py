"""The tables behind a card's figures."""

from algoperf_like._core.records.cards import INPUT_BOUND_SHARE, Card
from algoperf_like._core.report.cards import figure, metric_text, scaled, spread, verdict
from algoperf_like._core.report.layout import Table


def detail_tables(card: Card) -> list[Table]:
    return [_batch_sizes(card), _precisions(card), _algorithms(card), _loaders(card)]


def _batch_sizes(card: Card) -> Table:
    header = ["Batch", "Examples/s", "Mean ms", "Median ms", "90th", "99th", "Calls"]
    rows = [
        [
            str(t.batch_size),
            *map(figure, (t.examples_per_s, t.mean_ms, t.median_ms, t.p90_ms, t.p99_ms)),
            f"{t.calls:,}",
        ]
        for t in card.throughput
    ]
    note = "Times are of one call. Under 100 calls, the 99th percentile is the slowest."
    return Table("Inference by batch size", header, rows, [note])


def _precisions(card: Card) -> Table:
    rows = [
        [
            name,
            metric_text(card, name),
            scaled(found.weight_bytes, "B"),
            figure(found.timing.examples_per_s) if found.timing else "-",
        ]
        for name, found in card.precisions.items()
    ]
    sizes = {found.timing.batch_size for found in card.precisions.values() if found.timing}
    notes = [
        f"Speed is at batch {max(sizes, default='-')}. bfloat16 and float16 are the type of the "
        "stored parameters, and of the model's matrix products and convolutions; the rest is "
        "float32. int8 stores each matrix and kernel in 8 bits with a scale for each output "
        "channel, and every call expands them and computes in float32.",
        *(f"{name}: {found.failure}" for name, found in card.precisions.items() if found.failure),
    ]
    header = ["Precision", f"Validation {card.metric}", "Weights", "Examples/s"]
    return Table("Inference by precision", header, rows, notes)


def _algorithms(card: Card) -> Table:
    header = ["Submission", "Lines", "Tuned", "State", "Seconds to target", "Examples to target"]
    rows = [
        [
            name,
            str(own.lines),
            str(len(own.tuned)),
            scaled(own.optimizer_state_bytes, "B"),
            spread(own.seconds_to_target),
            spread(own.examples_to_target),
        ]
        for name, own in card.algorithms.items()
    ]
    return Table("Every submission", header, rows, ["Each figure is counted as on the card."])


def _loaders(card: Card) -> Table:
    header = ["Loader", "Workers", "Prefetch", "Batch", "First ms", "Alone/s", "Training/s"]
    rows = [
        [
            feed.loader,
            "-" if feed.workers is None else str(feed.workers),
            str(feed.prefetch),
            str(feed.batch_size),
            figure(feed.first_batch_s * 1000),
            figure(feed.examples_per_s),
            "-" if feed.training_examples_per_s is None else figure(feed.training_examples_per_s),
            "-" if feed.waiting_share is None else f"{feed.waiting_share:.1%}",
            verdict(feed),
        ]
        for feed in card.pipeline.feeds
    ]
    unfed = figure(card.pipeline.unfed_examples_per_s)
    notes = [
        "First: building the loader and one batch, without imports. Alone: examples a second with "
        "the copy to the device, and nothing else running. Training: the same while each batch "
        f"is followed by a step; with no loader it is {unfed}. Waiting: the share of that "
        f"time that the device stands idle, input-bound from {INPUT_BOUND_SHARE:.0%}. Loaders "
        "share the trial's cores, so one that takes their time slows the steps too, and workers "
        "beyond the cores can only hide delays."
    ]
    if card.pipeline.own_loader:
        notes.append(
            f"'{card.pipeline.own_loader}' reads and prepares the data. The others get examples "
            "that it has prepared, from memory."
        )
    return Table("The input pipeline", [*header, "Waiting", "Verdict"], rows, notes)
