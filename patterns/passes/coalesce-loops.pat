# Merges loop nests: the serial loops of a sum into one, and the loops over tiles into one grid.

# Tile sizes for the loops of a sum, matched to them from the innermost. Zero leaves a loop whole inside the tile, and
# a loop with no size has tiles of 1.
param reduction_tiles = [0]

# Whether the loops over those tiles are merged into one.
param coalesce = true

# The most trips that a merged loop may have, since some targets count in 32 bits.
param max_trips = 2147483647

# Recovering positions by division is free for a product, whose microkernel does it once for a whole tile.
fn is_tiled_op(v) = is_product(v)

# The terms that one instruction takes stay together.
fn tile_sizes(v, k) = {
  let wanted = if is_product(v) and group_size(v) > 1 then [..reduction_tiles, 0] else reduction_tiles;
  let given = drop(wanted, max(0, len(wanted) - len(k)));
  [..repeat(1, len(k) - len(given)), ..given]
}

fn with_sum(v, old, new) = match hint(v) { none => with_part(v, old, new), note => hint(with_part(v, old, new), note) }

# A sum becomes serial loops over tiles around a sum within the tile. The order of its terms is kept.
rule tile_reduction: real in tiles
  v @ (tensor [..] _)
  let [total @ (sum [..k] term)] = reductions(body(v))
  if not is_scheduled(v) and is_tiled_op(v)
  let sizes = [if size == 0 then extent(j) else size for [j, size] in zip(k, tile_sizes(v, k))]
  let counts = [if extent(j) is size then 1 else ceil_div(extent(j), size) for [j, size] in zip(k, sizes)]
  if not prod(counts) is 1 and not prod(sizes) is 1
  => with_sum(v, total,
       sum [..t < counts]
         sum [..j < [min(sizes[a], extent(k[a]) - t[a] * sizes[a]) for a in range(len(k))]]
           substitute(term, k, [t[a] * sizes[a] + j[a] for a in range(len(k))]))

# Loops over tiles that an earlier tiling left directly around others form one nest with them.
rule join_nest: real in tiles
  v @ (tensor [..] _)
  for outer @ (sum [..s] sum [..t] tile @ (sum [..] _)) in reductions(body(v))
  if coalesce and not is_scheduled(v) and is_tiled_op(v)
  => with_sum(v, outer, sum [..s, ..t] tile)

# Only constant bounds are merged: division by a symbol would hide the ranges that prove the reads safe.
rule coalesce_reduction: exact in tiles
  v @ (tensor [..] _)
  for outer @ (sum [..t] tile @ (sum [..] _)) in reductions(body(v))
  if coalesce and not is_scheduled(v) and is_tiled_op(v)
  let counts = [extent(j) for j in t]
  if len(t) > 1 and all(is_static(n) for n in counts) and prod(counts) <= max_trips
  => with_sum(v, outer,
       sum [trip < prod(counts)]
         substitute(tile, t, [trip // prod(drop(counts, a + 1)) % n for [a, n] in enumerate(counts)]))

# Threads share a grid evenly however few trips its outermost loop has.
rule coalesce_grid: exact in dispatch
  v if name(v) == "tiles" and len(tile_counts(v)) > 1 => merge_tiles(v)
