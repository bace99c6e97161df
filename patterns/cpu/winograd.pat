# Winograd's minimal filtering, as Lavin and Gray apply it to 3x3 convolutions. A tile of m by m results takes
# (m + 2)^2 multiplications for each pair of channels, and not 9 m^2.
#
# In a tile of 2, each result is made only from its own window. In a tile of 4, pixels from outside the window are added
# and taken off again, which leaves their rounding errors and their NaN. Either turns an infinity into NaN. So each run
# first looks at the image, and convolves it directly unless its pixels are finite and, in each tile of 4, of about one size.

# The fewest channels, in and out, that pay for the transforms.
param min_channels = 32

# The fewest pixels for tiles of 4, and of 2. With fewer, reading the larger weights takes longer than the arithmetic.
param min_pixels = [400, 100]

# The most that one convolution's weights may grow to.
param max_weight_bytes = 10 MiB

# How many times greater than the greatest pixel of a window any other of its tile may be.
param max_contrast = 32

# The transforms enlarge a pixel up to a hundred times, so the greatest floats would overflow.
param max_pixel = 1e30

# The matrices that transform the image, the filter, and the products.
fn matrices(m) = if m == 4 then [
  [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0], [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1]],
  [[0.25, 0, 0], [-1.0 / 6, -1.0 / 6, -1.0 / 6], [-1.0 / 6, 1.0 / 6, -1.0 / 6], [1.0 / 24, 1.0 / 12, 1.0 / 6],
    [1.0 / 24, -1.0 / 12, 1.0 / 6], [0, 0, 1]],
  [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
] else [
  [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
  [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
  [[1, 1, 1, 0], [0, 1, -1, -1]],
]

# The sum of weighted terms, with no operation spent on a weight of 0, 1 or -1.
fn combination(pairs) = match pairs {
  [[weight, term]] => if weight == 1 then term else weight * term,
  [..others, [weight, term]] =>
    if weight == -1 then combination(others) - term else combination(others) + combination([[weight, term]]),
}

# Element `row` of the matrix times a vector. Once that loop is unrolled, only one choice is left.
fn transformed(matrix, row, element) = {
  let vector = [element(n) for n in range(len(matrix[0]))];
  one_of(row, [combination([pair for pair in zip(weights, vector) if pair[0] != 0]) for weights in matrix])
}

fn one_of(position, choices) = match choices {
  [only] => only,
  [..others, last] => select(position == len(others), last, one_of(position, others)),
}

# An element of the image, or zero beyond it. Padding with zeros then needs no copy.
fn pixel(x, i) = match x {
  tensor [..j] (y[..at] ?? 0) if not is_lookup(x) => y[..[substitute(index, j, i) for index in at]] ?? 0,
  _ => x[..i] ?? 0,
}

# [a, b, panel, channel, filter], computed at load however much larger that is.
# `tap` gives the weight at [dy, dx, channel, filter].
fn transformed_filters(g, channels, filters, tap) = {
  let [size, panels] = [len(g), ceil_div(filters, tile_columns)];
  let taps = tensor [p < panels, dy < 3, dx < 3, c < channels, f < tile_columns]
    tap([dy, dx, c, p * tile_columns + f]);
  let half = tensor [a < size, dx < 3, p < panels, c < channels, f < tile_columns]
    transformed(g, a, dy -> taps[p, dy, dx, c, f]);
  let whole = tensor [a < size, b < size, p < panels, c < channels, f < tile_columns]
    transformed(g, b, dx -> half[a, dx, p, c, f]);
  global(whole, upstream(whole, x -> not is_root(x)))
}

# The products of every tile, transformed back along its rows only: [b, image, tile row, row, tile column, filter].
fn half_convolved(v, m, x, tap) = {
  let [[into, g, back], [images, height, width, filters]] = [matrices(m), shape(v)];
  let [size, grid, channels] = [m + 2, [images, ceil_div(height, m), ceil_div(width, m)], shape(x)[3]];
  let half = tensor [a < size, ..t < grid, j < size, c < channels]
    transformed(into, a, i -> pixel(x, [t[0], m * t[1] + i, m * t[2] + j, c]));
  let image = tensor [a < size, b < size, ..t < grid, c < channels] transformed(into, b, j -> half[a, ..t, j, c]);
  let u = transformed_filters(g, channels, filters, tap);
  let products = tensor [a < size, b < size, ..t < grid, f < filters]
    sum [c < channels] image[a, b, ..t, c] * u[a, b, f // tile_columns, c, f % tile_columns];
  tensor [b < size, n < images, ty < grid[1], p < m, tx < grid[2], f < filters]
    transformed(back, p, a -> products[a, b, n, ty, tx, f])
}

fn tile_size(pixels, weights) = first(
  m for [m, least] in zip([4, 2], min_pixels)
  if not known(pixels < least) and 4 * (m + 2) * (m + 2) * weights <= max_weight_bytes)

# Whether an image suits tiles of 2.
fn is_bounded(x) = tensor [] (max [..i < shape(x)] abs(x[..i])) <= max_pixel

# Whether an image suits tiles of 4. It is measured in blocks of 2 by 2 pixels: each tile has nine, and each window has
# one whole.
fn is_smooth(x, images, height, width) = {
  let [rows, columns] = [ceil_div(height, 4), ceil_div(width, 4)];
  let sizes = tensor [n < images, by < 2 * rows + 1, bx < 2 * columns + 1]
    max [i < 2, j < 2, c < shape(x)[3]] abs(pixel(x, [n, 2 * by + i, 2 * bx + j, c]));
  # On its own, it is shared among threads.
  let blocks = dispatch(sizes, []);
  let suits = tensor [n < images, ty < rows, tx < columns] {
    let greatest = max [i < 3, j < 3] blocks[n, 2 * ty + i, 2 * tx + j];
    let least = min [i < 3, j < 3] blocks[n, min(2 * ty + i, height // 2), min(2 * tx + j, width // 2)];
    greatest <= min(max_contrast * least, max_pixel)
  };
  tensor [] min [..t < shape(suits)] suits[..t]
}

# The op v, with its sum taken in tiles. If they fit the image exactly, the last transform applies the epilogue too.
fn in_tiles(v, total, m, x, tap) = {
  let [[n, row, column, f], [images, height, width, filters]] = [loops(v), shape(v)];
  let half = half_convolved(v, m, x, tap);
  let [rows, columns, fits] = [ceil_div(height, m), ceil_div(width, m), known(height % m + width % m == 0)];
  let tiles = tensor [image < images, ty < rows, p < m, tx < columns, q < m, filter < filters] {
    let result = transformed(matrices(m)[2], q, b -> half[b, image, ty, p, tx, filter]);
    if not fits then result else substitute(
      rewrite(body(v), e -> if e is total then result else none), loops(v), [image, m * ty + p, m * tx + q, filter])
  };
  let results = reshape(tiles, [images, rows * m, columns * m, filters]);
  if fits then results else with_part(v, total, results[n, row, column, f])
}

# The transformed filters are rounded, so those of whole numbers are left alone.
rule winograd: real
  v @ (tensor [n, row, column, f] whole)
  if bf16_products == 0 and region() == "program" and hint(v) == none
  let [total @ (sum [c, dy, dx] x[..i] * w[..j])] = reductions(whole)
  if extent(dy) is 3 and extent(dx) is 3 and known(i == [n, row + dy, column + dx, c]) and dtype(v) == f32
  if is_constant(w) and not uses_any(j, [n, row, column]) and known(shape(x)[3] == extent(c))
  let [images, height, width, filters] = shape(v)
  if known(min(extent(c), filters) >= min_channels) and is_static(extent(c) * filters) and not is_constant(x)
  let m = tile_size(height * width, extent(c) * filters)
  if m != none and is_learnt(w)
  let tiled = in_tiles(v, total, m, x, at -> w[..[substitute(index, [dy, dx, c, f], at) for index in j]] ?? 0)
  let suits = if m == 2 then is_bounded(x) else is_smooth(x, images, height, width)
  => choose(suits, _ -> [tiled], _ -> [hint(v, "direct")])
