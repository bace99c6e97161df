# Decides how each op of a tile runs: in a microkernel, or as a strip of vectors. Any other is scalar code.

# How many steps of a sum the matrix microkernel takes for all rows before it goes on.
param product_depth = 512

# The fewest rows for which terms are paired. With fewer, a product only waits for its weights.
param min_paired_rows = 24

# How many vectors are worked on at once, and the largest body for which they fit the registers.
param unroll = 4
param max_unrolled = 10

# The most terms that one accumulator takes. Rounding errors grow with their number.
param max_terms = 4096

fn in_stages(loops, term) = match loops {
  [] => term,
  [k, ..inner] if known(extent(k) <= max_terms) => sum [k] in_stages(inner, term),
  [k, ..inner] => sum [t < ceil_div(extent(k), max_terms)] sum [j < min(max_terms, extent(k) - t * max_terms)]
    substitute(in_stages(inner, term), [k], [t * max_terms + j]),
}

# A long sum becomes a sum of short ones.
rule split_long_sum: real in tiles
  v @ (tensor [..] _)
  for total @ (sum [..k] term) in reductions(body(v))
  if is_float(dtype(term)) and not known(prod([extent(j) for j in k]) <= max_terms)
  if reductions(term) is [] and not is_scheduled(v) and not is_product(v)
  => with_part(v, total, in_stages(k, term))

# A product that spans several panels of packed weights takes them one by one.
rule tile_panels: exact in tiles
  v @ (tensor [.., column] _)
  if not is_scheduled(v) and extent(column) > tile_columns
  let [_, right] = product(v)
  if not is_consecutive(right, column)
  => tile(v, [[rank(v) - 1, tile_columns]])

fn matrix_call(sums, v) = {
  let least = upper_bound(min_paired_rows * shape(source(product(v)[0]))[-1]);
  (if hint(v) == "even weights" then microkernel(sums, "paired_matrix", [product_depth, least]) else none)
    ?? microkernel(sums, "matrix", [product_depth])
}

rule call_matrix: real in tiles
  v @ (tensor [..] _) if not is_scheduled(v) and is_product(v) => matrix_call(v, v)

# The microkernel takes equal steps and checks no index, so any other factor is read from a copy.
rule stage_factor: exact in tiles
  v @ (tensor [.., column] _)
  if not is_scheduled(v) and is_product(v) and not uses_any([extent(k) for k in inner_loops(v)], inner_loops(v))
  for read @ x[..i] in product(v)
  let order = [j for j in [..take(loops(v), -1), ..inner_loops(v), column] if uses(read, j)]
  if not all(
    is_index(j) and known(0 <= j and j < n) and all(stride(j, k) != none for k in order) for [j, n] in zip(i, shape(x)))
  let copy = tensor [..order] read
  => with_part(v, read, copy[..order])

# The same goes for what is added to a product.
rule split_epilogue: exact in tiles
  v @ (tensor [..i] whole)
  if not is_scheduled(v) and is_product(v)
  let [total] = unique(reductions(whole))
  if not total is whole
  let sums = matrix_call(tensor [..i] total, v)
  => with_part(v, total, sums[..i])

# A mere transposition into short rows is faster one element at a time than by gathers.
param min_gathered_row = 8

fn is_narrow_transposition(v) = body(v) is (_[..] ?? _) and reads(body(v)) is [_] and match moving_loops(v) {
  [.., i] => not is_consecutive(body(v), i) and known(extent(i) < min_gathered_row)
    and any(is_index(j) and not stride(j, i) in [none, 0, 2] for j in indices(body(v))),
  _ => true,
}

# A read that crosses the rows of its tensor goes through a transposed copy.
rule call_transpose: exact in tiles
  v @ (tensor [..i, last] whole)
  if not is_scheduled(v) and is_map(v) and upper_bound(extent(last)) >= 8
  for read @ _[..] in unique(reads(whole))
  if uses(read, last) and not is_consecutive(read, last) and all(uses(read, j) for j in moving_loops(v))
  for [axis, j] in enumerate(i)
  if is_consecutive(read, j) and upper_bound(extent(j)) >= 8
  let copy = microkernel(tensor [..i, last] read, "transpose", [axis])
  => if read is whole then copy else with_part(v, read, copy[..i, last])

# A reduction along rows gives one result at a time, so those are widened afterwards, a vector at a time.
rule widen_afterwards: exact in tiles
  v @ (tensor [..i] cast(narrow, i64))
  if not is_scheduled(v) and dtype(narrow) == i32 and reduces_along_rows(v)
  let stored = tensor [..i] narrow
  => tensor [..i] i64(stored[..i])

# Neighbouring windows share most of their elements, so up to this many are computed together.
param windows_together = 8

rule block_windows: real in tiles
  v @ (tensor [..] _)
  if not is_scheduled(v) and is_reduction(v) and shares_windows(v)
  let [.., across, _] = moving_loops(v)
  let n = extent(across)
  let size = if is_static(n) and n > 0 then ceil_div(n, ceil_div(n, windows_together)) else windows_together
  => microkernel(v, "wide_blocks", [size])

# The few narrow elements of a row share one lane, as in the packed factors of a product.
rule join_short_rows: real in tiles
  v @ (tensor [.., _, last] _)
  if not is_scheduled(v) and width(dtype(v)) < 4 and extent(last) * width(dtype(v)) in [2, 4] and not last is 0
  => microkernel(v, "wide", [2, rank(v) - 1])

rule call_wide: real in tiles
  v @ (tensor [..] _)
  if not is_scheduled(v) and not is_narrow_transposition(v) and width(dtype(v)) < 8
  let choices = sort_by(choice_axes(v), axis -> axis)
  let vectors = if choices != [] then 1
    else if size(body(v)) > max_unrolled and not is_costly(v) then unroll // 2 else unroll
  => microkernel(v, if reduces_along_rows(v) then "wide_reductions" else "wide", [max(1, vectors), ..choices])

# Splits a body around a costly function, which then runs over a whole strip in one call.
rule call_strip: real in tiles
  v @ (tensor [..i] whole)
  if not is_scheduled(v) and is_map(v)
  for call @ (exp(argument) | log(argument) | erf(argument) | tanh(argument) | sin(argument) | cos(argument)
    | atan(argument)) in parts(whole)
  let strip = microkernel(tensor [..i] call, "strip", []) ?? {
    let stored = tensor [..i] argument;
    microkernel(tensor [..i] rewrite(call, e -> if e is argument then stored[..i] else none), "strip", [])
  }
  => if call is whole then strip else with_part(v, call, strip[..i])

# Whether the terms of a reduction lie down the columns of some operand, as in a matrix product.
fn walks_columns(v) = moving_loops(v) is [.., _] and any(
  is_consecutive(read, moving_loops(v)[-1]) and uses(read, inner_loops(v)[-1])
    and not is_consecutive(read, inner_loops(v)[-1])
  for read in reads(body(v)))

# What is left has elements of 64 bits, which take two vectors each, or is too large for as many as `call_wide` asks for.
rule vectorize_reduction: real in tiles
  v @ (tensor [..] _)
  if not is_scheduled(v) and reduces_along_rows(v) and not walks_columns(v)
  => vectorize_reductions(v, max(1, unroll // 2))

rule vectorize_elements: real in tiles
  v @ (tensor [..] _)
  if not is_scheduled(v) and not is_narrow_transposition(v)
  => vectorize(v, if size(body(v)) > max_unrolled then 1 else max(1, unroll // 2))
