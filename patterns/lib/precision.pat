# The types in which definitions compute. A sum or a count overflows a 16-bit float long before a result does, so those
# are widened first and rounded once, at the end.

fn as_type(x, T) = if dtype(x) == T then x else cast(x, T)

fn is_half(x) = dtype(x) in [f16, bf16]

# A tensor or a scalar in f32 if it is a 16-bit float. Anything else, and none, stays as it is.
fn unhalved(x) = if not x is none and is_half(x) then f32(x) else x

# Applies a function of a list of tensors, in f32 if the first is a 16-bit float.
fn at_least_f32(xs, f) = if is_half(xs[0]) then cast(f([unhalved(x) for x in xs]), dtype(xs[0])) else f(xs)

# Applies a function of tensors in a float type that is at least f32, and holds any 32-bit integer.
fn through_floats(x, f) = as_type(f(as_type(x, if dtype(x) in [f16, bf16, f32] then f32 else f64)), dtype(x))
