# ONNX's other operators that carry a state from one step to the next.

op onnx.LogCumSumExp(x; axis = 0) since 29 = through_floats(x, y -> {
  let axis = wrap(axis, rank(x));
  let nothing = fill(; shape = splice(shape(x), axis, []), value = -inf, dtype = dtype(y));
  let [_, totals] = for_each_trip(shape(x)[axis], [nothing], given -> {
    let [t, before] = given;
    let here = slice_at(y, axis, t);
    let total = tensor [..i < shape(before)] {
      let [high, low] = [max(before[..i], here[..i]), min(before[..i], here[..i])];
      if abs(high) == inf then high else high + log_1p(exp(low - high))
    };
    [total, total]
  });
  first_axis_to(totals, axis)
})

# Gaussian elimination, with the largest pivot of each column.
op onnx.Det(x: T[..batch, n, n]) since 11 = {
  let [_, product] = for_each_trip(n, [f64(x), fill(; shape = batch, value = 1, dtype = f64)], given -> {
    let [k, a, product] = given;
    let sizes = tensor [..i < batch, row < n] if row < k then f64(-1) else abs(a[..i, row, k]);
    let best = onnx.ArgMax(sizes; axis = -1, keepdims = 0);
    let swapped = tensor [..i < batch, row < n, column < n]
      a[..i, if row == k then best[..i] else if row == best[..i] then k else row, column];
    let pivot = i -> swapped[..i, k, k];
    [
      tensor [..i < batch, row < n, column < n] swapped[..i, row, column]
        - (if row > k and pivot(i) != 0 then swapped[..i, row, k] / pivot(i) * swapped[..i, k, column] else 0),
      tensor [..i < batch] product[..i] * (if best[..i] == k then pivot(i) else -pivot(i)),
    ]
  });
  cast(product, T)
}

# Each head's state is a matrix from keys to values, which decays and takes in one outer product for each token.
op onnx.LinearAttention(
  query: T[batch, length, _], key: T[batch, length, _], value: T[batch, length, _], past?, decay?, beta?;
  chunk_size = 64, kv_num_heads, q_num_heads, scale = 0.0, update_rule = "gated_delta", v_num_heads = 0, output_count
) since 27 = {
  require update_rule in ["linear", "gated", "delta", "gated_delta"], ["there is no rule called ", update_rule];
  require (decay != none) == contains(update_rule, "gated") and (beta != none) == contains(update_rule, "delta"),
    ["the rule ", update_rule, " takes a decay only if it is gated, and a beta only if it is a delta"];
  let heads = if v_num_heads == 0 then kv_num_heads else v_num_heads;
  let outputs = max(heads, q_num_heads);
  let by_head = pair -> for_each_head(split_heads(f32(pair[0]), pair[1]), pair[2]);
  let [q, k, v] =
    [by_head([query, q_num_heads, outputs]), by_head([key, kv_num_heads, heads]), by_head([value, heads, heads])];
  let [keys, values] = [shape(k)[3], shape(v)[3]];
  let first = if past == none then fill(; shape = [batch, heads, keys, values], value = 0, dtype = f32) else f32(past);
  require shape(first) == [batch, heads, keys, values], ["the past state ", past, " does not fit ", key, value];
  let rates = if decay == none then none else exp(split_heads(f32(decay), heads));
  let [last, ys, ..states] = for_each_trip(length, [first], given -> {
    let [t, state] = given;
    let row = x -> tensor [b < batch, h < shape(x)[1], _ < 1, j < shape(x)[3]] x[b, h, t, j];
    let column = x -> transpose(row(x); perm = [0, 1, 3, 2]);
    let decayed = if rates == none then state else column(rates) * state;
    let news = if beta == none then row(v) else
      reshape(f32(slice_at(beta, 1, t)), [batch, shape(beta)[2], 1, 1]) * (row(v) - matmul(row(k), decayed));
    let next = decayed + column(k) * news;
    [next, matmul(row(q), for_each_head(next, outputs)), ..(if output_count > 2 then [next] else [])]
  });
  let y = scaled(ys, if scale == 0 then 1 / sqrt(keys) else scale);
  [
    cast(reshape(transpose(y; perm = [1, 0, 2, 3, 4]), [batch, length, outputs * values]), T),
    ..[cast(s, dtype(past ?? query)) for s in [last, ..[first_axis_to(each, 1) for each in states]]],
  ]
}
