# ONNX's random operators. A draw is a hash of the seed, the run, the node, the trip and the element's position, so it
# is the same on every target and with any number of threads.

# The output function of the SplitMix64 generator.
fn scrambled(z) = {
  let fold = pair -> bit_xor(pair[0], shift_right(pair[0], pair[1]));
  fold([fold([fold([z, 30]) * u64(-4658895280553007687), 27]) * u64(-7723592293110705685), 31])
}

# Numbers of f64 from 0 to just below 1, on the finest grid that the type T holds. A node's seed replaces the model's.
fn uniform_draws(shape, seed, T) = {
  let [run, own, ..trips] = random_key();
  let parts = [if seed is none then run[0] else to_bits(f64(seed)), run[1], own, ..[trip[] for trip in trips]];
  let key = in_turn(literal(u64, [], [0]), parts, pair -> tensor [] scrambled(pair[0][] + u64(pair[1])));
  let digits = match T { f64 => 53, f32 => 24, f16 => 11, _ => 8 };
  let drawn = tensor [k < prod(shape)]
    f64(shift_right(scrambled(key[] + u64(k + 1) * u64(-7046029254386353131)), 64 - digits)) / pow(2.0, digits);
  reshape(drawn, shape)
}

# The type with this number, or else that of x.
fn draw_type(code, x) = if code is none then dtype(x) else onnx_type(code)

fn uniform_between(shape, T, low, high, seed) = map(uniform_draws(shape, seed, T), u -> cast(low + (high - low) * u, T))

# The transform of Box and Muller.
fn normal_around(shape, T, mean, scale, seed) = {
  let [u, v] = [uniform_draws(shape, seed, f64), uniform_draws(shape, seed, f64)];
  tensor [..i < shape] cast(mean + scale * sqrt(-2 * log(1 - u[..i])) * cos(6.283185307179586 * v[..i]), T)
}

op onnx.RandomUniform(; dtype = 1, high = 1.0, low = 0.0, seed = none, shape) since 1 =
  uniform_between(shape, onnx_type(dtype), low, high, seed)
op onnx.RandomUniformLike(x; dtype = none, high = 1.0, low = 0.0, seed = none) since 1 =
  uniform_between(shape(x), draw_type(dtype, x), low, high, seed)
op onnx.RandomNormal(; dtype = 1, mean = 0.0, scale = 1.0, seed = none, shape) since 1 =
  normal_around(shape, onnx_type(dtype), mean, scale, seed)
op onnx.RandomNormalLike(x; dtype = none, mean = 0.0, scale = 1.0, seed = none) since 1 =
  normal_around(shape(x), draw_type(dtype, x), mean, scale, seed)

op onnx.Bernoulli(p; dtype = none, seed = none) since 15 =
  cast(uniform_draws(shape(p), seed, f64) < f64(p), draw_type(dtype, p))

# Each draw picks the class at which the running sum of the probabilities passes it.
op onnx.Multinomial(logits: _[batch, classes]; dtype = 6, sample_size = 1, seed = none) since 7 = {
  let sums = cumulative(softmax(f64(logits); axis = 1); axis = 1, combiner = "add");
  let u = uniform_draws([batch, sample_size], seed, f64);
  tensor [b < batch, s < sample_size]
    cast(sum [k < classes] i64(sums[b, k] <= u[b, s] * sums[b, classes - 1]), onnx_type(dtype))
}
