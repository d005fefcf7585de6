"""The values that arguments such as `dialect` and `precision` take. `--help` lists them."""

AUGMENT_ON = ("auto", "host", "device")  # where the pixels of a batch are made
DIALECTS = ("alexeyab", "pjreddie")  # the forks of Darknet; the first is the default
LABEL_FORMATS = ("darknet", "coco", "voc")  # of pre-labels
PRECISIONS = ("auto", "float32", "tf32", "bfloat16", "float16")
RECONNECT_SECONDS = 60  # for which a camera or stream that has broken off is tried again
SHUFFLE_MODES = ("global", "files", "infile", "none", "replace")

# The values of `new --task`, with what a detector of each finds.
DETECT, SEGMENT, OBB, POSE = "detect", "segment", "obb", "pose"
SHAPE_TASKS = {DETECT: "boxes", SEGMENT: "instance masks", OBB: "oriented boxes", POSE: "keypoints"}
