# Folds views and known elements into the ops that read them.

rule drop_copy: exact
  v @ (tensor [..i] x[..i]) if shape(v) == shape(x) => x

rule inline_view: exact
  v @ (tensor [..] _) for x in inputs(v) if is_view(x) => inline(v, x)

rule fold_known_read: exact
  v @ (tensor [..] _)
  for x in inputs(v)
  let elements @ [_, ..] = contents(x)
  let [element] = unique(elements)
  for read @ (x[..i]) in reads_of(v, x)
  if all(is_index(j) and 0 <= j and j < n for [j, n] in zip(i, shape(x)))
  => with_part(v, read, cast(element, dtype(x)))

# What is done no times costs nothing, so later rules could not tell a good move from a bad one.
rule drop_empty_work: exact
  v @ (tensor [..i] _) if 0 in shape(v) and not inputs(v) is [] => tensor [..i] cast(0, dtype(v))

rule drop_empty_sum: exact
  v @ (tensor [..] _)
  for total @ (sum [..k] _) in reductions(body(v))
  if any(extent(j) is 0 for j in k)
  => with_part(v, total, cast(0, dtype(total)))
