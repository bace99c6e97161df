# Gives each workgroup some rows of a dispatch that has several ops, such as a softmax, a normalisation or attention.
# What the ops pass to each other then stays in workgroup memory. A lone op needs no tiles: its spread makes its grid.

# For real GPUs and for software: how many rows a workgroup takes, and how many if the dispatch has products.
param group_rows = [4, 8]
param attention_rows = [16, 8]

# With fewer rows than this, the factors are read too often. The temporaries then go to a buffer instead.
param least_attention_rows = [8, 8]

# The bytes of workgroup memory that temporaries leave free.
param reserved_memory = 12 KiB

# How many elements a workgroup should have at least.
param group_elements = 512

rule tile_group: exact in dispatch
  v @ (tensor [..] _)
  if is_output(v)
  let members = [v, ..upstream(v, x -> is_structured(x))]
  if len(members) > 1 and all(len(missing_axes(x, v)) <= 1 and not is_looked_up(x) for x in members)
  => tile(v, group_tiling(v, members))

# Each tile would need all of it.
fn is_looked_up(x) = any(not is_index(j) for u in users(x) for read in reads_of(u, x) for j in indices(read))

fn group_tiling(root, members) = {
  let shared = without(all_axes(root), [axis for x in members for axis in missing_axes(x, root)]);
  let products = [x for x in members if dot(x) != none];
  let batch = [axis for axis in shared if any(axis in pick(axes_in(x, root), dot_batch_axes(x)) for x in products)];
  let fitting = rows_that_fit([row_length(x, root, shared) for x in drop(members, 1)]);
  let least = if products == [] then 1 else least_attention_rows[software_adapter];
  let span = max([1, ..[row_span(x, root, shared) for x in members]]);
  let wanted = if products != [] then attention_rows[software_adapter]
    else if known(span > 2 * group_elements) and software_adapter == 0 then 1
    else max(group_rows[software_adapter], group_elements // upper_bound(span));
  [..[[axis, 1] for axis in batch], ..rows_of_tile(root, without(shared, batch), min(wanted, max(least, fitting)))]
}

fn row_length(x, root, shared) = prod([n for [n, axis] in zip(shape(x), axes_in(x, root)) if not axis in shared])

# A temporary of unknown size is rounded up to a power of two. Some memory is kept for threads to combine their sums.
fn rows_that_fit(lengths) = {
  let [room, unknown] = [(workgroup_memory - reserved_memory) // 4, [n for n in lengths if not is_static(n)]];
  if unknown is [] then room // max(1, sum(lengths)) else power_below(room // len(unknown)) // max([1, ..lengths])
}

fn power_below(n) = first(shift_left(1, bit) for bit in reverse(range(31)) if shift_left(1, bit) <= n) ?? 0

# Tile sizes for some axes that together hold at most so many positions, filling the innermost first.
fn rows_of_tile(v, axes, most) = match axes {
  [] => [],
  [..outer, axis] => [..rows_of_tile(v, outer, max(1, most // max(1, upper_bound(shape(v)[axis])))), [axis, most]],
}
