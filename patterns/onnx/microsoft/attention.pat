# ONNX Runtime's operators for attention, each through ONNX's own.

op com.microsoft.RotaryEmbedding(
  x, positions, cosines: _[_, half], sines;
  interleaved = 0, is_packed_batching = 0, num_heads = 0, rotary_embedding_dim = 0, scale = 1.0
) since 1 = {
  require is_packed_batching == 0, "is_packed_batching is not supported";
  require scale == 1, "a scale other than 1 is not supported";
  # A lone position is that of the first token.
  let positions = if rank(positions) == 2 then positions else {
    require count(positions) == 1, ["there must be one position, or one for each token, not ", positions];
    tensor [b < shape(x)[0], s < shape(x)[-2]] flat(positions)[0] + s
  };
  let num_heads = if num_heads == 0 then shape(x)[-1] // (2 * half) else num_heads;
  onnx.RotaryEmbedding(x, cosines, sines, positions; interleaved, num_heads, rotary_embedding_dim)
}

op com.microsoft.Attention(
  x: _[_, _, _], weights: _[_, width], bias?, mask?, past?, attention_bias?, past_sequence_length?;
  do_rotary = 0, mask_filter_value = -10000.0, num_heads, past_present_share_buffer = 0, qkv_hidden_sizes = none,
  rotary_embedding_dim = 0, scale = 0.0, unidirectional = 0
) since 1 = {
  require do_rotary == 0, "do_rotary is not supported";
  require past_present_share_buffer == 0, "past_present_share_buffer is not supported";
  let projected = plus_optional(matmul(unhalved(x), unhalved(weights)), bias);
  let [q, k, v] = side_by_side(projected, qkv_hidden_sizes ?? repeat(width // 3, 3));
  let pasts = [if past == none then none else unhalved(slice_at(past, 0, n)) for n in [0, 1]];
  let [y, keys, values, _] = com.microsoft.MultiHeadAttention(
    q, k, v, none, mask, attention_bias, ..pasts; mask_filter_value, num_heads, scale, unidirectional);
  let present = if not known(shape(k) == shape(v)) then []
    else [tensor [n < 2, ..i < shape(keys)] if n == 0 then keys[..i] else values[..i]];
  [as_type(result, dtype(x)) for result in [y, ..present]]
}

# The parts of x's last axis.
fn side_by_side(x, sizes) = onnx.Split(x, as_operand(sizes); axis = -1, output_count = len(sizes))

op com.microsoft.MultiHeadAttention(
  query, key?, value?, bias?, mask?, attention_bias?, past_key?, past_value?, past_sequence_length?, cache_indirection?;
  mask_filter_value = -10000.0, num_heads, scale = 0.0, unidirectional = 0
) since 1 = {
  require rank(query) == 3 and key != none and value != none, "packed queries, keys or values are not supported";
  require past_sequence_length == none and cache_indirection == none,
    "past_sequence_length and cache_indirection are not supported";
  let [batch, queries, width] = shape(query);
  let biases = if bias == none then [none, none, none] else side_by_side(bias, [width, width, count(bias) - 2 * width]);
  # Keys and values that are split into heads come from a cache, and have their bias already.
  let [q, k, v] =
    [plus_optional(unhalved(x), if rank(x) == 4 then none else b) for [x, b] in zip([query, key, value], biases)];
  let keys = shape(key)[-2] + (if past_key == none then 0 else shape(past_key)[2]);
  let penalties = if mask == none then attention_bias else plus_optional(
    map(unpadded_keys(mask, batch, queries, keys), kept -> cast(if kept then 0.0 else mask_filter_value, dtype(q))),
    attention_bias);
  let is_causal = if unidirectional == 1 and assume(shape(key)[-2] == queries) then 1 else 0;
  require is_causal == unidirectional or queries == 1, "unidirectional needs a new key for each query, or a lone query";
  let results = onnx.Attention(
    q, k, v, penalties, unhalved(past_key), unhalved(past_value); is_causal, kv_num_heads = num_heads,
    q_num_heads = num_heads, qk_matmul_output_mode = 2, scale = if scale == 0 then none else scale);
  [as_type(result, dtype(query)) for result in results]
}

# Whether each key is more than padding, in a shape that broadcasts to that of the scores.
fn unpadded_keys(mask, batch, queries, keys) = match shape(mask) {
  # Where each sequence ends, and then perhaps where each starts.
  [n] if assume(n == batch) or assume(n == 3 * batch + 2) => tensor [b < batch, _ < 1, _ < 1, j < keys] j < mask[b],
  [n] if assume(n == 2 * batch) => tensor [b < batch, _ < 1, _ < 1, j < keys] mask[batch + b] <= j and j < mask[b],
  [_, _] => reshape(broadcast(mask > 0; shape = [batch, keys]), [batch, 1, 1, keys]),
  [_, _, _] => reshape(broadcast(mask > 0; shape = [batch, queries, keys]), [batch, 1, queries, keys]),
  # One mask for the longest sequence, whose rows are positions.
  [_, 1, _, _] => tensor [b < batch, _ < 1, s < queries, j < keys] mask[b, 0, keys - queries + s, j] > 0,
  _ => { require false, ["the mask ", mask, " does not fit ", batch, " sequences of ", keys, " keys"]; none },
}

# `last` holds the position of each sequence's last token, and `longest` the greatest length, the new tokens included.
op com.microsoft.GroupQueryAttention(
  query: _[batch, queries, width], key?, value?, past_key?, past_value?, last, longest, cosines?, sines?, positions?,
  attention_bias?, head_sink?, k_scale?, v_scale?, q_norm_weight?, k_norm_weight?, query_seqlens?;
  causal = 1, do_rotary = 0, k_norm_epsilon = none, k_quant_type = "NONE", kv_cache_bit_width = 0, kv_num_heads,
  local_window_size = -1, num_heads, q_norm_epsilon = none, qk_norm_epsilon = 1e-6, qk_output = 0,
  rotary_interleaved = 0, scale = 0.0, sliding_window_cache = 0, smooth_softmax = 0, softcap = 0.0,
  v_quant_type = "NONE"
) since 1 = {
  require k_quant_type == "NONE" and v_quant_type == "NONE", "k_quant_type and v_quant_type are not supported";
  require q_norm_weight == none and k_norm_weight == none, "q_norm_weight and k_norm_weight are not supported";
  require query_seqlens == none, "query_seqlens is not supported";
  require sliding_window_cache == 0, "sliding_window_cache is not supported";
  require qk_output == 0, "qk_output is not supported";
  require local_window_size == -1 or local_window_size > 0 and causal == 1, "a window must be causal, and not empty";
  require do_rotary == 0 or cosines != none and sines != none, "do_rotary needs cosines and sines";
  require count(last) == batch, "there must be one length for each batch entry";
  let heads = [num_heads, kv_num_heads, kv_num_heads];
  let parts =
    if key == none then side_by_side(query, [n * (width // sum(heads)) for n in heads]) else [query, key, value];
  require all(take(shape(x), 2) == [batch, queries] for x in parts), "there must be a key and a value for each query";
  let [q, k, v] = [split_heads(x, n) for [x, n] in zip(parts, heads)];

  let [total] = extents(longest);
  let lengths = i64(reshape(last, [batch])) + 1;
  # A first prompt may be padded on the right, and so be shorter than the queries.
  let starts = max(lengths - queries, 0);
  # Of the positions given for a first prompt, only the first counts.
  let places = tensor [b < batch, s < queries]
    if positions == none then starts[b] + s
    else if total == queries then positions[0, 0] + s
    else positions[b, s] ?? 0;
  let rotated = x -> if do_rotary == 0 then x else onnx.RotaryEmbedding(
    x, cosines, sines, places; interleaved = rotary_interleaved, rotary_embedding_dim = 2 * shape(cosines)[1]);
  let caches = [appended_cache(past_key, rotated(k), starts, total), appended_cache(past_value, v, starts, total)];

  let used = [tensor [..i < splice(shape(cache), 2, [total])] cache[..i] for cache in caches];
  let padding = tensor [b < batch, _ < 1, _ < 1, j < total] if j < lengths[b] then 0.0 else -inf;
  let [y, _, _, scores] = onnx.Attention(
    rotated(unhalved(q)), ..used, plus_optional(padding, attention_bias), none, none, starts + queries;
    is_causal = causal, left_window_size = max(local_window_size - 1, -1), qk_matmul_output_mode = 2,
    scale = if scale == 0 then none else scale, softcap);
  # A sink is one more score, whose value is zero, so it only takes its share from the others.
  let sink = if head_sink != none then per_channel(as_type(head_sink, dtype(y)), y) else 0;
  let drained = if head_sink == none and smooth_softmax != 1 then y else y * sigmoid(log_sum_exp(scores, [3]) - sink);
  [join_heads_as(query, as_type(drained, dtype(query))), ..caches]
}

# A cache with new entries from each sequence's start on, and zeros after them. It grows only if it has too little room.
fn appended_cache(past, new, starts, total) = {
  require past == none or splice(shape(past), 2, []) == splice(shape(new), 2, []), [past, " is no cache for ", new];
  tensor [..i < splice(shape(new), 2, [if past == none then total else max(total, shape(past)[2])])] {
    let entry = new[..splice(i, 2, [i[2] - starts[i[0]]])] ?? 0;
    if past != none and i[2] < starts[i[0]] then past[..i] ?? 0 else entry
  }
}
