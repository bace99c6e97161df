# Merges into a product what the matrix microkernel can do in registers: two additions, and then a clamp.

fn ends_in_registers(e, column) = match e {
  max(inner, limit) | min(inner, limit) if is_number(limit) and dtype(e) == f32 => ends_in_registers(inner, column),
  _ => is_sum_plus(e, column, 2),
}

fn is_sum_plus(e, column, room) = match e {
  sum [..] _ => true,
  inner + addend @ _[..] if room > 0 and is_consecutive(addend, column) => is_sum_plus(inner, column, room - 1),
  _ => false,
}

rule merge_epilogue: exact
  v @ (tensor [.., column] _)
  for x in inputs(v)
  if is_product(x) and is_map(v) and not is_lookup(v) and may_merge(v, x)
  let [_[.., column]] = reads_of(v, x)
  let merged = inline(v, x)
  if ends_in_registers(body(merged), column)
  => merged

# What scales a whole row of the left factor can scale the sum, as the total of a softmax does in attention.
rule scale_after_product: real
  v @ (tensor [..i] sum [..k] _)
  let [left @ x[..j], right] = product(v)
  if not shares_weights(v) and is_map(x) and use_count(x) == 1 and not is_lookup(x) and dtype(x) == f32
  let element @ _[..] * scale @ _[..] = substitute(body(x), loops(x), j)
  if not uses_any(scale, k) and uses_any(element, k)
  let sums = tensor [..i] sum [..k] element * right
  => tensor [..i] sums[..i] * scale
