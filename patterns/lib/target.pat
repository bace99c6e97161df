# The machine. A host replaces these defaults with its own values; golden files keep them, and so pass on any host.

# How many f32 fit a vector of the microkernels.
param lanes = 16

# How many columns the matrix microkernel keeps in registers.
param tile_columns = 64

# 1 if the inner loops of an op can be generated for vectors of that width.
param wide_strips = 1

# 1 if products may round their factors to bf16, and the machine has instructions that make it worth it.
param bf16_products = 0

# 1 if vector additions have units of their own, beside those that multiply.
param spare_adders = 0

# How many threads run a model.
param machine_threads = 2

# The size of one core's second-level cache, and how many bytes it delivers in a cycle.
param level_2_cache = 1 MiB
param level_2_width = 64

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
