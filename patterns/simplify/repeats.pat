# Keeps a tensor whose slices are repeated, as the heads of grouped attention are, from being stored that way.

fn repeats_rows(x) = is_structured(x) and match [loops(x), body(x)] {
  [[.., last], y[.., last]] => not is_lookup(x) and not known(count(x) <= count(y)),
  _ => false,
}

# The reader finds each slice by a division.
rule inline_repetition: exact
  v @ (tensor [..] _)
  for x in inputs(v)
  if repeats_rows(x) and not is_view(v)
  => inline(v, x)

rule inline_reshaped_repetition: exact
  v @ (tensor [..] _)
  for x @ reshape(y, [.., n]) in inputs(v)
  if repeats_rows(y) and known(shape(y)[-1] == n)
  => inline(inline(v, x), y)
