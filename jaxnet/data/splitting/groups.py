"""Choosing the images to score on: linked images stay on one side, and each class gets to both."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxnet.data.splitting.near_copies import Likeness, Link, Tie

Group = list[int]

_SHORTEST_CLIP = 10  # fewer images are a burst, or the copies of a photo
_ATTEMPTS = 10
_BACKGROUND = -1


class Choice(NamedTuple):
    """The images to score on, and how they were found.

    Attributes:
        grouped: How many of all images have a copy or a neighbouring frame.
        has_blocks: Whether a group had to be cut.
    """

    valid: list[int]
    grouped: int
    has_blocks: bool


def connected(images: Iterable[int], links: Iterable[Link], largest: float = np.inf) -> list[Group]:
    """Joins these images link by link, but for equal files never to a group of more than `largest`."""
    groups = {image: [image] for image in images}
    for link in links:
        if link.first not in groups or link.second not in groups:
            continue
        small, large = sorted((groups[link.first], groups[link.second]), key=len)
        if small is not large and (len(small) + len(large) <= largest or link.tie is Tie.SAME_FILE):
            large += small
            groups.update(dict.fromkeys(small, large))
    return [group for image, group in groups.items() if group[0] == image]


def choose_valid(
    classes: dict[int, set[int]],
    likeness: Likeness,
    share: float,
    seed: int,
    settled_images: int = 0,
    settled_classes: Collection[int] = (),
) -> Choice:
    """Chooses about that share of the images. It chooses none only of equal files, or beside settled images.

    Args:
        classes: The images to choose from, by their numbers in `likeness`, each with the classes it shows.
        settled_images: How many more images the set has, whose sides are known.
        settled_classes: Those that are on both sides already.
    """
    groups = connected(classes, likeness.links)
    largest = (1 - share) * (len(classes) + settled_images)
    parts = _cut_where_needed(groups, classes, likeness, share, largest, settled_classes)
    if len(parts) == 1 and not settled_images:  # a handful of images that all look alike
        parts = connected(classes, likeness.links, largest=1)
    counts = [Counter(itertools.chain.from_iterable(classes[image] for image in part)) for part in parts]
    picker = _Picker([len(part) for part in parts], counts, share, settled_classes)
    chosen = picker.pick(np.random.default_rng(seed))
    if not (chosen or settled_images) and len(parts) > 1:
        chosen = {min(range(len(parts)), key=lambda part: (len(counts[part]), len(parts[part])))}
    valid = sorted(image for part in chosen for image in parts[part])
    return Choice(valid, sum(len(group) for group in groups if len(group) > 1), len(parts) > len(groups))


def _cut_where_needed(
    groups: list[Group],
    classes: dict[int, set[int]],
    likeness: Likeness,
    share: float,
    largest: float,
    settled_classes: Collection[int],
) -> list[Group]:
    """Cuts a group that is too large for either side, and a clip that holds all images of a class."""
    group_counts = Counter(each for group in groups for each in _shown(group, classes))
    lone_classes = {each for each, count in group_counts.items() if count == 1} - set(settled_classes)
    is_any_class_free = len(lone_classes) < len(group_counts) or bool(settled_classes)
    links_of = defaultdict(list)
    group_of = {image: number for number, group in enumerate(groups) for image in group}
    for link in likeness.links:
        links_of[group_of.get(link.first)].append(link)

    parts = []
    for number, group in enumerate(groups):
        own_classes = sorted(_shown(group, classes) & lone_classes)
        is_too_large = len(group) > largest
        if not (is_too_large or (own_classes and (len(group) >= _SHORTEST_CLIP or not is_any_class_free))):
            parts.append(group)
            continue
        moments = _moments(group, links_of[number], likeness.ranks, share * len(group))
        ends = np.cumsum([len(moment) for moment in moments])
        cuts = set()
        if is_too_large:
            block_ends = np.arange(1, 1 / min(share, 1 - share) - 0.5) * min(share, 1 - share) * len(group)
            cuts = {int(np.abs(ends - end).argmin()) + 1 for end in block_ends}
        for class_id in own_classes:
            showing = [place for place, moment in enumerate(moments) if class_id in _shown(moment, classes)]
            if len(showing) > 1 and not any(showing[0] < cut <= showing[-1] for cut in cuts):
                cuts.add(showing[-np.clip(round(share * len(showing)), 1, len(showing) - 1)])
        for start, stop in itertools.pairwise(sorted({0, *cuts, len(moments)})):
            parts.append(list(itertools.chain.from_iterable(moments[start:stop])))
    return parts


def _shown(group: Group, classes: dict[int, set[int]]) -> set[int]:
    return set().union(*(classes[image] for image in group))


def _moments(group: Group, links: Sequence[Link], ranks: Sequence[int], largest: float) -> list[Group]:
    """The parts of a group that no cut should divide, in the order of time.

    Where names tell the order of frames, a distant one stays with an image only if it is far closer than the
    next frame. Where they tell nothing, the closest images join, which brings neighbouring frames together.
    """
    steps: dict[int, float] = {}
    for link in links:
        if link.tie is Tie.NEXT_FRAME:
            steps.setdefault(link.first, link.distance)
            steps.setdefault(link.second, link.distance)

    def holds(link: Link) -> bool:
        if link.tie is Tie.SAME_FILE or link.first not in steps or link.second not in steps:
            return True
        is_distant = abs(ranks[link.first] - ranks[link.second]) > _SHORTEST_CLIP
        stands_out = link.distance < min(steps[link.first], steps[link.second]) / 2
        return link.tie >= Tie.CLOSE and is_distant and stands_out

    moments = connected(group, filter(holds, links), max(largest, _SHORTEST_CLIP / 2))
    return sorted(moments, key=lambda moment: min(ranks[image] for image in moment))


class _Picker:
    """Picks whole parts of a set for scoring. A class that is in `train` never leaves it.

    Args:
        counts: For each part, how many of its images show each class.
    """

    def __init__(
        self, sizes: list[int], counts: list[Counter[int]], share: float, settled_classes: Collection[int]
    ) -> None:
        self.sizes = sizes
        self.counts = counts
        self.share = share
        self.target = share * sum(sizes)
        self.holders = defaultdict(list)  # the parts of each class
        for part, own in enumerate(counts):
            for class_id in own:
                self.holders[class_id].append(part)
        self.rarest_first = sorted(self.holders, key=lambda class_id: (len(self.holders[class_id]), class_id))
        self.wanted = [each for each in self.rarest_first if each not in settled_classes]
        self.chosen: set[int] = set()
        self.scored: Counter[int] = Counter()  # chosen parts, by class

    def pick(self, rng: np.random.Generator) -> set[int]:
        """Gives each class one part, and then each class its share."""
        best = (-1, self.chosen, self.scored)
        for _ in range(_ATTEMPTS):
            self.chosen, self.scored = set(), Counter()
            is_complete = self._cover_classes(rng)
            best = max(best, (len(self.scored), self.chosen, self.scored), key=lambda attempt: attempt[0])
            if is_complete:
                break
        _, self.chosen, self.scored = best
        self._fill(rng.permutation(len(self.sizes)).tolist())
        return self.chosen

    def _cover_classes(self, rng: np.random.Generator) -> bool:
        """Returns whether each class that is in two parts got one."""
        for class_id in self.wanted:
            if self.scored[class_id]:
                continue
            holders = rng.permutation(self.holders[class_id]).tolist()
            own_target = self.share * sum(self.counts[part][class_id] for part in holders)
            excess = {
                part: max(self.counts[part][class_id] - 1.5 * own_target, self.sizes[part] - self.target, 0)
                for part in holders
                if self._may_take(part)
            }
            if excess:
                self._take(min(excess, key=excess.__getitem__))
        return all(self.scored[each] or len(self.holders[each]) == 1 for each in self.wanted)

    def _fill(self, order: list[int]) -> None:
        """A part counts towards its rarest class. What a class cannot use, the next one gets."""
        rarity = {class_id: place for place, class_id in enumerate(self.rarest_first)}
        strata: dict[int, list[int]] = {each: [] for each in [*self.rarest_first, _BACKGROUND]}
        for part in order:
            strata[min(self.counts[part], key=rarity.__getitem__, default=_BACKGROUND)].append(part)
        room = 0.0
        for stratum in strata.values():
            room += sum(self.sizes[part] * (self.share - (part in self.chosen)) for part in stratum)
            for part in stratum:
                if self.sizes[part] <= room + 0.5 and self._may_take(part):
                    room -= self._take(part)
        for part in sorted(order, key=self.sizes.__getitem__):
            if self.sizes[part] < 2 * room and self._may_take(part):  # it then comes closer to the share
                room -= self._take(part)

    def _may_take(self, part: int) -> bool:
        is_last = len(self.chosen) + 1 == len(self.sizes)
        is_needed = any(self.scored[each] + 1 == len(self.holders[each]) for each in self.counts[part])
        return not (part in self.chosen or is_last or is_needed)

    def _take(self, part: int) -> int:
        self.chosen.add(part)
        self.scored.update(self.counts[part].keys())
        return self.sizes[part]
