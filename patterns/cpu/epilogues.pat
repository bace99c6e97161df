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
