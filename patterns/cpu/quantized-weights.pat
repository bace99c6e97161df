# Weights that are stored as integers stay that way, and each tile of a product widens its own panel of them. These
# rules make that a strip over consecutive memory.

fn is_dequantization(w) = is_constant(w) and is_widening(w) and not is_weight(w) and dtype(w) == f32

# Whatever varies with the column is stored in panels: the integers, and their scales and zero points.
rule pack_quantized: exact
  w @ (tensor [_, .., column] whole)
  if is_dequantization(w) and any(is_product(u) and source(product(u)[1]) == w for u in users(w))
  for read @ x[..i] in unique(reads(whole))
  let axis = position(i, column)
  if axis != none and rank(x) > 1 and not uses(splice(i, axis, []), column)
  let width = panel_width(column)
  if not (axis == rank(x) - 1 and shape(x)[-1] is width)
  let panels = tensor [panel < ceil_div(extent(column), width), ..j < splice(shape(x), axis, []), lane < width]
    x[..take(j, axis), panel * width + lane, ..drop(j, axis)] ?? 0
  => with_part(w, read, panels[column // width, ..splice(i, axis, []), column % width])

# Terms that share a scale or a byte get loops of their own, which leaves no division.
rule split_blocks: exact
  v @ (tensor [..] _)
  let [left, w[k, column]] = product(v)
  if is_dequantization(w) and use_count(w) == 1
  let [total @ (sum [summed] _)] = reductions(body(v))
  if summed is k and dtype(left) == f32 and known(extent(k) == shape(w)[0])
  let sizes @ [_, ..] = divisors(loops(w)[0], reads(body(w)))
  let pairs = zip([extent(k), ..sizes], [..sizes, 1])
  if all(outer % inner == 0 for [outer, inner] in pairs)
  let counts = [outer // inner for [outer, inner] in pairs]
  let flat = j -> sum([a * b for [a, b] in zip(j, [..sizes, 1])])
  let blocks = tensor [..j < counts, n < shape(w)[1]] substitute(body(w), loops(w), [flat(j), n])
  => with_part(v, total, sum [..j < counts] substitute(left, [k], [flat(j)]) * blocks[..j, column])
