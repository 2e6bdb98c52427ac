"""The tables on Rovoletto's thesis."""

from biozoo.zoo import catalog
from training.plan import COMPARED, NOT_IN_THESIS, OTHER_VARIANTS, read_runs
from training.tables.formatting import Claim, format_accuracy, format_table, format_verdicts

# A claim that a part is not needed takes a margin: 2 points, half of the published gain of oocsn over basenet.
# rawnet_cut's is twice its published loss.
CLAIMS = [
    Claim("Thesis: on and off pipelines help", "oocsn", "basenet", "Clean", leading=True),
    Claim("Babaiee: on and off pipelines help a ResNet", "resnet34_oocs", "resnet34", "Clean"),
    Claim("Thesis: the off map is not needed", "oocsn_on_v2", "oocsn", "Clean", 2),
    Claim("Thesis: the split into pipelines itself helps", "oocsn_split", "basenet", "Clean"),
    Claim("Thesis: line maps beat a wider network", "scn_v1", "basenet2", "Clean"),
    Claim("Thesis: line maps add nothing to OOCS", "oocsn", "poscn_v3", "Clean", 2),
    Claim("Thesis: the on map alone holds most of what is needed", "rawnet_cut", "basenet", "Clean", 5),
    Claim("The fixed maps add to the split", "oocsn", "oocsn_split", "Clean"),
    Claim("Centre-surround kernels beat random ones", "oocsn", "oocsn_random", "Clean"),
    Claim("On and off pipelines help under corruptions", "oocsn", "basenet", "Corrupted"),
    Claim("On and off pipelines help a ResNet under corruptions", "resnet34_oocs", "resnet34", "Corrupted"),
    Claim("An LCL helps a deep network under corruptions", "basenet_lcl", "basenet", "Corrupted"),
]


def _format_published(name: str) -> str:
    """Return the model's published accuracy in percent, or an empty string."""
    result = catalog.find_config(name).published
    return "" if result is None else f"{100 * result.accuracy:.1f}"


def format_photo_accuracy() -> str:
    """Return the table of every compared model's accuracy in the small study."""
    sets = ("Clean", "Corrupted")
    rows = (
        [
            f"`{name}`",
            f"{read_runs(name).parameters[0]:,}",
            *(format_accuracy(name, images) for images in sets),
            _format_published(name),
        ]
        for name in COMPARED + NOT_IN_THESIS
    )
    return format_table(["Model", "Parameters", *sets, "Published, at full scale"], rows)


def format_photo_claims() -> str:
    """Return the table of the claims that the small study tests."""
    return format_verdicts(CLAIMS)


def format_short_runs() -> str:
    """Return the test accuracies of the variants that got one short run."""
    return ", ".join(f"`{name}` {100 * read_runs(name).identity[0]:.1f}" for name in OTHER_VARIANTS) + "."


PARTS = (format_photo_accuracy, format_photo_claims, format_short_runs)
