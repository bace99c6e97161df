# ONNX Runtime's fused activations, products and normalisations.

op com.microsoft.Gelu(x) since 1 = through_floats(x, y -> gelu(y))
op com.microsoft.BiasGelu(x: T[.., n], bias: T[n]) since 1 = through_floats(x, y -> gelu(plus_optional(y, bias)))
op com.microsoft.FastGelu(x, bias?) since 1 = through_floats(x, y -> gelu_tanh(plus_optional(y, bias)))
op com.microsoft.QuickGelu(x; alpha = 1.702) since 1 = onnx.Swish(x; alpha)

op com.microsoft.FusedMatMul(a, b; alpha = 1.0, transA = 0, transB = 0, transBatchA = 0, transBatchB = 0) since 1 = {
  let [a, b] = [rows_inward_if(transBatchA, a), rows_inward_if(transBatchB, b)];
  at_least_f32([transposed_if(transA, a), transposed_if(transB, b)], wide -> scaled(onnx.MatMul(..wide), alpha))
}

# Moves the first axis behind those of the batch.
fn rows_inward_if(flag, x) = if flag == 0 then x else {
  require rank(x) >= 3, [x, " has no batch to transpose"];
  transpose(x; perm = [..range(1, rank(x) - 1), 0, rank(x) - 1])
}

# ONNX Runtime puts this one in ONNX's own domain.
op onnx.SimplifiedLayerNormalization(x, scale; axis = -1, epsilon = 1e-5, stash_type = 1) since 1 = [
  onnx.RMSNormalization(x, scale; axis, epsilon),
  as_type(1 / root_mean_square(unhalved(x), axis, epsilon), onnx_type(stash_type)),
]

op com.microsoft.SkipLayerNormalization(x, skip, scale, shift?, bias?; epsilon = 1e-12) since 1 = {
  let total = plus_optional(unhalved(x) + unhalved(skip), bias);
  let [y, ..statistics] = onnx.LayerNormalization(total, unhalved(scale), unhalved(shift); epsilon);
  [as_type(y, dtype(x)), ..statistics, as_type(total, dtype(x))]
}

# The second output is the mean that was subtracted, which is none.
op com.microsoft.SkipSimplifiedLayerNormalization(x, skip, scale, bias?; epsilon = 1e-12) since 1 = {
  let total = plus_optional(unhalved(x) + unhalved(skip), bias);
  let [y, reciprocal] = onnx.SimplifiedLayerNormalization(total, unhalved(scale); epsilon);
  [as_type(y, dtype(x)), map(reciprocal, _ -> f32(0)), reciprocal, as_type(total, dtype(x))]
}

op com.microsoft.EmbedLayerNormalization(
  words: _[batch, length], segments?, word_table, position_table, segment_table?, scale, shift, mask?, positions?;
  epsilon = 1e-12, mask_index_type = 1
) since 1 = {
  require (segments == none) == (segment_table == none), "segment ids and their embedding must be given together";
  require mask == none or shape(mask) == [batch, length], ["the mask does not fit ", words];
  let total = plus_optional(
    unhalved(onnx.Gather(word_table, words))
      + unhalved(onnx.Gather(position_table, positions ?? iota(; size = length))),
    if segments == none then none else onnx.Gather(segment_table, segments));
  let lengths = tensor [b < batch] if mask == none then i32(0) else sum [s < length] i32(mask[b, s] == 1);
  let y = onnx.LayerNormalization(total, unhalved(scale), unhalved(shift); epsilon)[0];
  [as_type(y, dtype(scale)), lengths, as_type(total, dtype(scale))]
}
