# Turns the gathers of a sampler into loads of whole vectors.

# The fewest planes that must be sampled at the same places, and the most taps that are written out.
param min_sampled_planes = 16
param max_taps = 16

# Copying this many elements of the image takes about as long as gathering one.
param max_copied_per_tap = 4

# The planes go innermost, in a copy of the image and in the result. A pass along one axis, as in resizing, gathers too
# little to pay for that.
rule sample_planes_together: real
  v @ (tensor [..i] whole)
  if dtype(v) == f32 and is_static(terms(v)) and 0 < terms(v) and terms(v) <= max_taps
  let [total @ (sum [..k] term @ (weight * read | select(_, 0, weight * read)))] = reductions(whole)
  let x[..j] ?? default = read
  let looked_up = [index for index in j if not is_index(index)]
  if len(looked_up) > 1 and uses(looked_up, i[-1])
  if not known(count(x) > max_copied_per_tap * trips(v))
  for [plane, c] in enumerate(i)
  let axis = position(j, c)
  if axis != none and known(extent(c) >= min_sampled_planes) and not uses([weight, ..without(j, [c])], c)
  let pixel = if default is none then read_with_axis_last(x, j, axis) else nearest_or(default, x, j, axis)
  if not pixel is none
  let moved = rewrite(term, e -> if e is read then pixel else none)
  let unrolled = with_part(v, total, sum([substitute(moved, k, at) for at in all_positions(k)]))
  => stored_in_order(unrolled, [..without(all_axes(v), [plane]), plane])

# A strip looks up only what is there. So this reads the nearest pixel, and then drops it if it is the wrong one.
fn nearest_or(default, x, j, axis) = {
  let places = zip([narrowed(index) for index in j], shape(x));
  if not is_number(default) or not all(can_clamp(p, n) for [p, n] in places) then none else {
    let near = [if is_index(p) then p else clamp(p, 0, i32(n - 1)) for [p, n] in places];
    let inside = all_equal([[p, other] for [[p, _], other] in zip(places, near) if not is_index(p)]);
    select(inside, read_with_axis_last(x, [if is_index(p) then p else i64(p) for p in near], axis), default)
  }
}

fn can_clamp(p, n) = p != none and (if is_index(p) then known(0 <= p and p < n) else known(0 < n and n < 2 GiB))

# A strip has no i64.
fn narrowed(index) = if is_index(index) then index else match index { cast(p, _) if dtype(p) == i32 => p, _ => none }

fn all_equal(pairs) = match pairs {
  [[a, b]] => equal(a, b),
  [[a, b], ..rest] => logical_and(equal(a, b), all_equal(rest)),
}

fn all_positions(loops) = match loops {
  [] => [[]],
  [k, ..inner] => [[n, ..rest] for n in range(extent(k)) for rest in all_positions(inner)],
}
