# The machine. A host replaces these defaults with its own values; golden files keep them, and so pass on any host.

# How many f32 fit a vector of the microkernels.
param lanes = 16

# How many columns the matrix microkernel keeps in registers.
param tile_columns = 64

# The size of one core's second-level cache.
param level_2_cache = 1 MiB
