# Decides how the threads of a workgroup share each op. Each parameter has one value for real GPUs, and one for a
# software adapter, which runs a few threads in the lanes of a vector and gains nothing from workgroup memory.

# The ways to spread a product, each as [rows, columns, lanes, step, stage, least]. The first for which it is large
# enough is used, so one program serves one row, a few, and many.
param product_ways = [
  [
    [[16, 8], [16, 8], 1, 1, 16, [96, 256, 0]],
    [[16, 4], [16, 4], 1, 1, 32, [48, 240, 0]],
    [[8, 4], [16, 4], 1, 1, 32, [24, 180, 0]],
    [[1, 4], [8, 4], 32, 4, 0, [3, 0, 1024]],
    [[1, 4], [8, 4], 16, 4, 0, [3, 0, 128]],
    [[4, 4], [8, 4], 8, 4, 0, [12, 0, 32]],
    [[1, 1], [4, 4], 64, 4, 0, [0, 0, 256]],
    [[8, 2], [16, 4], 1, 4, 0, [8, 0, 0]],
    [[1, 1], [16, 4], 8, 4, 0, [0, 0, 0]],
  ],
  [
    [[1, 8], [8, 4], 1, 4, 0, [5, 0, 0]],
    [[1, 1], [8, 4], 1, 4, 0, [0, 0, 0]],
  ],
]

# The threads of a workgroup for any other op, and for those of a tile.
param group_threads = [256, 32]
param tile_threads = [256, 8]

# How many workgroups keep the adapter busy.
param enough_groups = [256, 8]

fn power_above(n) = first(shift_left(1, bit) for bit in range(11) if shift_left(1, bit) >= upper_bound(n)) ?? 1024

# Threads along the columns, and how many columns each holds. Four are loaded at once if they are aligned.
fn across_columns(v, threads) = match [1, ..shape(v)][-1] {
  n if known(n % 4 == 0) => [min(threads, even_share(n // 4)), 4],
  _ => [1, 1],
}

# The greatest power of two that leaves few threads idle at the end of n.
fn even_share(n) =
  if is_static(n) then first(p for p in [256, 128, 64, 32, 16, 8, 4, 2, 1] if 8 * round_up(n, p) <= 9 * n) else 32

fn shared_by_lanes(v, threads, lanes, least) = {
  let columns = if reduces_along_memory(v) then [1, 1] else across_columns(v, threads // lanes);
  [[], [threads // lanes // columns[0], 1], columns, lanes, 4, 0, least]
}

# Whether neighbouring terms, and not neighbouring results, are neighbours in memory.
fact reduces_along_memory(v) = match inner_loops(v) {
  [.., k] => any(is_consecutive(read, k) and uses_any(read, loops(v)) or count(v) is 1 for read in reads(body(v))),
  _ => false,
}

rule spread_product: real in dispatch
  v @ (tensor [..] _)
  if not is_scheduled(v) and dot(v) != none
  => spread(v, [[dot_batch_axes(v), ..way] for way in product_ways[software_adapter]])

# The fewer results there are, and the more terms, the more threads share each.
rule spread_reduction: real in dispatch
  v @ (tensor [..] _)
  if not is_scheduled(v) and is_reduction(v)
  let [threads, enough] = [group_threads[software_adapter], enough_groups[software_adapter]]
  let fewest = if reduces_along_memory(v) then min(threads, min(32, power_above(terms(v) // 8))) else 1
  => spread(v, [
    shared_by_lanes(v, threads, fewest, [0, enough, 0]),
    shared_by_lanes(v, threads, threads, [0, 0, 8 * threads]),
    shared_by_lanes(v, threads, 16, [0, 0, 32]),
    shared_by_lanes(v, threads, fewest, [0, 0, 0]),
  ])

rule spread_map: exact in dispatch
  v @ (tensor [..] _)
  if not is_scheduled(v)
  => spread(v, [shared_by_lanes(v, group_threads[software_adapter], 1, [0, 0, 0])])

rule spread_in_tile: real in tiles
  v @ (tensor [..] _)
  if not is_scheduled(v)
  let threads = tile_threads[software_adapter]
  => spread(v, [way_in_tile(v, threads, many_rows(v), 3), way_in_tile(v, threads, 1, 0)])

fn many_rows(v) = power_above(prod(take([1, ..shape(v)], -1)))

# A workgroup has all the rows of the tile. Threads that the columns cannot use share the sum.
fn way_in_tile(v, threads, rows, least) =
  if dot(v) != none then {
    let each = min(rows, [4, 8][software_adapter]);
    let down = min(rows // each, threads);
    let across = min(power_above(ceil_div(shape(v)[-1], 4)), threads // down);
    [[], [down, each], [across, 4], threads // down // across, 4, 0, [least, 0, 0]]
  }
  else {
    let lanes = if is_map(v) then 1 else max(1, threads // power_above(rows * [1, ..shape(v)][-1]));
    shared_by_lanes(v, threads, lanes, [0, 0, 0])
  }
