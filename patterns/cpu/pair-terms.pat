# Finds the products that may use Winograd's inner product, which takes a third fewer multiplications.
#
# Its rounding errors are relative to a row's greatest element times a typical weight, and not to each term. That is
# much the same if the weights are all of about one size. Sparse ones may pick out the small elements of a row.
# Whole numbers would no longer sum exactly.

# The fewest terms and columns that pay for the copy of the left factor, and the most terms for which it stays in cache.
param min_paired_terms = 192
param min_paired_columns = 192
param max_paired_terms = 4608

# In powers of two: how far a column's typical weight may be below its greatest one and below that of all columns, and
# how far one term's may be below that of all terms.
param max_spreads = [9, 4, 6]

# The products of two weights must not leave the range of f32.
param max_exponent = 40

fn is_even(w, columns_first) = match exponent_spreads(w) {
  [outer, inner] => {
    let [[within, between, mean], [_, between_terms, _]] = if columns_first then [outer, inner] else [inner, outer];
    all(spread <= most for [spread, most] in zip([within, between, between_terms], max_spreads))
      and max(mean, -mean) <= max_exponent
  },
  none => false,
}

rule pair_terms: real
  v @ (tensor [.., column] _)
  if spare_adders == 1 and region() == "program" and hint(v) == none and not is_constant(v)
  let [left, right @ panels[..]] = product(v)
  if dtype(left) == f32 and dtype(right) == f32 and shares_weights(v) and is_constant(panels)
  if not known(prod(take(shape(v), -1)) < min_paired_rows)
  if known(min_paired_terms <= terms(v) and terms(v) <= max_paired_terms and min_paired_columns <= extent(column))
  let tensor [.., lane] (w[outermost, ..] ?? _) = panels
  let columns_first = uses(outermost, lane)
  if known(count(w) == terms(v) * extent(column))
  if known(shape(w)[0] == (if columns_first then extent(column) else terms(v)))
  if is_learnt(w) and is_even(w, columns_first)
  => hint(v, "even weights")
