# The machine. A host replaces these defaults with its own values; golden files keep them, and so pass on any host.

# How many f32 fit a vector of the microkernels.
param lanes = 16

# How many columns the matrix microkernel keeps in registers.
param tile_columns = 64

# 1 if products may round their factors to bf16, and the machine has instructions that make it worth it.
param bf16_products = 0

# 1 if one instruction multiplies four u8 by four i8, and the same for four i8 by four i8.
param unsigned_byte_products = 1
param signed_byte_products = 0

# 1 if one instruction widens a vector of f16.
param half_conversions = 1

# 1 if vector additions have units of their own, beside those that multiply.
param spare_adders = 0

# How many threads run a model.
param machine_threads = 2

# The size of one core's second-level cache, and how many bytes it delivers in a cycle.
param level_2_cache = 1 MiB
param level_2_width = 64

# The CPU's code generator reads the next ten. A strip writes out the innermost terms of a reduction if they are at most
# so many, with fewer than so many scalar nodes in all.
param max_straight_terms = 49
param max_straight_size = 400

# It takes rows up to this length as one long row, and cuts a row into at most so many parts of a concatenation.
param max_joined_row = 127
param max_stretches = 64

# A reduction that is the same in all its lanes fills them with its terms, if it has this many.
param min_row_terms = 8

# A scan or a scatter takes rows of at least this length in vectors, so many at a time.
param min_row_elements = 8
param row_vectors = 4

# The keys that pay for waking one more thread in a sort.
param keys_per_thread = 16384

# The matrix microkernel keeps so many rows in registers, and takes so many in each pass over the columns. Those are also
# the most that it can.
param tile_rows = 6
param block_rows = 288

# Whether sums of i32 products count as products, and whether a factor may be any expression, not only a read.
param integer_products = false
param fused_factors = false

# A GPU's adapter: 1 if it is a program that runs on the CPU; how many storage buffers a shader can use, and how
# large; and the memory that the threads of a workgroup share.
param software_adapter = 0
param max_bindings = 8
param max_binding_bytes = 128 MiB
param workgroup_memory = 16 KiB

# For `--emit onnx`: the opset that is being written.
param opset = 7

# No extent that a rule sees rests on a guess that no run will check, so a rule that tests this always goes on.
param guessed_shapes = 0
