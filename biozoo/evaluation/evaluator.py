"""`Evaluator`: scores models on the same images in the same conditions, for `evaluate`, `compare` and `tune`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from biozoo._util import disk_cache, progress
from biozoo._util.threads import prefetch_items
from biozoo.data import Split
from biozoo.evaluation import attacks, metrics
from biozoo.evaluation.condition import Condition, Kind
from biozoo.evaluation.image_sets import ImageSet, corrupt_split, hash_corruption
from biozoo.evaluation.predictions import NO_CLASS, Predictions
from biozoo.inference.features import FeatureExtractor, HeadPredictor
from biozoo.inference.predictor import Predictor

DEFAULT_ATTACK_IMAGES = 200  # an attack takes hundreds of forward passes for each image


class Evaluator:
    """Scores any number of models on one split in a list of conditions.

    Creating it raises if a corruption rejects the image size, so it can validate options before any training.

    Args:
        split: the clean images, prepared for the models.
        conditions: those to score. One that gets no image, such as a fifth of three images, is dropped.
        provided_splits: the images of the conditions that are not generated from `split`: shifted sets, and a
            benchmark's released files.
        corruption_source: the images of `split` at another shape. They are corrupted at that shape and then resized,
            so that models of different input shapes get the same corrupted images.
        seed: of the corruptions and attacks.
        attack_image_count: the maximum number of images to attack.
        use_cache: whether to keep corrupted images in the disk cache, for the next model.

    Examples:
        >>> evaluator = Evaluator(data.test, [CLEAN, *resolve_corruptions("fog", None, data.image_shape)])
        >>> table = metrics.tabulate_metrics(evaluator.score(Predictor(model, data.image_shape)))
    """

    def __init__(
        self,
        split: Split,
        conditions: Sequence[Condition],
        *,
        provided_splits: Mapping[Condition, Split] | None = None,
        corruption_source: Split | None = None,
        seed: int = 0,
        attack_image_count: int = DEFAULT_ATTACK_IMAGES,
        use_cache: bool = False,
    ) -> None:
        self.split, self._seed, self._attack_image_count = split, seed, attack_image_count
        provided_splits = provided_splits or {}
        source = split if corruption_source is None else corruption_source
        generated = [each for each in conditions if each.kind == Kind.CORRUPTION and each not in provided_splits]
        hashes = {name: hash_corruption(name, source, seed) for name in {each.full_name for each in generated}}
        height, width, channels = split.images.shape[1:]
        self.image_sets: dict[Condition, ImageSet] = {}
        for condition in conditions:
            if condition in generated:
                image_set = corrupt_split(source, condition, seed, hashes[condition.full_name])
                image_set = (image_set.with_cache() if use_cache else image_set).with_shape((height, width, channels))
            else:
                image_set = ImageSet.from_split(provided_splits.get(condition, split))
            if len(image_set.indices):
                self.image_sets[condition] = image_set

    @property
    def conditions(self) -> list[Condition]:
        return list(self.image_sets)

    def score(
        self,
        predictor: Predictor,
        output_indices: np.ndarray | None = None,
        conditions: Sequence[Condition] | None = None,
        transfer_source: Predictor | None = None,
    ) -> Iterator[Predictions]:
        """Yield the model's predictions for each condition in order, with attacks last.

        Args:
            predictor: the model.
            output_indices: the model's output for each class of the data. By default output i is class i.
            conditions: some of `self.conditions`. By default all.
            transfer_source: another model, whose adversarial images the attacks also try.
        """
        output_indices = np.arange(predictor.class_count) if output_indices is None else output_indices
        conditions = self.conditions if conditions is None else conditions
        non_attacks = [condition for condition in conditions if condition.kind != Kind.ATTACK]
        all_probabilities = _predict_sets(predictor, [self.image_sets[condition] for condition in non_attacks])
        progress_bar = progress.create_bar(non_attacks, label="evaluating", unit="set")
        for condition, probabilities in zip(progress_bar, all_probabilities, strict=True):
            yield self._make_predictions(condition, self.image_sets[condition].indices, probabilities, output_indices)
        for condition in conditions:
            if condition.kind == Kind.ATTACK:
                indices = metrics.sample_each_class(self.split.labels, self._attack_image_count)
                sample, attack = self.split.select(indices), attacks.parse_attack(condition.name)
                probabilities, notes = attacks.run_attack(
                    predictor, attack, sample.images, output_indices[sample.labels], self._seed, transfer_source
                )
                yield self._make_predictions(condition, indices, probabilities, output_indices, notes)

    def _make_predictions(
        self,
        condition: Condition,
        indices: np.ndarray,
        probabilities: np.ndarray,
        output_indices: np.ndarray,
        notes: dict | None = None,
    ) -> Predictions:
        """Convert `probabilities` (N, outputs) of the images `indices` to predictions of the data's classes."""
        image_set = self.image_sets[condition]
        split = image_set.split
        class_indices = np.full(probabilities.shape[1], NO_CLASS, np.int32)
        class_indices[output_indices[output_indices >= 0]] = np.flatnonzero(output_indices >= 0)
        is_finite = np.isfinite(probabilities).all(1)
        return Predictions(
            condition,
            images=indices,
            labels=split.labels[indices],
            predicted=np.where(is_finite, class_indices[probabilities.argmax(1)], NO_CLASS),
            confidence=np.where(is_finite, probabilities.max(1), 0),
            groups=split.groups[indices],
            names=split.names[indices],
            auroc=metrics.compute_macro_auroc(probabilities, output_indices[split.labels[indices]]),
            stand_in=image_set.stand_in,
            notes=notes or {},
        )


def _predict_sets(predictor: Predictor, image_sets: Sequence[ImageSet]) -> Iterator[np.ndarray]:
    """Yield the probabilities (N, outputs) for each set. A model with a frozen body uses cached features."""
    if isinstance(predictor, HeadPredictor):
        return map(predictor.predict_from_features, _extract_features(predictor.body, image_sets))
    return _map_sets(predictor, image_sets)


def _map_sets(function: Callable[[np.ndarray], np.ndarray], image_sets: Sequence[ImageSet]) -> Iterator[np.ndarray]:
    """Yield `function` of each set's images, while a background thread generates the next chunks."""
    chunks = prefetch_items(
        (set_index, chunk) for set_index, image_set in enumerate(image_sets) for chunk in image_set.iterate_chunks()
    )
    for _, set_chunks in groupby(chunks, key=lambda item: item[0]):
        yield np.concatenate([function(chunk) for _, chunk in set_chunks])


def _extract_features(body: FeatureExtractor, image_sets: Sequence[ImageSet]) -> Iterator[np.ndarray]:
    """Yield each set's features. Those in the disk cache are read from it, without generating their images."""
    keys = {image_set: disk_cache.compute_key(body.key, image_set.fingerprint) for image_set in image_sets}
    uncached_sets = [image_set for image_set, key in keys.items() if not disk_cache.has_entry(key)]
    computed_features = _map_sets(body, uncached_sets)
    for image_set, key in keys.items():
        if image_set in uncached_sets:
            features = next(computed_features)
            chunks = disk_cache.write_through(key, [features], features.nbytes)
        else:  # the entry may be damaged, or another process may have evicted it
            chunks = disk_cache.read_entry(key) or _map_sets(body, [image_set])
        yield np.concatenate(list(chunks))
