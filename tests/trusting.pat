# Rules that believe all that they are told about shapes. export.py checks that they still write the same model.

rule shape_as_typed: exact
  v @ onnx.Shape(_; ..) if is_output(v) => literal(i64, shape(v), contents(v))

rule add_as_vectors: exact
  y @ onnx.Add(a, b) if rank(y) > 1 and shape(a) == shape(b) => reshape(flat(a) + flat(b), shape(y))

rule negate_the_only_row: exact
  onnx.Neg(x) if rank(x) > 0 and assume(shape(x)[0] == 1)
  => -reshape(reduce_sum(x; axes = [0]), shape(x))

# This is valid only where b is not broadcast.
rule multiply_as_vectors: exact
  y @ onnx.Mul(a, b) if dtype(y) == f32 and rank(y) > 1 and shape(y) == shape(a) and not is_static(count(b))
  => reshape(flat(a) * reshape(b, [count(a)]), shape(y))
