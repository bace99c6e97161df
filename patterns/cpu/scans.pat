# Each step of a scan waits for the last, so only separate rows can share a vector.

# The fewest rows, and the shortest, that pay for two transpositions.
param min_scanned_rows = 8
param min_scanned_length = 8

rule scan_rows_together: exact
  v
  if name(v) == "scan"
  let [[x], [rows, n, 1]] = [inputs(v), shape(v)]
  if width(dtype(v)) == 4 and known(rows >= min_scanned_rows) and not known(n < min_scanned_length)
  let totals = scan(tensor [_ < 1, k < n, row < rows] x[row, k, 0], combiner(v))
  => reshape(tensor [row < rows, k < n] totals[0, k, row], shape(v))
