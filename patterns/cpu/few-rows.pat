# A product of few rows widens its narrow weights in registers, which then costs less than storing them.

param max_widening_rows = 3

# The terms of a block are summed before they are scaled.
fn blockwise(total) = match total {
  sum [block, ..inner] left * (weight * scale @ _[..]) if inner != [] and not uses_any(scale, inner) =>
    sum [block] (sum [..inner] left * weight) * scale,
  _ => total,
}

fn is_widened_for(v, w) = not is_scheduled(v) and is_widening(w) and use_count(w) == 1

rule widen_in_registers: real in tiles
  v @ (tensor [..] _)
  let [_, w[..]] = product(v)
  if is_widened_for(v, w) and known(prod(take(shape(v), -1)) <= max_widening_rows)
  let merged = inline(v, w)
  let [total, ..] = reductions(body(merged))
  => microkernel(with_part(merged, total, blockwise(total)), "wide", [4])

# If only a run knows how many rows there are, both ways are compiled, and one of them has all the terms.
rule widen_either_way: real in tiles
  v @ (tensor [..i] _)
  let [left @ x[..], w[k, ..j]] = product(v)
  if is_widened_for(v, w) and dtype(left) == f32 and not is_static(count(x)) and name(x) == "input"
  let [total @ (sum [k, ..inner] _)] = reductions(body(v))
  if is_static(terms(v)) and known(extent(k) == shape(w)[0]) and not uses(j, k)
  let stored_steps = min(extent(k), extent(k) * max(0, count(x) - max_widening_rows * terms(v)))
  let stored = tensor [step < stored_steps, ..rest < drop(shape(w), 1)] body_at(w, [step, ..rest])
  let many = tensor [..i] sum [step < stored_steps, ..inner] substitute(left, [k], [step]) * stored[step, ..j]
  let few = sum [step < extent(k) - stored_steps, ..inner] substitute(left * body_at(w, [k, ..j]), [k], [step])
  => microkernel(with_part(v, total, many[..i] + blockwise(few)), "wide", [4])
