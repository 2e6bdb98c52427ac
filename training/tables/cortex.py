"""The tables on cortex_net."""

from biozoo.corruptions import CORRUPTIONS, GROUPS
from training.plan import ABLATIONS, STANDARD_CORRUPTIONS, read_runs
from training.tables.formatting import format_accuracy, format_corruption_name, format_difference, format_table

COMPARED = ("cortex_net", "plain_cnn", "tiny_cnn_norm")
UNCHANGED = "cortex_whole"


def format_cortex_accuracy() -> str:
    """Return the table of accuracies of cortex_net and its two references, and their differences."""
    sets = ("Clean", "Standard 15", "Held-out 16", "Held-out 13")
    rows = [
        [f"`{name}`", len(read_runs(name)), *(format_accuracy(name, images) for images in sets)] for name in COMPARED
    ]
    rows += [
        [f"`{COMPARED[0]}` − `{r}`", "", *(format_difference(COMPARED[0], r, s) for s in sets)] for r in COMPARED[1:]
    ]
    return format_table(["Model", "Seeds", *sets], rows)


def format_cortex_sizes() -> str:
    """Return the parameter counts of cortex_net and the plain CNN."""
    return " and ".join(f"{read_runs(name).parameters[0]:,}" for name in COMPARED[:2])


def format_cortex_corruptions() -> str:
    """Return the table of mean accuracies by corruption, in increasing order within each set."""

    def create_row(corruption: str) -> list[str]:
        means = (f"{100 * read_runs(name)[corruption].mean():.1f}" for name in COMPARED)
        return [
            format_corruption_name(corruption),
            "standard" if corruption in STANDARD_CORRUPTIONS else "held out",
            *means,
        ]

    names = sorted(
        CORRUPTIONS, key=lambda name: (name not in STANDARD_CORRUPTIONS, read_runs(COMPARED[0])[name].mean())
    )
    return format_table(["Corruption", "Set", *(f"`{name}`" for name in COMPARED)], map(create_row, names))


def format_cortex_generators() -> str:
    """Return the table of accuracies under biozoo's corruptions and under the benchmark's generator."""
    labels = {
        "cortex_net": "all 10,000, corrupted by biozoo",
        "cortex_net_2000": "a subset of 2,000, corrupted by biozoo",
        "cortex_net_mnist_c": "that subset, corrupted by the benchmark's generator",
    }
    sets = ("Clean", "Standard 15", "Held-out 16")
    return format_table(
        ["Test images", *sets], ([label, *(format_accuracy(n, s) for s in sets)] for n, label in labels.items())
    )


def format_ablation() -> str:
    """Return the table of cortex_net's ablations."""

    def format_largest_changes(name: str) -> str:
        change = 100 * (
            read_runs(name)[STANDARD_CORRUPTIONS].mean() - read_runs(UNCHANGED)[STANDARD_CORRUPTIONS].mean()
        )
        return ", ".join(f"{corruption} {change[corruption]:+.0f}" for corruption in change.abs().nlargest(3).index)

    rows = (
        [label, format_accuracy(name, "Clean"), format_accuracy(name, "Standard 15")]
        + (
            ["", ""]
            if name == UNCHANGED
            else [format_difference(name, UNCHANGED, "Standard 15"), format_largest_changes(name)]
        )
        for name, (label, _) in ABLATIONS.items()
    )
    return format_table(["Network", "Clean", "Standard 15", "Change (95% interval)", "Most changed"], rows)


def format_front_on_photos() -> str:
    """Return the table of basenet's accuracy with and without the front end."""
    pair = "basenet_cortex", "basenet"
    rows = (
        [images, *(format_accuracy(name, images) for name in reversed(pair)), format_difference(*pair, images)]
        for images in ("Clean", "Corrupted", *GROUPS)
    )
    return format_table(["Images", "`basenet`", "`basenet_cortex`", "Change (95% interval)"], rows)


PARTS = (
    format_cortex_accuracy,
    format_cortex_sizes,
    format_cortex_corruptions,
    format_cortex_generators,
    format_ablation,
    format_front_on_photos,
)
