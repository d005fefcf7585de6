"""`jaxnet fix`: a person's decisions on suspect labels, applied to the label files of a project."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from jaxnet.data.dataset import Dataset
from jaxnet.data.former_classes import FormerClasses
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.datafile import read_data
from jaxnet.formats.figures import NO_FIGURE, figures_of, with_figures
from jaxnet.formats.files import atomic_write, clean_path, read_bytes
from jaxnet.formats.fixes import (
    KEPT_DECISIONS,
    Decision,
    KeptDecisions,
    Label,
    image_key,
    read_decisions,
    write_decisions,
)
from jaxnet.formats.instances import NO_INSTANCES, Instances
from jaxnet.formats.labels import UNMOVED, are_same_boxes, edit_boxes
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.formats.shape_lines import parse_figure
from jaxnet.metrics.suspects import DUPLICATE
from jaxnet.projects.changing import opened_for_change, own_label_file, read_all_splits
from jaxnet.projects.folder import ProjectFolder, run_files
from jaxnet.projects.revision import OLD_LABELS, revising


@dataclass(frozen=True)
class Fixes:
    """What `Project.fix` made of a file's decisions.

    Attributes:
        changed: The labels that were added, deleted, moved or given another class.
        rejected: The suspects that no report will show again.
        done_before: The decisions that needed nothing more, as when a file is applied twice.
        refused: For each of the others, why it was not applied.
    """

    changed: int
    rejected: int
    done_before: int
    refused: tuple[JaxnetError, ...]

    def __str__(self) -> str:
        parts = [f"Labels changed: {self.changed}", f"rejections remembered: {self.rejected}"]
        parts += [f"done before: {self.done_before}"] if self.done_before else []
        parts += [f"refused: {len(self.refused)} (judge those in a new report)"] if self.refused else []
        return "; ".join(parts)


class _RefusedError(Exception):
    """Why one decision cannot be applied."""


@dataclass
class _ImageEdit:
    """The changes to one image's labels, which grow with each decision.

    Attributes:
        labels: Those that count, in the order of the label file.
        replaced: For some rows of `labels`, what takes their place. None deletes one.
    """

    image: str
    labels: Instances
    names: Sequence[str]
    shapes: ShapeKind | None
    replaced: dict[int, Label | None] = field(default_factory=dict)
    added: list[Label] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._before = _as_labels(self.labels, self.names)

    def rows_of(self, label: Label | None) -> list[int]:
        return [row for row, each in enumerate(self._before) if label and each.is_same(label)]

    def take(self, decision: Decision) -> None:
        """Enters a decision, or raises `_RefusedError`."""
        label, becomes = decision.label, decision.becomes
        if decision.accepted and becomes:
            if becomes.name not in self.names:
                raise _RefusedError(f"the project has no class {becomes.name!r}")
            if not all(becomes.box[2:]):
                raise _RefusedError("its new box has no size")
            self._check_shape(label, becomes)
            if (rows := self._rows_like(becomes)) and self.rows_of(label) in ([], rows):
                return  # the labels are as it wants them already
        if label:
            self._change(label, decision)
        elif becomes:
            if other := self._label_on(becomes):
                raise _RefusedError(f"the object has since been labelled {other.name!r}")
            self.added += [becomes] if decision.accepted else []

    def _check_shape(self, label: Label | None, becomes: Label) -> None:
        if becomes.shape:
            if not self.shapes:
                raise _RefusedError("it gives a shape, but the project has only boxes")
            try:
                parse_figure(becomes.shape, self.shapes)
            except JaxnetError as error:
                raise _RefusedError(f"its shape does not suit a project of {self.shapes} ({error})") from None
        elif label and not label.has_box_of(becomes):
            figures = figures_of(self.labels[self.rows_of(label)])
            if any(figure.outline for figure in figures):
                raise _RefusedError("the box follows from the object's outline, and it gives no new one")

    def _rows_like(self, label: Label) -> list[int]:
        """The objects that have the label's class, its box, and any shape that it gives."""
        if not label.shape:
            return self.rows_of(label)
        wanted = _changed(NO_INSTANCES, label, self.names, self.shapes)
        rows = self.rows_of(Label.of(wanted, 0, self.names))
        return [row for row in rows if are_same_boxes(self.labels[row], wanted)]

    def _change(self, label: Label, decision: Decision) -> None:
        free_rows = [row for row in self.rows_of(label) if row not in self.replaced]
        if not free_rows:
            raise _RefusedError(f"its label {label.name!r} {self._what_became_of(label)}")
        if decision.accepted:
            twins = [each for each in self._now() if each.name == label.name and each.is_on(label)]
            if decision.kind == DUPLICATE and not decision.becomes and len(twins) < 2:
                raise _RefusedError(f"its label {label.name!r} no longer has a duplicate")
            self.replaced[free_rows[-1]] = decision.becomes

    def _what_became_of(self, label: Label) -> str:
        other = self._label_on(label)
        if other is None:
            return "has since been deleted or moved"
        return "has since been moved" if other.name == label.name else f"has since become {other.name!r}"

    def _now(self) -> list[Label]:
        kept = (self.replaced.get(row, each) for row, each in enumerate(self._before))
        return [*filter(None, kept), *self.added]

    def _label_on(self, label: Label) -> Label | None:
        return max(filter(label.is_on, self._now()), key=label.iou, default=None)

    def applied_to(self, content: bytes, file: Path) -> bytes:
        changed = partial(_changed, names=self.names, shapes=self.shapes)
        replaced = {row: changed(self.labels[row], new) for row, new in self.replaced.items()}
        added = Instances.concatenate([changed(NO_INSTANCES, new) for new in self.added])
        return edit_boxes(content, file, replaced, added, self.shapes)


def fix_labels(path: StrPath, file: StrPath) -> Fixes:
    """See `Project.fix`."""
    decisions = read_decisions(file)
    with opened_for_change(path) as project:
        spec = project.manifest.read_cfg(project.cfg)
        if not spec.detectors:
            raise JaxnetError("is no detector, so it has no boxes to fix", project.path)
        data = read_data(project.data)
        splits = read_all_splits(data, spec)
        names = data.class_names(spec.classes) or tuple(map(str, range(spec.classes)))
        decisions = _in_present_terms(decisions, FormerClasses.read(project.path), names)
        edits = _edits_of(decisions, splits, project.data, names)
        if decisions and not edits:
            cause = f"names no image of {project.path}, which has none such as {decisions[0].image}"
            raise JaxnetError(f"{cause}; give the project that the report was made for", file)

        kept = KeptDecisions(project.data).all
        taken, refusals = _decide(decisions, edits, kept)
        if taken:
            _write(project, list(edits.values()), [*kept, *taken])

    changed = sum(len(edit.replaced) + len(edit.added) for edit in edits.values())
    rejected = sum(not each.accepted for each in taken)
    refused = tuple(
        JaxnetError(f"decision {number}, on {decisions[number - 1].image}, is refused: {cause}", file)
        for number, cause in sorted(refusals.items())
    )
    return Fixes(changed, rejected, len(decisions) - changed - rejected - len(refused), refused)


def _in_present_terms(
    decisions: Sequence[Decision], former: FormerClasses, names: Sequence[str]
) -> list[Decision]:
    """A report may be older than a renaming. One that names a dropped class is left to be refused."""
    renamed = {old: new for old, new in former.now.items() if new and old not in names}
    tidy = (each._replace(image=Path(clean_path(each.image)).as_posix()) for each in decisions)
    return [each.with_classes(renamed) or each for each in tidy]


def _edits_of(
    decisions: Sequence[Decision], splits: Mapping[str, Dataset], data_file: Path, names: Sequence[str]
) -> dict[str, _ImageEdit]:
    """One for each image that has decisions. Only the project's lists lead to files, never a decision."""
    wanted = {each.image for each in decisions}
    return {
        key: _ImageEdit(image, dataset.labels[index].counted, names, dataset.shapes)
        for dataset in splits.values()
        for index, image in enumerate(dataset.image_names)
        if (key := image_key(image, data_file)) in wanted
    }


def _decide(
    decisions: Sequence[Decision], edits: Mapping[str, _ImageEdit], kept: Sequence[Decision]
) -> tuple[list[Decision], dict[int, str]]:
    """Enters the decisions in `edits`. Returns those to remember, and by number why others are refused."""
    done = Counter(kept)
    seen = Counter[Decision]()
    fresh = {}
    refusals = {}
    for number, decision in enumerate(decisions, 1):
        edit = edits.get(decision.image)
        seen[decision] += 1
        if edit is None:
            refusals[number] = "the project has no such image"
            continue
        # Identical labels have identical decisions, one for each. Any more only repeat them.
        identical_labels = max(len(edit.rows_of(decision.label)), 1)
        if 0 < seen[decision] - done[decision] <= identical_labels:
            fresh[number] = decision
    refusals |= _contradictions(fresh, edits)

    taken = []
    # A new label is held against the others as they will be.
    for number, decision in sorted(fresh.items(), key=lambda entry: entry[1].label is None):
        try:
            if number not in refusals:
                edits[decision.image].take(decision)
                taken.append(decision)
        except _RefusedError as refusal:
            refusals[number] = str(refusal)
    return taken, refusals


def _contradictions(decisions: Mapping[int, Decision], edits: Mapping[str, _ImageEdit]) -> dict[int, str]:
    """Of two decisions on one label, neither is known to be the later."""
    by_rows = defaultdict(list)
    for number, decision in decisions.items():
        if rows := edits[decision.image].rows_of(decision.label):
            by_rows[decision.image, tuple(rows)].append(number)
    return {
        number: f"decisions {' and '.join(map(str, numbers))} are on one label"
        for (_, rows), numbers in by_rows.items()
        for number in numbers
        if len(numbers) > len(rows)
    }


def _write(project: ProjectFolder, edits: Sequence[_ImageEdit], decisions: Sequence[Decision]) -> None:
    """Sidecars need no change: ignored objects stay, and a corrected draft no longer counts as one."""
    changed = [edit for edit in edits if edit.replaced or edit.added]
    files = [own_label_file(project, edit.image, edit.labels, edit.shapes) for edit in changed]
    with revising(project.path, run_files, OLD_LABELS) as drafts:
        # A missing file is first made empty, so that the kept ones can restore all that was before.
        if not (project.path / KEPT_DECISIONS).exists():
            write_decisions(project.path / KEPT_DECISIONS, [])
        write_decisions(drafts / KEPT_DECISIONS, decisions)
        for edit, file in zip(changed, files, strict=True):
            present = project.path / file
            if not os.path.lexists(present):
                present.touch()
            with atomic_write(drafts / file) as draft:
                draft.write(edit.applied_to(read_bytes(present, "label file"), present))


def with_fixes(
    labels: Instances,
    decisions: Sequence[Decision],
    own: Instances,
    names: Sequence[str],
    shapes: ShapeKind | None,
) -> Instances:
    """Makes an image's fixes in other labels of it, as far as those lack them.

    Args:
        own: The project's labels. A fix that has been undone in them is not made again.
    """
    accepted = [each for each in decisions if each.accepted]
    if not accepted:
        return labels
    own_labels = _as_labels(own.counted, names)
    counted = labels.counted
    for decision in accepted:
        label, becomes = decision.label, decision.becomes
        given = _as_labels(counted, names)
        if becomes and becomes.name not in names:
            continue
        if label:
            rows = [row for row, each in enumerate(given) if each.is_same(label, UNMOVED)]
            if len(rows) > sum(each.is_same(label) for each in own_labels):
                row = rows[-1]
                parts = [counted[:row], _changed(counted[row], becomes, names, shapes), counted[row + 1 :]]
                counted = Instances.concatenate(parts)
        elif becomes and any(map(becomes.is_on, own_labels)) and not any(map(becomes.is_on, given)):
            counted = Instances.concatenate([counted, _changed(NO_INSTANCES, becomes, names, shapes)])
    return Instances.concatenate([counted, labels.ignored])


def _as_labels(labels: Instances, names: Sequence[str]) -> list[Label]:
    return [Label.of(labels, row, names) for row in range(len(labels))]


def _changed(old: Instances, new: Label | None, names: Sequence[str], shapes: ShapeKind | None) -> Instances:
    """What takes the place of one object, or of none. It keeps its shape unless it is given another."""
    if new is None:
        return NO_INSTANCES
    class_id = names.index(new.name)
    if len(old) and Label.of(old, 0, names).has_box_of(new) and not new.shape:
        return old.with_classes([class_id] * len(names))
    (figure,) = figures_of(old) or [NO_FIGURE]
    if shapes and new.shape:
        figure = parse_figure(new.shape, shapes)
    return with_figures(Instances.of(class_id, [new.box]), [figure], shapes)
