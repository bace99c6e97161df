# Merges an op into its only consumer where that repeats no work.

# The most scalar nodes in a merged body.
param max_body = 96

# Whether x can be computed inside v. A constant is better computed once, at load.
fn may_merge(v, x) = is_structured(x) and use_count(x) == 1 and reads_once(v, x)
  and merged_size(v, x) <= max_body and (is_constant(v) or not is_constant(x)) and runs_as_often(v, x)

# A product reads its factors many times, and a costly function runs faster in a strip than inside a reduction.
rule merge_map: exact
  v @ (tensor [..] _)
  if not is_product(v)
  for x in inputs(v)
  if is_map(x) and may_merge(v, x) and (is_map(v) or not is_costly(x))
  => inline(v, x)

rule merge_reduction: exact
  v @ (tensor [..] _)
  if is_map(v) and not is_costly(v)
  for x in inputs(v)
  if is_reduction(x) and not is_product(x) and may_merge(v, x)
  => inline(v, x)
