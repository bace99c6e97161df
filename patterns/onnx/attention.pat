# ONNX's operators for transformers. Inside them a tensor is [batch, head, position, feature].

# A tensor of three axes has all its heads side by side in the last.
fn split_heads(x, heads) = match shape(x) {
  [batch, length, features] => {
    require heads > 0, "the number of heads must be given for an input of three axes";
    transpose(reshape(x, [batch, length, heads, features // heads]); perm = [0, 2, 1, 3])
  },
  [_, _, _, _] => x,
}

# y in the layout that x came in.
fn join_heads_as(x, y) = if rank(x) == 4 then y else {
  let [batch, heads, length, features] = shape(y);
  reshape(transpose(y; perm = [0, 2, 1, 3]), [batch, length, heads * features])
}

# Each head of x, repeated for the group of query heads that share it.
fn for_each_head(x, heads) = if shape(x)[1] is heads then x else {
  require heads % shape(x)[1] == 0, ["the heads of ", x, " do not divide ", heads];
  tensor [..i < splice(shape(x), 1, [heads])] x[..splice(i, 1, [i[1] // (heads // shape(x)[1])])]
}

# A product in which each head of b serves a group of a's. The rows of a group are stacked, so b is read only once.
fn product_by_group(a, b) = if known(shape(a)[1] == shape(b)[1]) then matmul(a, b) else {
  let [[batch, heads, rows, depth], groups] = [shape(a), shape(b)[1]];
  require heads % groups == 0, ["the heads of ", b, " do not divide ", heads];
  reshape(matmul(reshape(a, [batch, groups, heads // groups * rows, depth]), b), [batch, heads, rows, shape(b)[3]])
}

op onnx.Attention(
  query, key, value, mask?, past_key?, past_value?, lengths?;
  is_causal = 0, kv_num_heads = 0, left_window_size = -1, q_num_heads = 0, qk_matmul_output_mode = 0,
  right_window_size = -1, scale = none, softcap = 0.0, softmax_precision = none
) since 23 = {
  require (past_key == none) == (past_value == none), "past_key and past_value must be given together";
  require past_key == none or lengths == none, "nonpad_kv_seqlen cannot be given with a past";
  require qk_matmul_output_mode in range(4), "qk_matmul_output_mode must be from 0 to 3";
  let after = pair -> if pair[0] == none then pair[1] else concat(..pair; axis = 2);
  let q = split_heads(unhalved(query), q_num_heads);
  let k = after([past_key, split_heads(key, kv_num_heads)]);
  let v = after([past_value, split_heads(value, kv_num_heads)]);
  let [T, [_, heads, queries, features]] = [dtype(q), shape(q)];

  let factor = cast(scale ?? 1 / sqrt(f64(features)), T);
  let raw = product_by_group(map(q, e -> e * factor), transpose(as_type(k, T); perm = [0, 1, 3, 2]));
  let capped = if softcap == 0 then raw else map(raw, e -> softcap * tanh(e / softcap));
  let rows = take(shape(raw), -1);
  require mask == none or broadcast_shape(rows, take(shape(mask), -1)) == rows, ["the mask does not fit ", raw];
  require lengths == none or shape(lengths) == take(rows, 1), "there must be one length for each batch entry";
  let biased = tensor [..i < shape(raw)] {
    let [batch, _, row, column] = i;
    let offset =
      if past_key != none then shape(past_key)[2] else if lengths != none then lengths[batch] - queries else 0;
    let ahead = column - row - offset;
    let visible = (is_causal == 0 or ahead <= 0) and (lengths == none or column < lengths[batch])
      and (left_window_size < 0 or -left_window_size <= ahead)
      and (right_window_size < 0 or ahead <= right_window_size);
    if visible then masked(capped[..i], mask, i) else cast(-inf, T)
  };

  let wide = if softmax_precision != none and onnx_type(softmax_precision) == f64 then f64 else T;
  let weights = as_type(softmax(as_type(biased, wide); axis = 3), T);
  # A query that sees no key gives zeros, where softmax alone gives NaN.
  let guarded = select(equal(reduce_max(biased; axes = [3]), -inf), 0, weights);
  let y = join_heads_as(query, product_by_group(guarded, as_type(v, T)));
  [as_type(y, dtype(query)), k, v, as_type([raw, capped, biased, guarded][qk_matmul_output_mode], dtype(query))]
}

# A score under a mask, which hides every key beyond its own last.
fn masked(score, mask, i) = if mask == none then score else {
  let entry = mask[..broadcast_indices(take(shape(mask), -1), take(i, -1)), i[-1]];
  if dtype(mask) == bool then (if (entry ?? false) then score else -inf)
  else score + cast(entry ?? -inf, dtype(score))
}

op ai.onnx.preview.FlexAttention(
  query, key, value; prob_mod = none, scale = none, score_mod = none, softmax_precision = none
) since 1 = {
  let q = unhalved(query);
  let wide = if softmax_precision == none then dtype(q) else onnx_type(softmax_precision);
  let changed = pair -> if pair[0] is none then pair[1] else call_subgraph(pair[0], [pair[1]])[0];
  let raw = product_by_group(q, transpose(as_type(key, dtype(q)); perm = [0, 1, 3, 2]));
  let factor = cast(scale ?? 1 / sqrt(f64(shape(q)[3])), dtype(q));
  let scores = changed([score_mod, map(raw, e -> cast(e * factor, wide))]);
  let weights = as_type(changed([prob_mod, softmax(scores; axis = 3)]), dtype(q));
  as_type(product_by_group(weights, as_type(value, dtype(q))), dtype(query))
}

op onnx.TensorScatter(cache: T[batch, ..], update: T[..], starts?; axis = -2, mode = "linear") since 24 = {
  let axis = wrap(axis, rank(cache));
  let capacity = shape(cache)[axis];
  require mode in ["linear", "circular"], ["there is no mode of writing called ", mode];
  require axis > 0, "the sequence axis must not be the batch axis";
  require splice(shape(update), axis, [capacity]) == shape(cache) and shape(update)[axis] <= capacity,
    ["the update ", update, " does not fit ", cache];
  require starts == none or shape(starts) == [batch], "there must be one write index for each batch entry";
  let places = tensor [..i < take(shape(update), axis + 1), a < axis + 1] {
    let j = if starts == none then i[axis] else starts[i[0]] + i[axis];
    splice(i, axis, [if mode == "circular" then rem(j, capacity) else j])[a]
  };
  scatter_slices(cache, places, update)
}

op onnx.RotaryEmbedding(
  input, cosines, sines, positions?; interleaved = 0, num_heads = 0, rotary_embedding_dim = 0
) since 23 = {
  let x = split_heads(input, num_heads);
  let [batch, heads, length, features] = shape(x);
  let half = (if rotary_embedding_dim == 0 then features else rotary_embedding_dim) // 2;
  let angles = if positions == none then shape(cosines) else [..shape(positions), shape(cosines)[1]];
  require angles == [batch, length, half] and shape(sines) == shape(cosines), ["the angles do not fit ", input];
  # The two features that are rotated together are neighbours, or half the rotated width apart.
  let pair = if interleaved == 1 then [half, 2] else [2, half];
  let rotated = tensor [b < batch, h < heads, s < length, ..j < pair] {
    let [side, n] = if interleaved == 1 then reverse(j) else j;
    let feature = which -> unhalved(x[b, h, s, if interleaved == 1 then 2 * n + which else which * half + n]);
    let angle = if positions == none then [b, s, n] else [positions[b, s], n];
    let [cosine, sine] = [unhalved(cosines[..angle]), unhalved(sines[..angle])];
    as_type(feature(side) * cosine + feature(1 - side) * sine * (2 * side - 1), dtype(x))
  };
  let front = reshape(rotated, [batch, heads, length, 2 * half]);
  join_heads_as(input, tensor [..i < shape(x)] front[..i] ?? x[..i])
}

op onnx.SwiGLU(gate, x; alpha = 1.0) since 28 = through_floats(gate, g -> onnx.Swish(g; alpha) * as_type(x, dtype(g)))

op onnx.GeGLU(gate, x; approximate = "none") since 29 =
  through_floats(gate, g -> onnx.Gelu(g; approximate) * as_type(x, dtype(g)))
