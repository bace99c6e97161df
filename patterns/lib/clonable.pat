# Which ops are so cheap that each dispatch should compute them for itself. Dispatch formation leaves them out, and
# clone-producers copies them in.

# Whether that goes for a plain lookup in a table too.
param clone_lookups = false

# A fill or range, a slice or broadcast, or a widening.
fact is_clonable(v) = is_map(v)
  and (inputs(v) is [] or is_slice(v) or is_widening(v) or clone_lookups and is_lookup(v) and body(v) is _[..]
    or fused_factors and is_prologue(v))

# The largest map, in scalar nodes, that a product computes as it loads its factor.
param max_prologue = 6

# Its user is a product that it cannot share a tile with, or the dispatch that one has become.
fn is_prologue(v) = size(body(v)) <= max_prologue and not is_costly(v) and not is_lookup(v) and not is_output(v)
  and match users(v) { [u] => is_product(u) and not feeds_rows(v, u) or name(u) == "dispatch", _ => false }
