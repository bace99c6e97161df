# Lays out the factors of a product as the matrix microkernel reads them. The copies are ordinary ops: those of
# weights move to load time because hoist-constants finds them constant.

# A shorter axis of floats, such as that of colours, takes longer to move than that saves.
param min_moved = 1

# The summed axis of the left factor goes innermost, as at the entry of a convolutional network.
rule summed_axis_last: exact
  v @ (tensor [..] _)
  let [left @ x[..i], _] = product(v)
  if not is_constant(x)
    and not any(is_consecutive(left, k) and not uses_any(i[axis_along(left, k)], loops(v)) for k in inner_loops(v))
  for k in inner_loops(v)
  let axis = position(i, k)
  if axis != none and axis < rank(x) - 1 and not uses(drop(i, axis + 1), k)
  if not (is_float(dtype(x)) and known(extent(k) < min_moved))
  => with_part(v, left, moved_then_padded(x, i, axis))

# A microkernel transposes only what is all there, so on the CPU any padding comes afterwards.
fn moved_then_padded(x, i, axis) = match x {
  tensor [..j] (y[..inner] ?? default)
    if not fused_factors and default != none and is_number(default) and rank(y) == rank(x)
    if is_index(inner[axis]) and known(inner[axis] == j[axis])
    => {
      let order = [..without(all_axes(x), [axis]), axis];
      let moved = pick(j, order);
      let padded = tensor [..moved] read_with_axis_last(y, inner, axis) ?? default;
      padded[..pick(i, order)]
    },
  _ => read_with_axis_last(x, i, axis),
}

# The sum walks the left factor in the order that it lies in memory.
rule order_sum: exact
  v @ (tensor [..] _)
  let [left, _] = product(v)
  for total @ (sum [..k] term) in reductions(body(v))
  let ordered = sort_by(k, j -> axis_along(left, j))
  if not ordered is k
  => with_part(v, total, sum [..ordered] term)

# A convolution with one filter has no columns to fill vectors with, so its channels do.
rule order_single_filter: real
  v @ (tensor [..] _)
  if is_reduction(v) and not is_product(v) and factors(v) != none and not reduces_along_rows(v)
  let [total @ (sum [..k] term)] = reductions(body(v))
  for j in take(k, -1)
  if runs_along_rows(v, j) and not uses_any([extent(other) for other in k], k)
  let others = without(k, [j])
  => with_part(v, total, sum [..others, j] term)

# The fewest rows that must use a computed right factor, such as the keys in attention, for rounding it to pay.
param min_rounded_rows = 192

fn is_worth_rounding(v, column) = bf16_products == 1 and region() == "program" and match product(v) {
  [left, right] => dtype(left) == f32 and can_pack(v, right, column) and is_consecutive(left, inner_loops(v)[-1])
    and (is_constant(source(right)) or is_consecutive(right, column)
      and known(prod([extent(i) for i in loops(v) if not uses(right, i)]) >= min_rounded_rows)),
  _ => false,
}

# With `--precision bf16`, a product rounds both its factors.
rule round_factors: approximate
  v @ (tensor [.., column] _)
  if is_worth_rounding(v, column)
  let [[left, right], [total @ (sum [..k] _)]] = [product(v), reductions(body(v))]
  if known(extent(k[-1]) >= 8 and extent(k[-1]) % 2 == 0)
  => with_part(v, total, sum [..k] rounded(left) * rounded(right))

# Rounded terms go in pairs, so an odd number of them gets one more, whose right factor is zero.
rule add_zero_term: real
  v @ (tensor [.., column] _)
  if is_worth_rounding(v, column)
  let [[x[..i], w[..j]], [total @ (sum [..others, k] _)]] = [product(v), reductions(body(v))]
  let axis = position(j, k)
  if known(extent(k) >= 7 and extent(k) % 2 == 1) and axis != none and axis_along(x[..i], k) == rank(x) - 1
  if known(shape(w)[axis] == extent(k)) and not uses(without(j, [k]), k)
  let [left, right] = [one_longer(x, rank(x) - 1), one_longer(w, axis)]
  => with_part(v, total, sum [..others, more < extent(k) + 1]
    left[..[substitute(n, [k], [more]) for n in i]] * right[..splice(j, axis, [more])])

fn one_longer(x, axis) = tensor [..j < splice(shape(x), axis, [shape(x)[axis] + 1])] x[..j] ?? 0

fn rounded(read) = match read { x[..i] => { let narrow = tensor [..j < shape(x)] bf16(x[..j]); f32(narrow[..i]) } }

fn unrounded(read) = match read {
  (tensor [..j] cast(x[..j], bf16))[..i] if dtype(x) == f32 and shape(x) == shape(source(read)) => x[..i],
  _ => read,
}

# The loops that the right factor depends on, but for the column.
fn outer_loops(v, right) = [i for i in [..take(loops(v), -1), ..inner_loops(v)] if uses(right, i)]

# A weight that is widened to f32 from integers is left narrow; clone-producers widens it a tile at a time.
fn is_weight(x) = is_constant(x) and (not is_widened(x) or not fused_factors and stored_type(x) != dtype(x))

# The smallest weight that is stored as bf16 if that loses nothing. One that stays in cache would gain nothing.
param min_narrowed = 128 KiB

# The matrix microkernel widens the floats of 16 bits as it reads them.
fact stored_type(w) = match w {
  _ if fused_factors or dtype(w) != f32 => dtype(w),
  tensor [..] cast(narrow, _) if dtype(narrow) in [f16, bf16] => dtype(narrow),
  _ => if bytes(w) >= min_narrowed and any_bits(w, 65535) is false then bf16 else f32,
}

fn panel_width(column) = min(tile_columns, round_up(extent(column), lanes))

fn can_pack(v, right, column) = is_static(extent(column)) and all(is_static(extent(j)) for j in outer_loops(v, right))
  and all(is_index(j) and stride(j, column) != none for j in indices(right))

# Weights become panels as wide as the register tile, each contiguous and padded to whole vectors.
rule pack_weights: exact
  v @ (tensor [.., column] _)
  let [_, right @ w[..i]] = product(v)
  if group_size(v) == 1 and is_weight(w) and can_pack(v, right, column)
  let [outer, width] = [outer_loops(v, right), panel_width(column)]
  if not (known(i == [0, ..outer, column] and shape(w)[-1] == width) or name(w) == "global")
  let is_widened_at_load = half_conversions == 0 and dtype(w) == f32 and stored_type(w) == f16 and region() == "program"
  let T = if is_widened_at_load then f32 else stored_type(w)
  let panels = tensor [panel < ceil_div(extent(column), width), ..j < [extent(j) for j in outer], lane < width]
    cast(substitute(right, [..outer, column], [..j, panel * width + lane]) ?? 0, T)
  let stored = if is_widened_at_load then global(panels, upstream(panels, x -> not is_root(x))) else panels
  => with_part(v, right, cast(stored[column // width, ..outer, column % width], dtype(w)))

# Where one instruction takes several terms, each column has those side by side. The last group is filled with zeros.
rule pack_groups: exact
  v @ (tensor [.., column] _)
  let [left @ x[..i], right] = product(v)
  let [group, [total @ (sum [..others, k] term)]] = [group_size(v), reductions(body(v))]
  if group > 1 and is_consecutive(left, k) and can_pack(v, right, column) and uses(right, k)
  if not (indices(right)[-1] is k and extent(k) is group and known(indices(right)[-2] == column))
  let [outer, width, groups] = [take(outer_loops(v, right), -1), panel_width(column), ceil_div(extent(k), group)]
  let fits = extent(k) == groups * group
  if fits or i[-1] is k
  let padded = if fits then x else tensor [..j < take(shape(x), -1), last < groups * group] x[..j, last] ?? 0
  let panels = tensor [
    panel < ceil_div(extent(column), width), ..j < [extent(j) for j in outer], q < groups, lane < width, n < group
  ] {
    let element = substitute(unrounded(right), [..outer, k, column], [..j, q * group + n, panel * width + lane]) ?? 0;
    cast(if q * group + n < extent(k) then element else 0, dtype(right))
  }
  => with_part(v, total, sum [..others, q < groups, n < group]
    cast(padded[..[substitute(j, [k], [q * group + n]) for j in i]], dtype(term))
      * cast(panels[column // width, ..outer, q, column % width, n], dtype(term)))

fn has_gaps(v, right, column) = not is_constant(source(right)) and known(terms(v) > max_cloned_columns)
  and known(shape(source(right))[-1] >= 2 * extent(column))

# Any other right factor only needs its columns side by side, as the keys do in attention. Its rows are brought
# together too, if a slice has left gaps between them.
rule transpose_right: exact
  v @ (tensor [.., column] _)
  let [_, right @ x[..i]] = product(v)
  if group_size(v) == 1 and (not is_consecutive(right, column) or has_gaps(v, right, column))
  if all(is_index(j) and stride(j, column) != none for j in i)
  let order = [..outer_loops(v, right), column]
  let copy = tensor [..order] right
  => with_part(v, right, copy[..order])

# The weights of any other sum are stored so that whole vectors of them can be loaded.
rule transpose_filter: exact
  v @ (tensor [..] _)
  if is_reduction(v) and not is_product(v) and not is_constant(v)
  let [.., lane] = if reduces_along_rows(v) then inner_loops(v) else moving_loops(v)
  for read @ w[..i] in factors(v) ?? []
  if is_weight(w) and not is_consecutive(read, lane)
  let axis = position(i, lane)
  if axis != none and any(is_consecutive(other, lane) for other in factors(v))
  => with_part(v, read, read_with_axis_last(w, i, axis))
