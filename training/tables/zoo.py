"""The list of models, their shipped weights, and the main findings of the README and docs/studies/results.md."""

from pathlib import Path

from matplotlib.figure import Figure

from biozoo.zoo import catalog
from training.plan import EXACT_CORRUPTIONS, compute_accuracies, read_runs
from training.tables import lehmann, rovoletto
from training.tables.formatting import CLAIM_HEADER, create_claim_rows, format_accuracy, format_table

HEADLINE_MODELS = (
    *("tiny_cnn", "tiny_lateral_net", "tiny_lateral_net_random", "tiny_lateral_net_v2", "tiny_cnn_norm"),
    *("tiny_oocs", "tiny_simple_cell", "cortex_net", "cortex_lateral"),
)


def format_models() -> str:
    """Return the table of all zoo models, with their published results and weights."""

    def create_row(name: str) -> list[str]:
        config = catalog.find_config(name)
        result = config.published
        published = "" if result is None else f"{100 * result.accuracy:.1f}% on {result.data}"
        return [f"`{name}`", config.description, published, ", ".join(catalog.list_weights(name))]

    return format_table(["Name", "What it is", "Published", "Weights"], map(create_row, catalog.list_models()))


def format_headline() -> str:
    """Return the table of the main MNIST models' accuracies."""
    sets = ("Clean", "Standard 15", "Corrupted")
    rows = (
        [
            f"`{name}`",
            catalog.find_config(name).description,
            len(read_runs(name)),
            *(format_accuracy(name, images) for images in sets),
        ]
        for name in HEADLINE_MODELS
    )
    return format_table(["Model", "What it is", "Seeds", "Clean", "Standard 15", f"All {len(EXACT_CORRUPTIONS)}"], rows)


def format_main_claims() -> str:
    """Return the table of the leading claims of both theses."""
    rows = (row for thesis in (lehmann, rovoletto) for row in create_claim_rows(thesis.CLAIMS, leading=True))
    return format_table(CLAIM_HEADER, rows)


def format_weights() -> str:
    """Return the table of the shipped MNIST weights' accuracies."""
    shipped = {name: facts for name in catalog.list_models() if (facts := catalog.read_weights_record(name))}
    rows = ([f"`{n}`", f"{f['test_accuracy']:.2%}", f"{f['standard_corruptions']:.2%}"] for n, f in shipped.items())
    return format_table(["Model", "Clean", "Standard 15"], rows)


def draw_seeds(path: Path) -> None:
    """Save a figure of each seed's accuracy for the main MNIST models."""
    figure = Figure((8, 3.1), layout="constrained")
    titles = {"Clean": "Clean", "LN": "Local noise", "Corrupted": f"{len(EXACT_CORRUPTIONS)} corruptions"}
    for axes, (images, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        for index, name in enumerate(HEADLINE_MODELS):
            sample = compute_accuracies(name, images)
            axes.plot(sample, [index] * len(sample), "o", color="#0072b2", alpha=0.45, markeredgewidth=0)
            axes.plot(sample.mean(), index, "|", color="black", markersize=16)
        axes.set(
            title=title,
            yticks=range(len(HEADLINE_MODELS)),
            yticklabels=HEADLINE_MODELS,
            ylim=(len(HEADLINE_MODELS) - 0.5, -0.5),
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Test accuracy (%). A dot is a seed, and a bar the mean.", fontsize="medium")
    figure.savefig(path, dpi=110)


PARTS = (format_models, format_headline, format_main_claims, format_weights)
IMAGES = {"seeds.png": draw_seeds}
