# Groups structured ops into dispatches. Groups are decided on the unchanged graph, from its outputs upward.
#
# An op joins the dispatch of its users if they are all in one, and it runs in step with that dispatch's root. Then each
# tile of the root needs only a tile of the op, which never exists whole.

# How many ops may lie between a member and its root.
param max_depth = 12

# The most tensors that one dispatch may read and write.
param max_buffers = 16

# An op that runs once, at load, for no more trips than this stays a plain loop: scheduling it would take longer.
param max_unscheduled = 32768

# Whether a product with weights may join the dispatch of its users.
param join_weight_products = true

# The most trips of a member for each element of the root, since one thread or workgroup makes them all.
param max_joined_trips = 9223372036854775807

# The most weights that a batched product may read again for each tile of an unrolled root, as in Winograd's method.
param max_revisited_bytes = 1 MiB

# The root of the dispatch that v belongs to.
fact root_of(v) = match users(v) {
  [u, ..others]
    if not is_output(v) and all(can_group(w) and root_of(w) == root_of(u) for w in [u, ..others])
    if joins(v, root_of(u))
    => root_of(u),
  _ => v,
}

fact can_group(v) = is_structured(v) and is_worth_scheduling(v) and not is_clonable(v)
fn is_worth_scheduling(v) = region() != "global" or trips(v) > max_unscheduled

fact depth(v) = if root_of(v) == v then 0 else depth_below(v)
fn depth_below(v) = 1 + max([depth(u) for u in users(v)])

fn joins(v, root) = depth_below(v) <= max_depth and (join_weight_products or not shares_weights(v))
  and len(without(missing_axes(v, root), short_axes(root))) <= (if shares_weights(v) then 0 else 1)
  and all(not is_product(u) or feeds_rows(v, u) and (choice_axes(v) is [] or u != root) for u in users(v))
  and (short_axes(root) is [] or not is_product(v) or known(bytes(source(product(v)[1])) <= max_revisited_bytes))
  and runs_as_often(root, v) and not known(trips(v) // max_joined_trips > count(root))

# In a root that is unrolled, these stay whole in every tile.
fact short_axes(root) =
  if choice_axes(root) is [] then [] else [axis for [axis, n] in enumerate(shape(root)) if known(n <= 4)]

# Leaves out the deepest members until the buffers fit. They form dispatches of their own when the step repeats.
fn within_cap(root, members) =
  if members is [] or len(without(unique([x for v in [root, ..members] for x in inputs(v)]), members)) < max_buffers
    then members
  else {
    let deepest = max([depth(v) for v in members]);
    within_cap(root, [v for v in members if depth(v) < deepest])
  }

rule form_dispatch: exact
  v @ (tensor [..] _)
  if can_group(v) and root_of(v) == v
  => dispatch(v, within_cap(v, upstream(v, x -> can_group(x) and root_of(x) == v)))

# Whatever is still outside a dispatch gets its own.
rule wrap_leftover: exact
  v @ (tensor [..] _) if is_worth_scheduling(v) => dispatch(v, [])
