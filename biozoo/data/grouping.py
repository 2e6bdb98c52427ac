"""What a data set records about its groups, and about the images that were excluded from scoring."""

from typing import Literal, NamedTuple

from biozoo._util.schema import Schema

# Above this fraction of near duplicates, related images that were not detected are likely too.
MANY_NEAR_DUPLICATES = 0.05

ExclusionReason = Literal["duplicate", "near_duplicate", "same_group", "repeated"]


class Exclusion(NamedTuple):
    """A validation or test image that loading removed from its split.

    Attributes:
        split: "val" or "test".
        name: The image's entry in `Split.names`.
        label: Its class name.
        reason: "duplicate", "near_duplicate" or "same_group" if it is so related to an image of an earlier split, and
            "repeated" if an identical image remains in its own split.
        related_name: The name of that other image.
    """

    split: str
    name: str
    label: str
    reason: ExclusionReason
    related_name: str


class Grouping(Schema):
    """A summary of a data set's groups. It holds no file names, so it can be stored and shown in reports.

    Attributes:
        kind: "given" if the user identified the groups, "inferred" if near duplicates form them, and "none" if
            `group=False` restricted them to identical images.
        image_count: The number of images that were grouped, including those that were then excluded.
        group_count: The number of groups among them.
        near_duplicate_count: The number of images that have a near duplicate which is not identical to them.
        excluded_counts: The number of excluded images by split and then by `Exclusion.reason`. Zeros are omitted.
        emptied_classes: The classes whose test images were all excluded.
    """

    kind: Literal["given", "inferred", "none"] = "none"
    image_count: int = 0
    group_count: int = 0
    near_duplicate_count: int = 0
    excluded_counts: dict[str, dict[ExclusionReason, int]] = {}
    emptied_classes: tuple[str, ...] = ()

    @property
    def needs_groups(self) -> bool:
        """Whether no groups were given although many images are near duplicates, so that scores may be too high."""
        return self.kind == "inferred" and self.near_duplicate_count > MANY_NEAR_DUPLICATES * self.image_count
