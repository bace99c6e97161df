# One thread or workgroup computes each result of a reduction. A long one with few results would leave the others idle,
# so it becomes two: partial results, and their combination.

# The least terms, and the most results, for which that is done.
param min_split_terms = 32768
param max_split_results = 256

# The outermost loop is cut into equal parts, so that no term needs a check.
rule split_long_reduction: real
  v @ (tensor [..i] _)
  if not is_product(v) and not is_constant(v) and known(count(v) <= max_split_results)
  let [total @ ((sum [..k] term) | (prod [..k] term) | (min [..k] term) | (max [..k] term))] =
    unique(reductions(body(v)))
  let [outer, ..inner] = [extent(j) for j in k]
  if is_static(outer) and known(prod([outer, ..inner]) >= min_split_terms) and width(dtype(total)) >= 4
  if not uses_any([outer, ..inner], [..i, ..k])
  let parts = first(n for n in reverse(range(8, 257)) if outer % n == 0)
  if parts != none
  let partial = tensor [part < parts, ..j < shape(v)] reduced_like(total, [outer // parts, ..inner], at ->
    substitute(term, [..i, ..k], [..j, part * (outer // parts) + at[0], ..drop(at, 1)]))
  => with_part(v, total, reduced_like(total, [parts], at -> partial[..at, ..i]))
