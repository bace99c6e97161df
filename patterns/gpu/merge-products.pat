# Products that share their left factor become one, as the queries, keys and values of attention do. One larger launch
# fills a GPU better, and the slices cost nothing, since they fold into their readers.

fn is_weight_matrix(w) = rank(w) == 2 and is_constant(w) and shape(w)[1] % 4 == 0

# The product of x with some weights that has a bias added, or else the product itself.
fn with_its_bias(p) = match users(p) {
  [y @ (p + bias)] if use_count(p) == 1 and is_constant(bias) and shape(bias) == [shape(p)[-1]] => [y, bias],
  _ => [p, none],
}

rule merge_products: exact
  matmul(x, w)
  if is_weight_matrix(w) and not is_constant(x)
  let all = [[p, u, ..with_its_bias(p)] for p @ matmul(x, u) in users(x) if is_weight_matrix(u)]
  let alike = [it for it in all if (it[3] == none) == (all[0][3] == none)]
  if len(alike) > 1 and len(alike) <= 8 and not any(is_widened(it[1]) for it in alike)
  let product = matmul(x, concat(..[it[1] for it in alike]; axis = 1))
  let whole = if alike[0][3] == none then product else product + concat(..[it[3] for it in alike]; axis = 0)
  => replace([it[2] for it in alike], [
    columns(whole, sum([shape(before[1])[1] for before in take(alike, k)]), shape(it[1])[1])
    for [k, it] in enumerate(alike)
  ])
