# Which ops are so cheap that each dispatch should compute them for itself. Dispatch formation leaves them out, and
# clone-producers copies them in.

# Whether that goes for a plain lookup in a table too.
param clone_lookups = false

# A fill or range, a slice or broadcast, or a widening.
fact is_clonable(v) = is_map(v)
  and (inputs(v) is [] and not is_costly(v) or is_slice(v) or is_widening(v) and not is_reread(v)
    or clone_lookups and is_lookup(v) and body(v) is _[..]
    or (fused_factors or is_short_transposition(v)) and is_prologue(v))

# A product with weights reads its left factor again for each panel of them.
fn is_reread(v) = not fused_factors and any(shares_weights(u) and source(product(u)[0]) == v for u in users(v))

# The largest map, in scalar nodes, that a product computes as it loads its factor.
param max_prologue = 6

# Its user is a product that it cannot share a tile with, or the dispatch that one has become.
fn is_prologue(v) = size(body(v)) <= max_prologue and not is_costly(v) and not is_lookup(v) and not is_output(v)
  and match users(v) {
    [u] => is_product(u) and not feeds_rows(v, u) and (fused_factors or not shares_weights(u)) or name(u) == "dispatch",
    _ => false,
  }

# Without fused factors, only a batch of transposed matrices is cloned, as the keys are in attention. Each tile of rows
# repeats that, and there are few rows to a tile if the factor has more columns than this.
param max_cloned_columns = 512

fn is_short_transposition(v) = rank(v) > 2 and not known(shape(v)[-1] > max_cloned_columns) and match reads(body(v)) {
  [read] => is_consecutive(read, loops(v)[-2]) and loops(v)[-1] in indices(read) and not is_constant(v),
  _ => false,
}
