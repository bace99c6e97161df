# ONNX Runtime's fused activations, products and normalisations.

fn plus_optional(x, y) = if y == none then x else x + as_type(y, dtype(x))

op com.microsoft.Gelu(x) since 1 = gelu(x)
op com.microsoft.BiasGelu(x: T[.., n], bias: T[n]) since 1 = gelu(x + bias)
op com.microsoft.FastGelu(x, bias?) since 1 = gelu_tanh(plus_optional(x, bias))
op com.microsoft.QuickGelu(x; alpha = 1.702) since 1 = onnx.Swish(x; alpha)

op com.microsoft.FusedMatMul(a, b; alpha = 1.0, transA = 0, transB = 0, transBatchA = 0, transBatchB = 0) since 1 = {
  let [a, b] = [rows_inward_if(transBatchA, a), rows_inward_if(transBatchB, b)];
  scaled(onnx.MatMul(transposed_if(transA, a), transposed_if(transB, b)), alpha)
}

# Moves the first axis behind those of the batch.
fn rows_inward_if(flag, x) = if flag == 0 then x else {
  require rank(x) >= 3, [x, " has no batch to transpose"];
  transpose(x; perm = [..range(1, rank(x) - 1), 0, rank(x) - 1])
}

# ONNX Runtime puts this one in ONNX's own domain.
op onnx.SimplifiedLayerNormalization(x, scale; axis = -1, epsilon = 1e-5, stash_type = 1) since 1 = [
  onnx.RMSNormalization(x, scale; axis, epsilon),
  as_type(reciprocal_rms(f32_or_wider(x), axis, epsilon), onnx_type(stash_type)),
]

op com.microsoft.SkipLayerNormalization(x, skip, scale, shift?, bias?; epsilon = 1e-12) since 1 = {
  let total = plus_optional(x + skip, bias);
  [..onnx.LayerNormalization(total, scale, shift; epsilon), total]
}

# The second output is the mean that was subtracted, which is none.
op com.microsoft.SkipSimplifiedLayerNormalization(x, skip, scale, bias?; epsilon = 1e-12) since 1 = {
  let total = plus_optional(x + skip, bias);
  let [y, reciprocal] = onnx.SimplifiedLayerNormalization(total, scale; epsilon);
  [y, map(reciprocal, _ -> f32(0)), reciprocal, total]
}

op com.microsoft.EmbedLayerNormalization(
  words: _[batch, length], segments?, word_table, position_table, segment_table?, scale, shift, mask?, positions?;
  epsilon = 1e-12, mask_index_type = 1
) since 1 = {
  require (segments == none) == (segment_table == none), "segment ids and their embedding must be given together";
  require mask == none or shape(mask) == [batch, length], ["the mask does not fit ", words];
  let total = plus_optional(
    onnx.Gather(word_table, words) + onnx.Gather(position_table, positions ?? iota(; size = length)),
    if segments == none then none else onnx.Gather(segment_table, segments));
  let lengths = tensor [b < batch] if mask == none then i32(0) else sum [s < length] i32(mask[b, s] == 1);
  [onnx.LayerNormalization(total, scale, shift; epsilon)[0], lengths, total]
}
