"""Which models each study trains, on how many seeds, and how their results are read."""

from functools import cache
from pathlib import Path

import pandas as pd

from biozoo.corruptions import CORRUPTIONS, GROUPS, list_corruptions
from biozoo.zoo import catalog

CONFIGS = Path(__file__).parent / "configs"
RESULTS = Path(__file__).parent / "results"

PUBLISHED = ("tiny_cnn", "tiny_cnn_frozen", "tiny_lateral_net", "tiny_lateral_net_d1", "tiny_lateral_net_frozen")
CONTROLS = ("tiny_cnn_border", "tiny_cnn_norm", "tiny_lateral_net_v2", "tiny_lateral_net_random", "lcl_text_rule")
FIXED_MAPS = ("tiny_oocs", "tiny_simple_cell")
FUTURE_WORK = ("lcl_before_pool", "lcl_stacked", "lcl_after_relu", "lcl_alternating", "lcl_balanced")
LEHMANN_SEED_COUNTS = dict.fromkeys(PUBLISHED + CONTROLS, 8) | dict.fromkeys(FIXED_MAPS + FUTURE_WORK, 3)
SOURCE_MODEL_COUNTS = {"tiny_cnn_frozen_donors": 4, "tiny_lateral_net_frozen_donors": 4}  # a row per source model

COMPARED = (
    *("basenet", "basenet2", "oocsn", "oocsn_on_v2", "oocsn_split", "oocsn_random", "scn_v1", "poscn_v3"),
    *("rawnet_cut", "resnet34", "resnet34_oocs"),
)
NOT_IN_THESIS = ("basenet_cortex", "basenet_lcl")
OTHER_VARIANTS = tuple(
    name
    for name in catalog.list_models()
    if catalog.find_config(name).family in ("basenet", "resnet") and name not in COMPARED + NOT_IN_THESIS
)
ROVOLETTO_SEED_COUNTS = dict.fromkeys(COMPARED + NOT_IN_THESIS, 3) | dict.fromkeys(OTHER_VARIANTS, 1)

CORTEX_SEED_COUNTS = {"cortex_net": 5, "plain_cnn": 5}
ABLATION_SEED_COUNT = 3
ABLATIONS: dict[str, tuple[str, dict[str, object]]] = {  # label, and overrides of cortex_net's keys
    "cortex_whole": ("`cortex_net`", {}),
    "cortex_simple_cells": ("simple cells in place of complex", {"gabor_cells": "simple"}),
    "cortex_no_bursts": ("without spontaneous activity", {"burst_rate": 0}),
    "cortex_no_norm": ("without divisive normalisation", {"normalise": False}),
    "cortex_untuned": ("normalised by all maps alike", {"tuned": 0}),
    "cortex_flatten": ("flattened, with no maximum over space", {"pooling": "flatten"}),
    "cortex_oocs": ("with OOCS before the Gabor bank", {"oocs": True}),
    "cortex_response_noise": ("with response noise", {"response_noise": 0.3}),
    "cortex_push_pull": ("with push-pull as the first convolution", {"push_pull": True}),
    "cortex_lcl": ("with an LCL after the pool", {"lateral_cells": 2}),
}

EXACT_CORRUPTIONS = [
    name for name, entry in CORRUPTIONS.items() if not entry.stand_in
]  # without the two approximations
STANDARD_CORRUPTIONS = list_corruptions("standard")
CORRUPTION_SETS = {
    "Clean": ["identity"],
    "Corrupted": EXACT_CORRUPTIONS,
    "Standard 15": STANDARD_CORRUPTIONS,
    "Held-out 16": [name for name in CORRUPTIONS if name not in STANDARD_CORRUPTIONS],
    "Held-out 13": [name for name in EXACT_CORRUPTIONS if name not in (*STANDARD_CORRUPTIONS, "inverse")],
    "Clutter": ["dotted_line", "zigzag", "line"],
    **{group: [name for name in EXACT_CORRUPTIONS if CORRUPTIONS[name].group == group] for group in GROUPS},
}


def get_model_source(name: str) -> str | Path:
    """Return the argument of `biozoo.get` for a study's model: its zoo name, or else its config file."""
    return name if catalog.is_zoo_name(name) else CONFIGS / f"{name}.yaml"


@cache
def read_runs(name: str, scaled_by: str = "training") -> pd.DataFrame:
    """Return the results of the model `name`, a row per seed, with the LCL scaling that `scaled_by` names."""
    path = next(RESULTS.glob(f"*/{name}.csv"), None)
    if path is None:
        raise FileNotFoundError(f"{name} has no results in {RESULTS}: run its study")
    table = pd.read_csv(path)
    return table[table.get("scaled_by", pd.Series("training", table.index)) == scaled_by]


def compute_accuracies(name: str, images: str, scaled_by: str = "training") -> pd.Series:
    """Return each seed's mean accuracy in percent over the corruptions of `CORRUPTION_SETS[images]`."""
    return 100 * read_runs(name, scaled_by)[CORRUPTION_SETS[images]].mean(axis=1)
