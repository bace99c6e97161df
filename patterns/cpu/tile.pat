# Cuts each dispatch into tiles that fit in cache, and shares them among threads.

# How many elements the widest op of a tile should have.
param tile_elements = 8192

# The least and most rows in a tile of a product.
param min_product_rows = 48
param max_product_rows = 128

# The fewest rows for which a thread reads all the weights.
param min_thread_rows = 48

# The work, in scalar operations, that pays for waking one more thread.
param work_per_thread = 40000

# The width that the second-level cache would need for a product of one row not to wait for its weights.
param unhindered_width = 192

rule tile_dispatch: exact in dispatch
  v @ (tensor [..] _)
  if is_output(v) or not can_fuse(v) and not any(is_structured(u) for u in users(v))
  let members = [v, ..upstream(v, x -> is_structured(x))]
  => distribute(tile(v, tiling(v, members)), sum([work(x) for x in members]) // work_per_thread)

# A microkernel does several multiplications in the time of one scalar operation.
fn work(v) =
  if is_product(v) then timed_rows(v) * round_up(shape(v)[-1], lanes) * terms(v) // 4
  else trips(v) * (size(body(v)) + (if is_costly(v) then 4 else 0))

# Loading the weights takes as long as multiplying a few rows by them, so fewer rows are no faster.
fn timed_rows(v) = max(prod(take(shape(v), -1)), unhindered_width // level_2_width)

# The axis and size of each tile loop. Only an axis that every member runs in step with is cut, so that nothing is
# computed twice, cheap clones aside.
fn tiling(root, members) = {
  let kept = [x for x in members if not is_clonable(x) or x == root];
  let shared = without(all_axes(root), [axis for x in kept for axis in uncut_axes(x, root)]);
  let products = [x for x in kept if is_product(x)];
  let span = max([1, ..[row_span(x, root, shared) for x in kept]]);
  if products is [] then crossed_tiling(members) ?? tile_sizes_for(root, shared, max(1, tile_elements // span))
  else product_tiling(root, shared, products, clamp(4 * tile_elements // span, min_product_rows, max_product_rows))
}

# A tile of a transposition needs this much of the axis that it reads along, however long the rows are.
param crossed_width = 16

fn crossed_tiling(members) = match members {
  [v @ (tensor [..i, last] whole)] if is_map(v)
    let [read] = reads(whole)
    if uses(read, last)
    let axis = first(axis for [axis, j] in enumerate(i) if is_consecutive(read, j) and known(extent(j) >= crossed_width))
    if axis != none and not known(prod(drop(shape(v), axis + 1)) <= tile_elements // crossed_width)
    => [..tile_sizes_for(v, without(all_axes(v), [axis]), tile_elements // (2 * crossed_width)), [axis, 2 * crossed_width]],
  _ => none,
}

# A concatenation chooses its part once for each row of a tile, so rows up to this long stay whole.
param max_whole_row = 128

fn uncut_axes(x, root) = {
  let is_joined = rank(x) > 1 and any(read is (_[..] ?? _[..]) for read in reads(body(x)));
  let row = if is_joined and known(shape(x)[-1] <= max_whole_row) then [rank(x) - 1] else [];
  [..missing_axes(x, root), ..pick(axes_in(x, root), [..choice_axes(x), ..row])]
}

# One batch and one panel of columns to a tile. Each thread takes neighbouring tiles, so with the rows outermost it
# reads the rows that it wrote itself. With too few rows for that, the threads share the columns.
fn product_tiling(root, shared, products, most) = {
  let columns = [axis for axis in shared if any(axes_in(x, root)[-1] == axis for x in products)];
  let batch = [
    axis for axis in without(shared, columns) if any(axis in pick(axes_in(x, root), batch_axes(x)) for x in products)
  ];
  let rows = without(shared, [..batch, ..columns]);
  let size = if columns != [] and batch == [] then even_rows(pick(shape(root), rows), products[0], most) else most;
  [..[[axis, 1] for axis in batch], ..tile_sizes_for(root, rows, size), ..[[axis, tile_columns] for axis in columns]]
}

# The rows of a tile stay in cache while all the panels pass. Constant extents decide alone if they can, since symbolic
# tiles take longer to compile.
fn even_rows(extents, v, most) = {
  let row_bytes = width(dtype(product(v)[0])) * upper_bound(shape(source(product(v)[0]))[-1]);
  let fitting = clamp(level_2_cache // 2 // max(1, row_bytes), min_thread_rows, upper_bound(most));
  let [fixed, unknown] = [prod([n for n in extents if is_static(n)]), [n for n in extents if not is_static(n)]];
  if len(unknown) > 2 or unknown != [] and 1 < fixed and fixed < 2 * min_thread_rows then fitting else {
    let rows = if fixed > 1 then fixed else prod(extents);
    let shares = clamp(rows // min_thread_rows, 1, machine_threads);
    let rounds = if is_static(rows) then max(1, ceil_div(rows, shares * fitting)) else 1;
    clamp(ceil_div(rows, shares * rounds), 1, fitting)
  }
}

# Tile sizes for some axes that together hold about `budget` positions, filling the innermost first.
fn tile_sizes_for(v, axes, budget) = match axes {
  [] => [],
  [..outer, axis] => {
    let n = shape(v)[axis];
    # Tiles are equal where that can be worked out now. Along a row, whole vectors matter more.
    let size =
      if axis == rank(v) - 1 or prod(drop(shape(v), axis + 1)) is 1 and known(n > 2 * lanes)
        then round_up(budget, lanes)
      else if is_static(n) and is_static(budget) and n > 0 then ceil_div(n, ceil_div(n, budget))
      else budget;
    # A symbolic budget is divided by a symbol only for one more axis, which keeps the extents of tiles simple.
    let moving = len(without(pick(shape(v), outer), [1]));
    let is_simple = moving == 1 or moving > 1 and (is_static(budget) or is_static(n));
    let rest = if is_simple then max(1, budget // max(1, n)) else 1;
    [..tile_sizes_for(v, outer, rest), [axis, max(1, size)]]
  },
}
