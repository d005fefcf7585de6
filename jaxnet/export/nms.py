"""Non-maximum suppression as the end of an ONNX graph."""

import re

import numpy as np
import onnx

from jaxnet.export.editing import set_constants, set_nodes
from jaxnet.export.graph import convert_nodes, declare
from jaxnet.formats.onnx_metadata import KEPT_SHAPE_OUTPUT
from jaxnet.layers.heads.shapes import ShapeHead
from jaxnet.layers.onnx_graph import Node, Output
from jaxnet.shapes import shape_type

_SIGNATURE = """
nms (float[batch, n, 4] boxes, float[batch, n, classes] scores) => (float[{batch}, {rows}, 6] detections)
"""

# For a fixed batch size, `all_images` is a constant instead.
_NUMBER_IMAGES = """
    scores_shape = Shape (scores)
    batch_size = Gather (scores_shape, zero)
    all_images = Range (zero, batch_size, one)
"""

# ONNX's operator lists what it keeps of all images together, as rows (image, class, box). Each image then
# ranks that whole list, in which the rows of other images come after the rows of zeros.
_PLAIN = """
    by_class = Transpose <perm = [0, 2, 1]> (scores)
    kept = NonMaxSuppression <center_point_box = 1> (boxes, by_class, most, iou_limit, least_score)
    image_ids = Gather <axis = 1> (kept, just_0)
    class_ids = Gather <axis = 1> (kept, just_1)
    box_ids = Gather <axis = 1> (kept, columns_0_2)

    cxcywh = GatherND (boxes, box_ids)
    centres, sizes = Split <axis = 1> (cxcywh)
    half_sizes = Mul (sizes, half)
    top_left = Sub (centres, half_sizes)
    bottom_right = Add (centres, half_sizes)
    kept_scores = GatherND (by_class, kept)
    score_column = Unsqueeze (kept_scores, just_1)
    class_column = Cast <to = 1> (class_ids)
    rows = Concat <axis = 1> (top_left, bottom_right, score_column, class_column)
    padded_rows = Pad (rows, rows_after)

    image_column = Unsqueeze (all_images, just_1)
    image_row = Transpose (image_ids)
    is_own = Equal (image_column, image_row)
    own_scores = Where (is_own, kept_scores, last_rank)
    ranks = Pad (own_scores, columns_after)
    best_scores, best_rows = TopK <axis = 1> (ranks, most)
    found = Gather (padded_rows, best_rows)
"""

# For shapes, each kind of NMS also tells from which of the n slots each row of `found` came.
_PLAIN_SLOTS = """
    kept_slots = Gather <axis = 1> (box_ids, one)
    padded_slots = Pad (kept_slots, slots_after)
    found_slots = Gather (padded_slots, best_rows)
"""

# ONNX has no operator for DIoU-NMS or rotated NMS. The k pairs of box and class that pass the threshold
# become columns, `[batch, values, k]`. Each turn takes each image's best, and zeroes the scores that it
# suppresses.
_COLUMNS = """
    pair_scores = Flatten (scores)
    passes = Greater (pair_scores, least_score)
    pass_marks = Cast <to = 7> (passes)
    counts = ReduceSum <keepdims = 0> (pass_marks, just_1)
    highest_count = ReduceMax (counts)
    k = Max (highest_count, just_1)
    passing_scores = Where (passes, pair_scores, nothing)
    top_scores, pairs = TopK (passing_scores, k)

    pair_row = Unsqueeze (pairs, just_1)
    class_ids = Mod (pair_row, class_count)
    box_ids = Div (pair_row, class_count)
    box_places = Expand (box_ids, four_rows)
    box_columns = Transpose <perm = [0, 2, 1]> (boxes)
    cxcywh = GatherElements <axis = 2> (box_columns, box_places)
    centres, sizes = Split <axis = 1> (cxcywh)
    half_sizes = Mul (sizes, half)
    low = Sub (centres, half_sizes)
    high = Add (centres, half_sizes)
    areas = ReduceProd <axes = [1]> (sizes)
    score_row = Unsqueeze (top_scores, just_1)
    class_row = Cast <to = 1> (class_ids)
    columns = Concat <axis = 1> (low, high, class_row, centres, areas)
"""

_LOOP = """
    scores_left, picks, picked_slots = Loop (turns, always, score_row) <body = pick (
        int64 turn, bool going, float[batch, 1, k] waiting
    ) => (bool goes_on, float[batch, 1, k] still_waiting, float[batch, 6] pick, int64[batch, 1, 1] slot) {
        best_score, best = TopK (waiting, just_1)
        best_places = Expand (best, eight_rows)
        best_column = GatherElements <axis = 2> (columns, best_places)
        best_low, best_high, best_class, best_centre, best_area = Split <axis = 1> (best_column, parts)
        OVERLAP
        is_close = Greater (overlap, iou_limit)
        is_of_class = Equal (class_row, best_class)
        is_suppressed = And (is_close, is_of_class)
        unsuppressed = Where (is_suppressed, nothing, waiting)
        no_score = Sub (best_score, best_score)
        still_waiting = ScatterElements <axis = 2> (unsuppressed, best, no_score)
        next_score = ReduceMax <keepdims = 0> (still_waiting)
        goes_on = Greater (next_score, nothing)

        best_values = Concat <axis = 1> (best_low, best_high, best_score, best_class)
        is_found = Greater (best_score, nothing)
        values_or_zeros = Where (is_found, best_values, nothing)
        pick = Flatten (values_or_zeros)
        slot = GatherElements <axis = 2> (box_ids, best)
    }>
    rows = Transpose <perm = [1, 0, 2]> (picks)
    padded_rows = Pad (rows, picks_after)
    found = Slice (padded_rows, just_0, most, just_1)
"""

_LOOP_SLOTS = """
    slots_by_turn = Squeeze (picked_slots, axes_2_3)
    found_slots = Transpose (slots_by_turn)
"""

_DIOU = """
        inner_low = Max (low, best_low)
        inner_high = Min (high, best_high)
        inner_spans = Sub (inner_high, inner_low)
        inner_sizes = Relu (inner_spans)
        shared = ReduceProd <axes = [1]> (inner_sizes)
        both_areas = Add (areas, best_area)
        union = Sub (both_areas, shared)
        iou = Div (shared, union)

        outer_low = Min (low, best_low)
        outer_high = Max (high, best_high)
        outer_sizes = Sub (outer_high, outer_low)
        diagonal = ReduceSumSquare <axes = [1]> (outer_sizes)
        offsets = Sub (centres, best_centre)
        distance = ReduceSumSquare <axes = [1]> (offsets)
        relative_distance = Div (distance, diagonal)
        penalty = Pow (relative_distance, exponent)
        overlap = Sub (iou, penalty)
"""

# The corners' x and y as columns, `[batch, 4, k]` each.
_CORNER_COLUMNS = """
    slot_column = Transpose <perm = [0, 2, 1]> (box_ids)
    pair_corners = GatherND <batch_dims = 1> (slot_values, slot_column)
    corner_columns = Transpose <perm = [3, 0, 2, 1]> (pair_corners)
    xs = Gather (corner_columns, zero)
    ys = Gather (corner_columns, one)
"""

# A NaN passes no threshold, and so would read as an image without objects. It fills that image's rows
# instead. Only a sum that is NaN fails the comparison.
_SHOW_NAN = """
    score_sums = ReduceSum (scores, axes_1_2)
    box_sums = ReduceSum (boxes, axes_1_2)
    sums = Add (score_sums, box_sums)
    are_numbers = Greater (sums, lowest)
    detections = Where (are_numbers, found, not_a_number)
"""

# A mask takes some work, so shapes are made only for as many rows as the fullest image has. `row_numbers`
# count from 1, and are 0 for the rows of zeros.
_FILLED_ROWS = """
    found_scores = Gather <axis = 2> (found, just_4)
    is_filled = Greater (found_scores, nothing)
    filled_marks = Cast <to = 7> (is_filled)
    marks_so_far = CumSum (filled_marks, one)
    row_numbers = Mul (marks_so_far, filled_marks)
    last_number = ReduceMax <keepdims = 0> (row_numbers)
    filled_count = Max (last_number, just_1)
    filled_rows = Slice (found, just_0, filled_count, just_1)
    filled_slots = Slice (found_slots, just_0, filled_count, just_1)
    filled_slot_column = Unsqueeze (filled_slots, just_2)
    filled_values = GatherND <batch_dims = 1> (slot_values, filled_slot_column)
"""

_INTEGERS = {
    "zero": 0,
    "one": 1,
    "just_0": [0],
    "just_1": [1],
    "just_2": [2],
    "just_4": [4],
    "axes_1_2": [1, 2],
    "axes_2_3": [2, 3],
    "columns_0_2": [0, 2],
    "four_rows": [1, 4, 1],
    "eight_rows": [1, 8, 1],
    "parts": [2, 2, 1, 2, 1],
}


def append_nms(
    proto: onnx.ModelProto,
    rows: int,
    least_score: float,
    iou_limit: float,
    exponent: float | None = None,
    shape_head: ShapeHead | None = None,
) -> None:
    """Replaces the outputs `boxes` and `scores` by `detections`, `[batch, rows, 6]`.

    Its rows are `(x1, y1, x2, y2, score, class)`, the best first, and then zeros. If the net gives a NaN for
    an image, all of that image's rows are NaN.

    Args:
        exponent: For DIoU-NMS, as in `non_max_suppression`.
        shape_head: That of the net's further outputs. One takes their place, with the shape of each row.
    """
    _, scores, *shapes = proto.graph.output
    is_rotated = shape_head is not None and shape_type(shape_head.kind).replaces_box
    batch, _, classes = (side.dim_value for side in scores.type.tensor_type.shape.dim)  # 0 if it is not fixed
    if is_rotated:
        body, slots = _COLUMNS + _CORNER_COLUMNS + _LOOP.replace("OVERLAP", ""), _LOOP_SLOTS
    elif exponent is not None:
        body, slots = _COLUMNS + _LOOP.replace("OVERLAP", _DIOU), _LOOP_SLOTS
    else:
        body, slots = _PLAIN, _PLAIN_SLOTS
    body += _SHOW_NAN
    if shapes:
        body += slots + _FILLED_ROWS
        _rename(proto.graph, shapes[0].name, "slot_values")
    integers = _INTEGERS | {
        "class_count": [classes],
        "turns": rows,
        "most": [rows],
        "rows_after": [0, 0, rows, 0],
        "slots_after": [0, rows],
        "columns_after": [0, 0, 0, rows],
        "picks_after": [0, 0, 0, 0, rows, 0],
    }
    if batch:
        integers["all_images"] = list(range(batch))
    elif "all_images" in body:
        body = _NUMBER_IMAGES + body
    floats = {"least_score": [least_score], "iou_limit": [iou_limit], "exponent": exponent or 0}
    floats |= {"half": 0.5, "nothing": 0, "last_rank": -1, "lowest": -1e30, "not_a_number": np.nan}
    constants: dict[str, np.ndarray] = {"always": np.array(True)}
    constants |= {name: np.array(value, np.float32) for name, value in floats.items()}
    constants |= {name: np.array(value, np.int64) for name, value in integers.items()}
    used_names = re.findall(r"\w+", body)  # a runtime warns of any other constant
    set_constants(proto.graph, {name: value for name, value in constants.items() if name in used_names})

    nms = onnx.parser.parse_graph(_SIGNATURE.format(batch=batch or "batch", rows=rows) + "{" + body + "}")
    if is_rotated:
        _insert_rotated_overlap(nms, proto.graph)
    proto.graph.node.extend(nms.node)
    outputs = list(nms.output)
    if shape_head:
        value_shape = tuple(side.dim_value for side in shapes[0].type.tensor_type.shape.dim[2:])
        name = KEPT_SHAPE_OUTPUT[shape_head.kind.task]
        shape = _append_kept_shapes(proto.graph, shape_head, (rows, *value_shape), name)
        outputs.append(declare(name, shape, batch or "batch"))
    del proto.graph.output[:]
    proto.graph.output.extend(outputs)


def _insert_rotated_overlap(nms: onnx.GraphProto, outer: onnx.GraphProto) -> None:
    """Gives the loop its `overlap`, whose constants go to the outer graph."""
    given = {Node("input"): tensor for tensor in ("xs", "ys", "best")}
    overlap = _rotated_iou(*given)
    operations, constants = convert_nodes([overlap], given | {overlap: "overlap"}, prefix="rotated_")
    (turn,) = (node.attribute[0].g for node in nms.node if node.op_type == "Loop")
    find_best, *rest = turn.node
    set_nodes(turn, [find_best, *operations, *rest])
    outer.initializer.extend(constants)


def _rotated_iou(xs: Node, ys: Node, best: Node) -> Node:
    """`[batch, 1, k]`: the IoU of each parallelogram with the one in the column `best`.

    An affine map keeps the IoU, so all corners go into the coordinates (u, v) in which the best is the unit
    square.
    """

    def corner(values: Node, number: int) -> Node:
        return values.take(1, [number])

    best_places = best.op("Expand", [1, 4, 1])
    best_xs, best_ys = (each.op("GatherElements", best_places, axis=2) for each in (xs, ys))
    origin_x, origin_y = corner(best_xs, 0), corner(best_ys, 0)
    right_x, right_y = corner(best_xs, 1) - origin_x, corner(best_ys, 1) - origin_y
    down_x, down_y = corner(best_xs, 3) - origin_x, corner(best_ys, 3) - origin_y
    determinant = right_x * down_y - right_y * down_x
    x, y = xs - origin_x, ys - origin_y
    u = (x * down_y - y * down_x) / determinant
    v = (y * right_x - x * right_y) / determinant

    # The area within the square is the sum of the signed strips under the edges, clipped to 0..1. That takes
    # no list of crossings, and edges that coincide are no special case.
    next_u, next_v = u.take(1, [1, 2, 3, 0]), v.take(1, [1, 2, 3, 0])
    run, rise = next_u - u, next_v - v
    slope = rise / run
    first_u = u.clip(0, 1)
    width = next_u.clip(0, 1) - first_u
    first_v = v + slope * (first_u - u)
    strips = width * _clipped_mean(first_v, first_v + slope * width)
    shared = width.op("Equal", 0.0).op("Where", 0.0, strips).sum(1).op("Abs")

    area = (corner(run, 3) * corner(rise, 0) - corner(rise, 3) * corner(run, 0)).op("Abs")
    return shared / (area + 1 - shared)


def _clipped_mean(first: Node, last: Node) -> Node:
    """The mean of a value that goes evenly from `first` to `last`, once it is clipped to 0..1."""
    low, high = first.op("Min", last), first.op("Max", last)
    low_inside, high_inside = low.clip(0, 1), high.clip(0, 1)
    integral_inside = (high_inside - low_inside) * high_inside.op("Mean", low_inside)
    integral_beyond = high.op("Max", 1.0) - low.op("Max", 1.0)
    span = high - low
    return span.op("Greater", 0.0).op("Where", (integral_inside + integral_beyond) / span, low_inside)


def _append_kept_shapes(
    graph: onnx.GraphProto, head: ShapeHead, value_shape: tuple[int, ...], name: str
) -> tuple[int, ...]:
    """Adds the tensor of this name, with a shape or zeros for each row, and returns its sides."""
    given = {
        Node("input"): tensor for tensor in ("filled_values", "filled_rows", "prototypes", "row_numbers")
    }
    values, rows, prototypes, row_numbers = given
    shapes, sides = head.export_kept(Output(values, value_shape), rows.slice(2, 0, 4), prototypes)
    one_row_before = np.zeros((2, 1 + len(sides)), int)
    one_row_before[0, 1] = 1
    after_zeros = shapes.op("Pad", one_row_before.ravel())
    end = after_zeros.op("GatherND", row_numbers, batch_dims=1)
    operations, constants = convert_nodes([end], given | {end: name}, prefix="kept_")
    graph.node.extend(operations)
    graph.initializer.extend(constants)
    return sides


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """Renames a tensor that no node reads."""
    (node,) = (node for node in graph.node if node.output[0] == old)
    node.name = f"to_{new}"
    node.output[0] = new
