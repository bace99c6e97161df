# Overlapping windows are reduced one axis at a time, so a pool of 7x7 takes 14 terms and not 49.

# How many times fewer terms there must be, to pay for storing the first pass.
param min_saving = 2

rule separate_window: real
  v @ (tensor [..] _)
  if dtype(v) == f32 and is_reduction(v) and is_static(terms(v)) and has_window(v)
  let [total @ ((max [k, ..others] read @ (_[..] ?? _)) | (sum [k, ..others] read @ (_[..] ?? _)))] =
    reductions(body(v))
  let x[..j] ?? default = read
  # Padding must count the same once as many times.
  if default is none or is_number(default) and (total is (max [..] _) or default is 0)
  let [axis, steps] = [axis_along(read, k), [window_step(v, j, other) for other in others]]
  if not none in [window_step(v, j, k), ..steps] and not uses(splice(j, axis, []), k) and not uses_any(j[axis], others)
  if min_saving * (prod(steps) * extent(k) + terms(v) // max(1, extent(k))) <= terms(v) and terms(v) > 0
  let [along] = [i for i in moving_loops(v) if uses(j[axis], i)]
  let strips = tensor [..p < splice(shape(x), axis, [extent(along)])]
    reduced_like(total, [extent(k)], at ->
      x[..splice(p, axis, [substitute(j[axis], [along, k], [p[axis], ..at])])] ?? default)
  if not known(trips(strips) > trips(v))
  => with_part(v, total, reduced_like(total, [extent(other) for other in others], at ->
    substitute(strips[..splice(j, axis, [along])] ?? default, others, at)))

# How far apart the windows are on the axis that a loop of theirs walks; none unless there are several, at equal steps.
fn window_step(v, indices, k) = first(
  step for index in indices if is_index(index) and uses(index, k)
  for i in moving_loops(v)
  let step = stride(index, i)
  if step != none and is_static(step) and step > 0)
