# Scans, sorts and scatters, as loops of maps. Each takes a logarithmic number of trips, or its square, and every
# trip is fully parallel.

# How often 1 must be doubled to reach n, with each doubling counted as much as `worth` says.
fn doublings(n, worth) =
  sum([
    worth(bit) * min(1, max(n - 1, 0) // shift_left(1, bit)) for bit in range(31) if shift_left(1, bit) < upper_bound(n)
  ])

fn repeatedly(count, first, step) = for_each_trip(count, [first], given -> [step(given)])[0]

fn combined(combiner, a, b) = match combiner { "add" => a + b, "mul" => a * b, "min" => min(a, b), "max" => max(a, b) }

# Each trip combines an element with the one twice as far back, if `together` holds for their positions.
fn scanned(x, combiner, together) = repeatedly(doublings(shape(x)[1], _ -> 1), x, given -> {
  let [t, y] = given;
  tensor [a < shape(x)[0], k < shape(x)[1], b < shape(x)[2]] {
    let back = max(k - shift_left(1, t), 0);
    if k >= shift_left(1, t) and together([back, k]) then combined(combiner, y[a, back, b], y[a, k, b]) else y[a, k, b]
  }
})

rule lower_scan: real
  v if name(v) == "scan" => scanned(inputs(v)[0], combiner(v), _ -> true)

# Batcher's bitonic network, in the form whose comparisons all point one way, so that any length will do. Stage s
# has s + 1 trips: the first mirrors blocks, and the others halve them.
fn sorted_positions(keys) = {
  let [rows, n] = shape(keys);
  repeatedly(doublings(n, bit -> bit + 1), tensor [row < rows, k < n] k, given -> {
    let [t, order] = given;
    let pattern = tensor [] {
      let stage = i64((sqrt(f32(8 * t + 2)) - 1) / 2);
      let step = t - stage * (stage + 1) / 2;
      if step == 0 then shift_left(2, stage) - 1 else shift_left(1, stage - step)
    };
    tensor [row < rows, k < n] {
      let partner = bit_xor(k, pattern[]);
      let [own, other] = [order[row, k], order[row, if partner < n then partner else k]];
      let is_less = keys[row, other] < keys[row, own] or keys[row, other] == keys[row, own] and other < own;
      if is_less == (k < partner) then other else own
    }
  })
}

rule lower_sort: exact
  v if name(v) == "sort" let order = sorted_positions(inputs(v)[0]) => tensor [..i < shape(v)] order[..i]

# The updates are sorted by row, and each row of the result searches for its last.
rule lower_scatter: real
  v
  if name(v) == "scatter"
  => {
    let [target, rows, updates] = inputs(v);
    let [[m, width], n] = [shape(target), count(rows)];
    # Reading at each row is what reports one that is out of range.
    let probe = tensor [row < m] 0;
    let keys = tensor [_ < 1, k < n] rows[k] + probe[rows[k]];
    let order = sorted_positions(keys);
    let sorted = tensor [k < n] keys[0, order[0, k]];
    let in_order = tensor [_ < 1, k < n, j < width] updates[order[0, k], j];
    let totals =
      if combiner(v) is none then in_order
      else scanned(in_order, combiner(v), pair -> sorted[pair[0]] == sorted[pair[1]]);
    let trips = doublings(n + 1, _ -> 1);
    let last = repeatedly(trips, tensor [row < m] -1, given -> tensor [row < m] {
      let further = given[1][row] + shift_left(1, trips - 1 - given[0]);
      if (sorted[further] ?? m) <= row then further else given[1][row]
    });
    tensor [row < m, j < width] {
      let [old, new] = [target[row, j], totals[0, last[row], j] ?? target[row, j]];
      if (sorted[last[row]] ?? -1) != row then old
      else if combiner(v) is none then new else combined(combiner(v), old, new)
    }
  }
