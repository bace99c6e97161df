# Inside a dispatch, recomputes a map in each of its consumers, so that the kernel needs no temporary for it.

# The largest body, in scalar nodes, that is worth computing more than once.
param max_recomputed = 12

# Whether that goes for exp, erf and the like too. On a CPU they cost more than a temporary in cache does.
param recompute_costly = false

# The largest body that a consumer may grow to.
param max_rematerialized = 96

# The cost rule. A map that is read once, by one consumer, is not computed any more often than before. A product would
# compute it again for every few columns.
fn is_worth_it(x) =
  (not is_costly(x) or all(is_map(u) for u in users(x)) and use_count(x) == 1
    or recompute_costly and not any(is_product(u) for u in users(x)))
  and (size(body(x)) <= max_recomputed or use_count(x) == 1 and reads_once(users(x)[0], x))

# Unless every consumer takes it, the map stays and its work is only doubled. A microkernel needs its factors in memory.
fn all_can_take(x) = not is_output(x)
  and all(is_structured(u) and (fused_factors or not is_product(u))
    and merged_size(u, x) <= max_rematerialized for u in users(x))

rule rematerialize: exact in dispatch
  v @ (tensor [..] _)
  for x in inputs(v)
  if is_map(x) and is_worth_it(x) and not is_lookup(x) and all_can_take(x)
  if not all(count(y) is 1 for y in [v, ..inputs(v)])
  => inline(v, x)
