"""The figures behind the choices that `new` makes."""

# The length of a training under any recipe but Darknet's.
WORK_ON_TWO_CORES = 1130  # for a pretrained net, in the seconds of `budget.py`; more cores get more
MOST_CORES = 16  # further ones gain little on so small a batch
EPOCHS = 60  # if that work allows them
FROM_SCRATCH_EPOCHS = 150
LEAST_UPDATES = 400  # a tiny set gets more epochs, to reach this many updates
MOST_UPDATES = 20_000  # a huge set gets fewer epochs, to stay within this many
LEAST_EPOCHS = 3
FROM_SCRATCH_LEAST_EPOCHS = 10
MOST_EPOCHS = 300
CROPS_PER_TILE = 0.25  # on tiles, an image counts as so many for each tile, but at most as its objects

# The batch under any recipe but Darknet's.
BATCH = 8  # twice the updates of 16 for the same work, in half the memory
SMALLEST_BATCH = 2
LEAST_UPDATES_PER_EPOCH = 2  # the batch is halved until the training set fills this many

# The longer side of the input, in pixels. The model's own size is the start.
FROM_SCRATCH_SIZE = 256  # takes the place of the default detector's own size
SMALLEST_SIZE = 96  # small images lower the size no further than this
LARGEST_SIZE = 640  # small objects raise the size no further than this
MOST_ENLARGEMENT = 1.25  # of the images' own resolution
# Twice the pixels buy more than twice the epochs, as long as the run shows either of these.
ENOUGH_EPOCHS = 15
ENOUGH_SAMPLES = 12_000

# An object's size is the square root of its area in the input, in pixels.
AMPLE_OBJECT_SIZE = 32  # a pretrained net's input grows until few are smaller, if the work allows it
COMFORTABLE_OBJECT_SIZE = 12  # any input grows until few objects are smaller, whatever the work
SMALLEST_OBJECT_SIZE = 8  # many smaller objects draw a warning
SMALL_OBJECT_SHARE = 0.2  # where "few" ends and "many" begins

# The shape of the input.
ELONGATED_ASPECT = 1.4  # images beyond this ratio of their sides get an oblong input
MOST_STRETCH = 2.0  # images that the input would distort by more than this are letterboxed
ODD_SHAPE_SHARE = 0.1  # of the images may go against either rule

# The starting weights.
FROZEN_STEM = 1  # layers of a pretrained detector. The first costs much to train, and has little to learn
LEAST_LAYERS_TO_FREEZE = 20  # in a smaller net it is too large a part
NEW_CLASS_PRIOR = 0.01  # the probability that a new class has before any training
CALIBRATION_IMAGES = 24  # on which batch norm's statistics are measured
CALIBRATION_PIXELS = 24 * 1280**2  # a larger input takes fewer of them
