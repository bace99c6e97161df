# Merges that repeat some work, to save passes over memory.

# A strip masks its loads, so a filter or a pool needs no padded copy of its image.
rule merge_padding: exact
  v @ (tensor [..] _)
  if is_reduction(v) and not is_product(v) and dtype(v) == f32
  for x @ (tensor [..i, last] (_[.., last] ?? default)) in inputs(v)
  if default != none and is_number(default) and use_count(x) == 1 and not is_lookup(x) and not is_constant(x)
  => inline(v, x)

# The largest map that a reduction computes for itself, and the fewest terms for which its input is not in cache anyway.
param max_repeated = 3
param min_terms = 65536

rule recompute_in_long_reduction: exact
  v @ (tensor [..] _)
  if is_reduction(v) and known(terms(v) >= min_terms) and not is_product(v)
  for x in inputs(v)
  if is_map(x) and size(body(x)) <= max_repeated and not is_costly(x) and not is_lookup(x) and not is_output(x)
  if len([y for y in inputs(x) if not known(min_terms * count(y) <= count(x))]) <= 1
  => inline(v, x)

# A map of repeated slices is computed once for each.
rule repeat_afterwards: exact
  v @ (tensor [..i] whole)
  if rank(v) > 2 and is_map(v)
  for _[..j] in reads(whole)
  for index in j
  if is_index(index) and not index in i and not is_static(index)
  for [axis, loop] in enumerate(take(i, -1))
  if stride(index, loop) is none and is_static(extent(loop)) and not repeats_rows(v)
  let times = first(n for n in range(2, min(65, extent(loop))) if known(index == loop // n))
  if times != none and substitute(whole, [loop], [loop // times * times]) is whole
  let once = tensor [..k < splice(shape(v), axis, [ceil_div(extent(loop), times)])]
    substitute(whole, i, splice(k, axis, [k[axis] * times]))
  => tensor [..i] once[..splice(i, axis, [loop // times])]
