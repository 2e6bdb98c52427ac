"""`evaluate`: one trained model on clean, corrupted, shifted and attacked images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biozoo._util.types import StrPath
from biozoo.data import SourceOptions, released
from biozoo.errors import BiozooError, validate_integer
from biozoo.evaluation import caveats, matching, metrics, selection
from biozoo.evaluation.condition import (
    CLEAN,
    DEFAULT,
    Corruptions,
    resolve_attacks,
    validate_severities,
)
from biozoo.evaluation.evaluator import DEFAULT_ATTACK_IMAGES, Evaluator
from biozoo.evaluation.predictions import Predictions, tabulate_predictions, write_csv
from biozoo.evaluation.unknown import UnknownDetection, measure_unknown_detection
from biozoo.inference.predictor import Predictor
from biozoo.zoo import model_signature
from biozoo.zoo.retina_calibration import apply_calibration
from biozoo.zoo.spec import ModelLike, ModelSpec, resolve_model


@dataclass(frozen=True)
class Evaluation:
    """The result of `run_evaluation`."""

    spec: ModelSpec
    test_set: selection.TestSet
    class_names: tuple[str, ...]  # which the predictions index: the data's, then any others that the model has
    output_indices: np.ndarray  # the model's output for each of those, or -1
    predictions: list[Predictions]
    unknown: UnknownDetection | None

    def to_table(self) -> pd.DataFrame:
        """Return the table that `evaluate` returns."""
        table, test_set = metrics.tabulate_metrics(self.predictions), self.test_set
        table.attrs = {
            "data": test_set.name,
            "images": len(test_set.split),
            "left_out": test_set.seen_count + sum(test_set.grouping.excluded_counts.get("test", {}).values()),
            "masked": [each.condition.name for each in self.predictions if each.notes.get("masked")],
            "warnings": caveats.warn_about_test_set(test_set.grouping, test_set.untested_classes),
        }
        if self.spec.metadata.has_imagenet_classes:
            table.attrs |= metrics.compute_mce(table)
        if self.unknown:
            table.attrs["unknown"] = self.unknown._asdict()
        return table


def evaluate(model: ModelLike, data: Any = None, corruptions: Corruptions = DEFAULT, **options: Any) -> pd.DataFrame:
    """Score a trained model on test images that it was not trained on. See docs/comparing.md.

    Args:
        model: a Keras classifier, or any name of a trained model.
        data: any form of data, or a benchmark's released files. By default a run's own data.
        corruptions: a suite such as `"imagenet-c"`, a list of names, or None for only the clean images. By default the
            suite that suits the images, to which bare names such as `"fog"` also refer.
        **options: any of the following.

            - `severities`: some of 1 to 5, each for every image. By default the benchmark's own severity, or else all
              five, each on a fifth of the images.
            - `shifts`: named sets of other real images, such as `{"night": "night_photos/"}`.
            - `attacks`, such as `["pgd:1/255"]`, each on up to `attack_images` images.
            - `split`: `"all"` scores every image of the data, and `"test"` its given or generated test split.
            - `predictions`: a new CSV file for every prediction, with its image's file name.
            - `unknown`: images of no known class, to measure how many are flagged at `acceptance_rate`.
            - `calibrate`: the data on which a newly attached retina is calibrated. By default `data`'s training split.
            - `seed` of the corruptions and attacks, and the `weights` of a zoo model.
            - `group`, `group_pattern`, `include`, `path_column`, `label_column`, `crop`, `bit_depth` and `background`,
              as in `biozoo.data.load`.
            - `class_names`, `pixel_range` and `outputs` of an external model.

    Returns:
        A row for each condition, starting with `identity`, the clean images. Its `attrs` name the `data`, count the
        `images` and those `left_out`, list any `warnings`, and hold `mce` and `unknown` where they apply.

    Examples:
        >>> table = biozoo.evaluate("runs/photos", corruptions=["fog"], predictions="predictions.csv")
        >>> table[["corruption", "severity", "accuracy", "low", "high"]]
    """
    return run_evaluation(model, data, corruptions, **options).to_table()


def run_evaluation(
    model: ModelLike,
    data: Any = None,
    corruptions: Corruptions = DEFAULT,
    *,
    severities: Sequence[int] | None = None,
    weights: StrPath | None = None,
    seed: int = 0,
    shifts: Mapping[str, Any] | None = None,
    attacks: str | Sequence[str] = (),
    attack_images: int = DEFAULT_ATTACK_IMAGES,
    split: str | None = None,
    predictions: StrPath | None = None,
    unknown: Any = None,
    acceptance_rate: float | None = None,
    calibrate: Any = None,
    **keywords: Any,
) -> Evaluation:
    """Score a model as `evaluate` does, and return each image's prediction. `keywords` describe the data and model."""
    selection.validate_split(split)
    shift_sources, attack_conditions = selection.validate_shifts(shifts), resolve_attacks(attacks)
    attack_images = validate_integer("attack_images", attack_images)
    if predictions is not None and Path(predictions).exists():
        raise BiozooError(f"{predictions}: exists; pass a new file as predictions (--predictions)")
    given_image_options, source_options = model_signature.pop_image_options(keywords), SourceOptions.pop_from(keywords)
    spec = resolve_model(model, weights, **keywords)
    spec = apply_calibration(spec, calibrate)
    network, metadata, image_options = spec.load_classifier(), spec.metadata, spec.image_options | given_image_options
    data = selection.get_training_data(metadata) if data is None else data

    if release := released(data):
        test_set = selection.load_release(release, image_options, corruptions, validate_severities(severities))
    else:
        source_options = selection.add_recorded_source_options(source_options, [spec], data, split != "all")
        options = image_options | source_options.to_keywords()
        test_set = selection.load_test_set(spec, data, options, split, corruptions, severities)
        if calibrate is None:
            spec = selection.calibrate_on_training_split(spec, data, options, test_set.split)
            network = spec.load_classifier()
    if attack_conditions and CLEAN not in test_set.conditions:
        raise BiozooError(f"{test_set.name}: has no clean images to attack")
    test, shape = test_set.split, test_set.split.images.shape[1:]
    image_options |= {"size": shape[:2], "channels": shape[2]}
    shifted, class_names = selection.load_shifts(
        shift_sources, image_options, test_set.class_names, [spec.provenance.hashes], source_options
    )
    evaluator = Evaluator(
        test,
        [*test_set.conditions, *shifted, *attack_conditions],
        provided_splits=test_set.released_splits | shifted,
        seed=seed,
        attack_image_count=attack_images,
    )

    predictor = Predictor(network, shape, metadata=metadata, frozen=True)
    output_indices = matching.match_classes(class_names, test_set.numbered, metadata, predictor.class_count)
    labels = np.concatenate([each.labels for each in (test, *shifted.values())])
    matching.check_classes_known(output_indices, labels, class_names, metadata)
    matching.check_pixel_range(network, metadata, test, output_indices)
    matching.check_class_order(predictor, metadata, test, output_indices, class_names)
    other_outputs = np.setdiff1d(np.arange(predictor.class_count), output_indices)
    class_names += tuple(metadata.class_names[index] if metadata.class_names else str(index) for index in other_outputs)
    output_indices = np.concatenate([output_indices, other_outputs])

    detection = None
    if unknown is not None:
        detection = measure_unknown_detection(
            predictor,
            metadata,
            test,
            unknown,
            data=data,
            source_options=source_options,
            acceptance_rate=acceptance_rate,
            preparation=test_set.preparation,
        )
    all_predictions = list(evaluator.score(predictor, output_indices))
    if predictions is not None:
        write_csv(Path(predictions), tabulate_predictions(all_predictions, class_names))
    return Evaluation(spec, test_set, class_names, output_indices, all_predictions, detection)
