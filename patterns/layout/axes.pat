# Chooses the order of axes in memory. An op is stored in its new order behind a view, and the view folds into the op's
# users, which then follow suit. So a convolutional network changes layout once, where it starts.

fn moved_last(v, i) = {
  let axis = position(loops(v), i);
  stored_in_order(v, [..without(all_axes(v), [axis]), axis])
}

# The loops of v that only the first of two reads depends on.
fn own_loops(v, read, other) = [i for i in loops(v) if uses(read, i) and not uses(other, i)]

# The matrix microkernel wants the one axis of the weights innermost: for a convolution, channels last.
rule weight_axis_last: exact
  v @ (tensor [.., last] _)
  let [a, b] = factors(v)
  for [weights, data] in [[b, a], [a, b]]
  let [i] = own_loops(v, weights, data)
  if not last is i
  if len(own_loops(v, data, weights)) > 1 or is_constant(source(weights)) and not is_constant(source(data))
  => moved_last(v, i)

# The fewest filters in a group for which a grouped convolution is a batch of products.
param min_group = 4

rule split_groups: exact
  v @ (tensor [..i] whole)
  let [data, _] = factors(v)
  for [axis, f] in enumerate(i)
  let [size] = divisors(f, [data])
  if size >= min_group
  let others = splice(i, axis, [])
  let grouped = tensor [..others, g < extent(f) // size, n < size] substitute(whole, [f], [g * size + n])
  let stored = reshape(grouped, [..splice(shape(v), axis, []), extent(f)])
  => tensor [..i] stored[..others, f]

# An axis shorter than this fills no vector, so it is not worth having innermost.
param min_inner_extent = 4

# Any other op walks its main operand in the order that it lies in memory.
rule follow_layout: exact
  v @ (tensor [..] _)
  if not is_product(v)
  let [_, .., last] = moving_loops(v)
  if not is_view(v)
  let main = first(
    read for read in reads(body(v))
    if not is_constant(source(read)) and all(uses(read, i) for i in moving_loops(v)))
  if not main is none and not is_consecutive(main, last)
  for i in moving_loops(v)
  if is_consecutive(main, i) and not known(extent(i) < min(min_inner_extent, extent(last)))
  => moved_last(v, i)
