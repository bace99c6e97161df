# Lays out the factors of a product as the matrix microkernel reads them. The copies are ordinary ops: those of
# weights move to load time because hoist-constants finds them constant.

# The summed axis of the left factor goes innermost, as at the entry of a convolutional network.
rule summed_axis_last: exact
  v @ (tensor [..] _)
  let [left @ x[..i], _] = product(v)
  if not is_constant(x)
    and not any(is_consecutive(left, k) and not uses_any(i[axis_along(left, k)], loops(v)) for k in inner_loops(v))
  for k in inner_loops(v)
  let axis = position(i, k)
  if axis != none and axis < rank(x) - 1 and not uses(drop(i, axis + 1), k)
  => with_part(v, left, read_with_axis_last(x, i, axis))

# The element of x at i, read from a copy that has one axis moved innermost.
fn read_with_axis_last(x, i, axis) = {
  let order = [..without(all_axes(x), [axis]), axis];
  let copy = tensor [..j < pick(shape(x), order)] x[..[j[position(order, a)] for a in all_axes(x)]];
  copy[..pick(i, order)]
}

# The sum walks the left factor in the order that it lies in memory.
rule order_sum: exact
  v @ (tensor [..] _)
  let [left, _] = product(v)
  for total @ (sum [..k] term) in reductions(body(v))
  let ordered = sort_by(k, j -> axis_along(left, j))
  if not ordered is k
  => with_part(v, total, sum [..ordered] term)

# The loops that the right factor depends on, but for the column.
fn outer_loops(v, right) = [i for i in [..take(loops(v), -1), ..inner_loops(v)] if uses(right, i)]

# A widened weight is left narrow; clone-producers widens it a tile at a time.
fn is_weight(x) = is_constant(x) and not is_widened(x)

# Weights become panels as wide as the register tile, each contiguous and padded to whole vectors.
rule pack_weights: exact
  v @ (tensor [.., column] _)
  let [_, right @ w[..i]] = product(v)
  if is_weight(w) and is_static(extent(column)) and all(is_index(j) and stride(j, column) != none for j in i)
  let outer = outer_loops(v, right)
  let width = min(tile_columns, round_up(extent(column), lanes))
  if all(is_static(extent(j)) for j in outer) and not known(i == [0, ..outer, column] and shape(w)[-1] == width)
  let panels = tensor [panel < ceil_div(extent(column), width), ..j < [extent(j) for j in outer], lane < width]
    substitute(right, [..outer, column], [..j, panel * width + lane]) ?? 0
  => with_part(v, right, panels[column // width, ..outer, column % width])

# Any other right factor only needs its columns side by side, as the keys do in attention.
rule transpose_right: exact
  v @ (tensor [.., column] _)
  let [_, right @ x[..i]] = product(v)
  if not is_consecutive(right, column) and all(is_index(j) and stride(j, column) != none for j in i)
  let order = [..outer_loops(v, right), column]
  let copy = tensor [..order] right
  => with_part(v, right, copy[..order])

# The weights of any other sum are stored so that whole vectors of them can be loaded.
rule transpose_filter: exact
  v @ (tensor [..] _)
  if is_reduction(v) and not is_product(v) and not is_constant(v)
  let [.., lane] = moving_loops(v)
  for read @ w[..i] in factors(v) ?? []
  if is_weight(w) and not is_consecutive(read, lane)
  let axis = position(i, lane)
  if axis != none and any(is_consecutive(other, lane) for other in factors(v))
  => with_part(v, read, read_with_axis_last(w, i, axis))
